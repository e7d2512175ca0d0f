package argo

import (
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/argoproj/argo-workflows/v3/workflow/progress"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/sharing"
)

func TestArtifactGCFindsANodesArtifactsOrItsMessageSaysNot(t *testing.T) {
	a := newAgent(t, nil)
	a.wf.Spec.ArtifactGC = &wfv1.WorkflowLevelArtifactGC{ArtifactGC: wfv1.ArtifactGC{Strategy: wfv1.ArtifactGCOnWorkflowDeletion}}
	a.wf.Status.Nodes = wfv1.Nodes{"listed": {ID: "listed", Name: "train.a", TemplateName: "job", Type: wfv1.NodeTypePlugin}}
	require.NoError(t, testenv.API.Update(t.Context(), a.wf))
	outputs := &wfv1.Outputs{Artifacts: wfv1.Artifacts{{Name: "model", GlobalName: "best"},
		{Name: "kept", ArtifactGC: &wfv1.ArtifactGC{Strategy: wfv1.ArtifactGCNever}}}}
	results := map[string]*wfv1.NodeResult{"listed": {Outputs: outputs}, "offloaded": {Outputs: outputs}}
	for range 2 {
		early, err := exportOutputs(t.Context(), testenv.API, a.wf, results, nil)
		require.NoError(t, err)
		assert.Equal(t, []string{"listed"}, early)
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

func TestNodeEndsOnlyOnceArgoCanNoLongerDropItsArtifacts(t *testing.T) {
	a := newAgent(t, map[string]wfv1.Template{"a": pluginTemplate(inlineStep)})
	parent := wfv1.NodeStatus{ID: "a", Name: "train.a", TemplateName: "job", Type: wfv1.NodeTypePlugin}
	a.editWorkflow(func(wf *wfv1.Workflow) {
		wf.Spec.ArtifactGC = &wfv1.WorkflowLevelArtifactGC{ArtifactGC: wfv1.ArtifactGC{Strategy: wfv1.ArtifactGCOnWorkflowCompletion}}
		wf.Status.Nodes = wfv1.Nodes{"a": parent}
	})
	model := wfv1.Artifact{Name: "model", ArtifactLocation: wfv1.ArtifactLocation{S3: &wfv1.S3Artifact{Key: "model.tgz"}}}
	holder := holderOf(a.wf, "a")
	nodes := map[sharing.Holder]*node{holder: {
		step: engine.Step{Holder: holder}, listed: true, status: engine.Status{Phase: engine.Succeeded},
		reused: &wfv1.NodeResult{Phase: wfv1.NodeSucceeded, Outputs: &wfv1.Outputs{Artifacts: wfv1.Artifacts{model}}},
	}}
	shown := a.wf.NodeID("train.a.artifactGC")
	write := func() wfv1.NodePhase {
		_, _, err := (&statusWriter{client: testenv.API}).write(t.Context(), a.wf, a.taskSet(), nodes, time.Now())
		require.NoError(t, err)
		require.NoError(t, testenv.API.Get(t.Context(), a.plugin.Workflow, a.wf))
		require.Contains(t, a.wf.Status.Nodes, shown)
		return a.taskSet().Status.Nodes["a"].Phase
	}
	assert.Equal(t, wfv1.NodeRunning, write())
	assert.Equal(t, wfv1.NodeRunning, write())
	a.editWorkflow(func(wf *wfv1.Workflow) { wf.Status.Nodes = wfv1.Nodes{"a": parent} })
	assert.Equal(t, wfv1.NodeRunning, write(), "Argo has written its own copy of the nodes")
	a.editWorkflow(progress.UpdateProgress)
	assert.Equal(t, wfv1.NodeSucceeded, write())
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
	assert.Regexp(t, "^template job: volumes: does not apply to a Ray step; use cluster.volumes.*archiveLogs: .*no artifact repository",
		events.Items[0].Message)
}
