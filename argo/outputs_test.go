package argo

import (
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/testenv"
)

func TestArtifactGCFindsANodesArtifactsOrItsMessageSaysNot(t *testing.T) {
	a := newAgent(t, nil)
	a.wf.Spec.ArtifactGC = &wfv1.WorkflowLevelArtifactGC{ArtifactGC: wfv1.ArtifactGC{Strategy: wfv1.ArtifactGCOnWorkflowDeletion}}
	a.wf.Status.Nodes = wfv1.Nodes{"listed": {ID: "listed", Name: "train.a", TemplateName: "job", Type: wfv1.NodeTypePlugin}}
	require.NoError(t, testenv.API.Update(t.Context(), a.wf))
	outputs := &wfv1.Outputs{Artifacts: wfv1.Artifacts{{Name: "model", GlobalName: "best"}, {Name: "kept", ArtifactGC: &wfv1.ArtifactGC{Strategy: wfv1.ArtifactGCNever}}}}
	results := map[string]*wfv1.NodeResult{"listed": {Outputs: outputs}, "offloaded": {Outputs: outputs}}
	for range 2 {
		require.NoError(t, exportOutputs(t.Context(), testenv.API, a.wf, results, nil))
	}
	require.NoError(t, testenv.API.Get(t.Context(), a.plugin.Workflow, a.wf))
	children := a.wf.Status.Nodes["listed"].Children
	require.Len(t, children, 1)
	assert.Equal(t, wfv1.NodeTypePod, a.wf.Status.Nodes[children[0]].Type)
	assert.Equal(t, wfv1.Artifacts{{Name: "model"}}, a.wf.Status.Nodes[children[0]].Outputs.Artifacts)
	assert.Equal(t, wfv1.Artifacts{{Name: "best"}}, a.wf.Status.Outputs.Artifacts)
	assert.Empty(t, results["listed"].Message)
	assert.Contains(t, results["offloaded"].Message, "Artifact GC will not delete")
}

func TestFanOutGetsOneEventForWhatItsTemplateSaysInVain(t *testing.T) {
	template := pluginTemplate(inlineStep)
	template.Volumes, template.ArchiveLocation = []corev1.Volume{{Name: "data"}}, &wfv1.ArtifactLocation{ArchiveLogs: new(true)}
	clean := pluginTemplate(inlineStep)
	clean.Name = "clean"
	a := newAgent(t, map[string]wfv1.Template{"a": template, "b": template, "c": clean})
	a.start()
	require.Eventually(t, func() bool { return len(a.taskSet().Status.Nodes) == 3 }, testenv.Patience, testenv.Tick)
	var events corev1.EventList
	require.NoError(t, testenv.API.List(t.Context(), &events, client.InNamespace(a.wf.Namespace)))
	require.Len(t, events.Items, 1)
	assert.Equal(t, a.wf.UID, events.Items[0].InvolvedObject.UID)
	assert.Regexp(t, "^template job: volumes: does not apply to a Ray step; use cluster.volumes.*archiveLogs: .*no artifact repository", events.Items[0].Message)
}
