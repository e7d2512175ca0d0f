package argo

import (
	"fmt"
	"strings"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/argoproj/argo-workflows/v3/workflow/packer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/argo/workflows"
	"github.com/rayshare/rayshare/internal/testenv"
)

func TestOnlyTheHooksThatAStopStrandsAreEnded(t *testing.T) {
	for _, compressed := range []bool{false, true} {
		t.Run(fmt.Sprint("compressed=", compressed), func(t *testing.T) {
			a := newAgent(t, map[string]wfv1.Template{"running": pluginTemplate(inlineStep), "finished": pluginTemplate(inlineStep)})
			taskSet, outputs := a.taskSet(), &wfv1.Outputs{Result: new("{}")}
			taskSet.Status.Nodes = map[string]wfv1.NodeResult{"running": {Phase: wfv1.NodeRunning},
				"finished": {Phase: wfv1.NodeSucceeded, Outputs: outputs}}
			require.NoError(t, testenv.API.Status().Update(t.Context(), taskSet))
			stored := wfv1.MustUnmarshalWorkflow(`
spec:
  templates: [{name: ray, plugin: {rayshare: {}}}, {name: mail, plugin: {mail: {}}}]
status:
  storedTemplates: {namespaced/library/tidy: {name: tidy, plugin: {rayshare: {}}}}
  nodes:
    new: {name: "train[0].a.onExit", displayName: a.onExit, type: Plugin, phase: Pending, templateName: ray}
    running: {name: "train[0].b.onExit", displayName: b.onExit, type: Plugin, phase: Pending, templateName: ray}
    finished: {name: "train[0].c.onExit", displayName: c.onExit, type: Plugin, phase: Running, templateName: ray}
    steps: {name: "train[0].d.onExit", displayName: d.onExit, type: Steps, phase: Running}
    nested: {name: "train[0].d.onExit[0].e", boundaryID: steps, type: Plugin, phase: Pending, templateRef: {name: library, template: tidy}}
    foreign: {name: "train[0].f.onExit", displayName: f.onExit, type: Plugin, phase: Pending, templateName: mail}
    ordinary: {name: "train[0].g", displayName: g, type: Plugin, phase: Pending, templateName: ray}
    handler: {name: train.onExit, displayName: train.onExit, type: Plugin, phase: Pending, templateName: ray}`)
			for id, node := range stored.Status.Nodes {
				if node.ID = id; compressed && id == "steps" {
					node.Message = strings.Repeat("x", 2<<20)
				}
				stored.Status.Nodes[id] = node
			}
			a.editWorkflow(func(wf *wfv1.Workflow) {
				wf.Spec, wf.Status.Nodes, wf.Status.StoredTemplates = stored.Spec, stored.Status.Nodes, stored.Status.StoredTemplates
				require.NoError(t, packer.CompressWorkflowIfNeeded(wf))
			})
			again, err := workflows.UnblockStopped(t.Context(), testenv.API, a.wf)
			require.NoError(t, err)
			require.Zero(t, again, "a workflow that goes on is left alone")

			a.editWorkflow(func(wf *wfv1.Workflow) { wf.Spec.Shutdown = wfv1.ShutdownStrategyStop })
			again, err = workflows.UnblockStopped(t.Context(), testenv.API, a.wf)
			require.NoError(t, err)
			assert.Positive(t, again)

			var wf wfv1.Workflow
			require.NoError(t, testenv.API.Get(t.Context(), a.plugin.Workflow, &wf))
			assert.Equal(t, compressed, wf.Status.CompressedNodes != "")
			require.NoError(t, packer.DecompressWorkflow(&wf))
			ended := map[string]wfv1.NodePhase{}
			for id, node := range wf.Status.Nodes.Filter(wfv1.NodeStatus.Fulfilled) {
				ended[id] = node.Phase
			}
			assert.Equal(t, map[string]wfv1.NodePhase{"new": wfv1.NodeFailed, "nested": wfv1.NodeFailed, "finished": wfv1.NodeSucceeded}, ended)
			assert.Equal(t, outputs, wf.Status.Nodes["finished"].Outputs)
			assert.Contains(t, wf.Status.Nodes["new"].Message, "the workflow's onExit")
		})
	}
}

func TestHandlerThatArgoHasFailedForAStopGetsOneMoreAttempt(t *testing.T) {
	a := newAgent(t, nil)
	handler, first, second := a.wf.NodeID("train.onExit"), a.wf.NodeID("train.onExit(0)"), a.wf.NodeID("train.onExit(1)")
	after := func(change func(*wfv1.Workflow)) *wfv1.Workflow {
		a.editWorkflow(change)
		_, err := workflows.UnblockStopped(t.Context(), testenv.API, a.wf)
		require.NoError(t, err)
		var wf wfv1.Workflow
		require.NoError(t, testenv.API.Get(t.Context(), a.plugin.Workflow, &wf))
		return &wf
	}
	fail := func(ago time.Duration) func(*wfv1.Workflow) {
		return func(wf *wfv1.Workflow) {
			for id, node := range wf.Status.Nodes {
				node.Phase, node.Message = wfv1.NodeFailed, "Stopped with strategy 'Stop'"
				wf.Status.Nodes[id] = node
			}
			wf.Labels = map[string]string{"workflows.argoproj.io/completed": "true"}
			wf.Status.Phase, wf.Status.FinishedAt.Time = wfv1.WorkflowFailed, time.Now().Add(-ago)
		}
	}
	wf := after(func(wf *wfv1.Workflow) {
		wf.Spec = wfv1.WorkflowSpec{Shutdown: wfv1.ShutdownStrategyStop, Templates: []wfv1.Template{pluginTemplate(inlineStep)}}
		wf.Status.Nodes = wfv1.Nodes{
			handler: {ID: handler, Name: "train.onExit", DisplayName: "train.onExit", Type: wfv1.NodeTypeRetry, Children: []string{first}},
			first:   {ID: first, Name: "train.onExit(0)", DisplayName: "train.onExit(0)", Type: wfv1.NodeTypePlugin, TemplateName: "job"},
		}
	})
	assert.True(t, new(wf.Status.Nodes[first]).IsPartOfExitHandler(wf.Status.Nodes), "renaming is enough if it comes in time")
	assert.Equal(t, wfv1.WorkflowFailed, after(fail(time.Hour)).Status.Phase)

	wf = after(fail(0))
	assert.Equal(t, wfv1.WorkflowRunning, wf.Status.Phase)
	assert.NotContains(t, wf.Labels, "workflows.argoproj.io/completed")
	assert.Equal(t, []string{first, second}, wf.Status.Nodes[handler].Children)
	assert.True(t, new(wf.Status.Nodes[second]).IsPartOfExitHandler(wf.Status.Nodes))
	assert.Equal(t, wfv1.WorkflowFailed, after(fail(0)).Status.Phase)
}
