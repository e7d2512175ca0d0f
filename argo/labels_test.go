package argo

import (
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/argo/variables"
	"github.com/rayshare/rayshare/internal/testenv"
)

func TestLabelsThatArgoLeftOutStillCount(t *testing.T) {
	wf := wfv1.MustUnmarshalWorkflow(`
metadata: {name: nightly, namespace: ml, uid: by-argo, labels: {set: by-argo}, creationTimestamp: "2026-03-04T05:06:07Z"}
status:
  storedWorkflowTemplateSpec:
    arguments:
      parameters:
      - {name: team, value: vision}
      - {name: elsewhere, valueFrom: {configMapKeyRef: {name: settings, key: team}}}
      - {name: optional, valueFrom: {configMapKeyRef: {name: settings, key: team}, default: none}}
    workflowMetadata:
      labels:
        set: "{{workflow.uid}}"
        plain: text
        filled: "{{ workflow.parameters.team }}.{{workflow.namespace}}.{{workflow.name}}"
        dated: "{{workflow.creationTimestamp.Y}}-{{workflow.parameters.optional}}"
        inline: "{{= upper(workflow.parameters.team) }}"
        unknown: "team-{{workflow.parameters.elsewhere}}-a"
        unclosed: "{{workflow.name"
        computed: fallback
      labelsFrom:
        computed: {expression: workflow.parameters.team}
        derived: {expression: 'workflow.labels.filled + "-" + workflow.labels.set'}
        number: {expression: "1 + 1"}
        broken: {expression: "jsonpath('{', '$')"}
`)
	labels, err := variables.OmittedLabels(t.Context(), testenv.API, wf)
	require.NoError(t, err)
	assert.Equal(t, map[string]string{
		"plain": "text", "filled": "vision.ml.nightly", "dated": "2026-none", "inline": "VISION", "computed": "vision",
		"derived": "vision.ml.nightly-by-argo",
	}, labels)
	assert.Len(t, wf.Labels, 1, "the cache's workflow is not changed")
}
