package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rayshare/rayshare/executor/engine/check/checktest"
)

func TestNeedsAreWhatTheChartGrants(t *testing.T) {
	assert.ElementsMatch(t, checktest.Granted(t, "tekton-step", "priorities"), taskNeeds)
}
