package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/rayshare/rayshare/executor/engine/check/checktest"
)

func TestNeedsAreWhatTheChartGrants(t *testing.T) {
	assert.ElementsMatch(t, checktest.Granted(t, "executor-plugin", "priorities"), pluginNeeds)
	assert.ElementsMatch(t, checktest.Granted(t, "argo-agent"), agentNeeds)
	assert.ElementsMatch(t, checktest.Granted(t, "argo-controller"), taskSetStatus)
}

func TestEmptyPluginIsFoundInAnyTemplate(t *testing.T) {
	for spec, empty := range map[string]bool{
		"{workflowSpec: {templates: [{name: a, plugin: {}}]}}":          true,
		"{templates: [{dag: {tasks: [{inline: {plugin: {}}}]}}]}":       true,
		"{templates: [{plugin: {other: {plugin: {}}}}, {suspend: {}}]}": false,
	} {
		var value any
		require.NoError(t, yaml.Unmarshal([]byte(spec), &value))
		assert.Equal(t, empty, hasEmptyPlugin(value), spec)
	}
}
