package argo

import (
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"

	"github.com/rayshare/rayshare/sharing"
)

func TestLabelsThatArgoLeftOutStillCount(t *testing.T) {
	wf := wfv1.MustUnmarshalWorkflow(`
metadata: {name: nightly, namespace: ml, labels: {set: by-argo}}
status:
  storedWorkflowTemplateSpec:
    arguments:
      parameters:
      - {name: team, value: vision}
      - {name: elsewhere, valueFrom: {configMapKeyRef: {name: settings, key: team}}}
    workflowMetadata:
      labels:
        set: "{{workflow.uid}}"
        plain: text
        filled: "{{ workflow.parameters.team }}.{{workflow.namespace}}.{{workflow.name}}"
        unknown: "team-{{workflow.parameters.elsewhere}}-a"
        unclosed: "{{workflow.name"
        computed: fallback
      labelsFrom:
        computed: {expression: workflow.parameters.team}
`)
	step, _ := stepOf(wf, sharing.Holder{}, new(pluginTemplate(inlineStep)))
	assert.Equal(t, map[string]string{"set": "by-argo", "plain": "text", "filled": "vision.ml.nightly"}, step.RunLabels)
	assert.Len(t, wf.Labels, 1, "the cache's workflow is not changed")
}
