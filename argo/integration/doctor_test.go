package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rayshare/rayshare/internal/engines/check/checktest"
)

func TestNeedsAreWhatTheChartGrants(t *testing.T) {
	assert.ElementsMatch(t, checktest.Granted(t, "executor-plugin", "priorities"), pluginNeeds)
	assert.ElementsMatch(t, checktest.Granted(t, "argo-agent"), agentNeeds)
	assert.ElementsMatch(t, checktest.Granted(t, "argo-controller"), taskSetStatus)
}
