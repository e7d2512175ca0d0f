package argo

import (
	"context"
	"encoding/json"
	"slices"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/server"
	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/ray/raytest"
	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/sharing"
)

func TestMain(m *testing.M) { testenv.Main(m, testenv.Ray, testenv.Argo) }

const inlineStep = `{"rayshare": {"entrypoint": "x", "cluster": {"image": "rayproject/ray:2.54.0"}, "submitter": {"mode": "inline"}}}`

func pluginTemplate(plugin string) wfv1.Template {
	return wfv1.Template{Name: "job", Plugin: &wfv1.Plugin{Object: wfv1.Object{Value: json.RawMessage(plugin)}}}
}

// agent is a workflow and its plugin. The test plays Argo's controller and KubeRay.
type agent struct {
	*testing.T
	wf     *wfv1.Workflow
	ray    *raytest.Ray
	plugin *Plugin
}

func newAgent(t *testing.T, tasks map[string]wfv1.Template) *agent {
	t.Parallel()
	meta := metav1.ObjectMeta{Namespace: testenv.Namespace(t), Name: "train"}
	a := &agent{T: t, ray: raytest.Start(t), wf: &wfv1.Workflow{
		ObjectMeta: meta, Status: wfv1.WorkflowStatus{Phase: wfv1.WorkflowRunning, StartedAt: metav1.Now()},
	}}
	require.NoError(t, testenv.API.Create(t.Context(), a.wf))
	require.NoError(t, testenv.API.Create(t.Context(), &wfv1.WorkflowTaskSet{ObjectMeta: meta, Spec: wfv1.WorkflowTaskSetSpec{Tasks: tasks}}))
	a.plugin = &Plugin{
		Workflow: client.ObjectKeyFromObject(a.wf), Config: testenv.API.Config, Options: engine.Options{Client: testenv.API, Route: a.ray.Route},
	}
	return a
}

// start runs the plugin until the test ends, or the returned function is called.
func (a *agent) start() func() {
	ctx, cancel := context.WithCancel(a.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		assert.NoError(a, a.plugin.Run(ctx))
	}()
	a.Cleanup(func() { <-done })
	return func() {
		cancel()
		<-done
	}
}

func (a *agent) taskSet() *wfv1.WorkflowTaskSet {
	taskSet := &wfv1.WorkflowTaskSet{}
	assert.NoError(a, testenv.API.Get(a.Context(), a.plugin.Workflow, taskSet))
	return taskSet
}

func (a *agent) eventually(check func(c *assert.CollectT)) {
	a.Helper()
	require.EventuallyWithT(a, check, testenv.Patience, testenv.Tick)
}

func (a *agent) await(node string, phase wfv1.NodePhase, text string) wfv1.NodeResult {
	a.Helper()
	a.eventually(func(c *assert.CollectT) {
		result := a.taskSet().Status.Nodes[node]
		assert.Equal(c, phase, result.Phase)
		assert.Contains(c, result.Message, text)
	})
	return a.taskSet().Status.Nodes[node]
}

func (a *agent) job(node string) string { return "rayshare-" + holderOf(a.wf, node).ID() }

// run brings the nodes' jobs to where they are running.
func (a *agent) run(nodes ...string) {
	a.Helper()
	a.await(nodes[0], wfv1.NodePending, "waiting for KubeRay")
	testenv.MakeReady(a, &testenv.Clusters(a, a.wf.Namespace)[0])
	for _, node := range nodes {
		a.await(node, wfv1.NodePending, "waiting for Ray to start")
		a.ray.Run(a.job(node), "")
	}
	for _, node := range nodes {
		a.await(node, wfv1.NodeRunning, "is running")
	}
}

func (a *agent) editWorkflow(change func(*wfv1.Workflow)) {
	require.NoError(a, kube.Edit(a.Context(), testenv.API, a.wf, func() bool {
		change(a.wf)
		return true
	}))
}

func (a *agent) removeEntry(node string) {
	require.NoError(a, testenv.API.Patch(a.Context(), a.taskSet(),
		client.RawPatch(types.MergePatchType, []byte(`{"spec": {"tasks": {"`+node+`": null}}}`))))
}

func TestPluginDrivesItsOwnEntriesAndWakesArgo(t *testing.T) {
	a := newAgent(t, map[string]wfv1.Template{
		"twin-1": pluginTemplate(inlineStep), "twin-2": pluginTemplate(inlineStep), "other": pluginTemplate(`{"ray": {}}`),
	})
	stop := a.start()
	a.run("twin-1", "twin-2")
	stop()
	a.ray.Exit(a.job("twin-1"), 0)
	a.ray.Exit(a.job("twin-2"), 3)

	// No call reaches a restarted container.
	a.start()
	assert.Equal(t, "{}", *a.await("twin-1", wfv1.NodeSucceeded, "").Outputs.Result)
	a.await("twin-2", wfv1.NodeFailed, "exit code 3")
	assert.NotContains(t, a.taskSet().Status.Nodes, "other")
	assert.Len(t, a.ray.Accepted(), 2)
	a.eventually(func(c *assert.CollectT) {
		var wf wfv1.Workflow
		assert.NoError(c, testenv.API.Get(t.Context(), a.plugin.Workflow, &wf))
		assert.Contains(c, wf.Annotations, wakeAnnotation)
	})
}

func TestEntryThatArgoRemovesIsStoppedAndLeavesNoStatus(t *testing.T) {
	a := newAgent(t, map[string]wfv1.Template{"a": pluginTemplate(inlineStep)})
	a.start()
	a.run("a")
	a.removeEntry("a")
	a.eventually(func(c *assert.CollectT) {
		assert.Equal(c, ray.Stopped, a.ray.Status(a.job("a")))
		assert.Empty(c, a.taskSet().Status.Nodes)
	})
}

func TestStopSparesExitHandlersAndLetsArgoDecideUnknownNodes(t *testing.T) {
	nodes := []string{"main", "exit", "offloaded"}
	tasks := map[string]wfv1.Template{}
	for _, node := range nodes {
		tasks[node] = pluginTemplate(inlineStep)
	}
	a := newAgent(t, tasks)
	a.start()
	a.run(nodes...)
	a.editWorkflow(func(wf *wfv1.Workflow) {
		wf.Spec.Shutdown = wfv1.ShutdownStrategyStop
		wf.Status.Nodes = wfv1.Nodes{"main": {}, "exit": {BoundaryID: "handler"}, "handler": {DisplayName: "train.onExit"}}
	})
	a.await("main", wfv1.NodeFailed, "Stopped with strategy 'Stop'")
	a.await("offloaded", "", "")
	a.await("exit", wfv1.NodeRunning, "is running")
	assert.Equal(t, []ray.Status{ray.Stopped, ray.Running, ray.Running},
		[]ray.Status{a.ray.Status(a.job("main")), a.ray.Status(a.job("exit")), a.ray.Status(a.job("offloaded"))})
}

func TestDeletedWorkflowSubmitsNothing(t *testing.T) {
	a := newAgent(t, map[string]wfv1.Template{"a": pluginTemplate(inlineStep)})
	a.editWorkflow(func(wf *wfv1.Workflow) { wf.Finalizers = []string{engine.Finalizer} })
	require.NoError(t, testenv.API.Delete(t.Context(), a.wf))
	a.start()
	a.await("a", wfv1.NodeFailed, "deleted")
	assert.Empty(t, testenv.Clusters(t, a.wf.Namespace))
}

func TestCallIsClaimedUnlessThePluginCannotReport(t *testing.T) {
	a := newAgent(t, nil)
	reply, err := a.plugin.Execute(t.Context(), server.Call{})
	require.NoError(t, err)
	assert.Equal(t, engine.Reply{Node: &engine.Node{}}, reply)

	config := rest.CopyConfig(testenv.API.Config)
	config.Impersonate.UserName = "nobody"
	powerless, err := kube.Connect(config, wfv1.AddToScheme)
	require.NoError(t, err)
	reply, err = (&Plugin{Workflow: a.plugin.Workflow, Options: engine.Options{Client: powerless}}).Execute(t.Context(), server.Call{})
	require.NoError(t, err)
	assert.Equal(t, engine.Error, reply.Node.Phase)
	assert.Contains(t, reply.Node.Message, `cannot patch resource "workflowtasksets/status"`)
}

func TestAlive(t *testing.T) {
	for name, tc := range map[string]struct {
		change func(*agent)
		// alive lists which of the node and the whole run are alive afterwards.
		alive []string
	}{
		"running":         {func(*agent) {}, []string{"a", ""}},
		"node ended":      {func(a *agent) { a.removeEntry("a") }, []string{""}},
		"TaskSet deleted": {func(a *agent) { require.NoError(a, testenv.API.Delete(a.Context(), a.taskSet())) }, []string{"a", ""}},
		"deleted":         {func(a *agent) { require.NoError(a, testenv.API.Delete(a.Context(), a.wf)) }, nil},
		"finished":        {func(a *agent) { a.editWorkflow(func(wf *wfv1.Workflow) { wf.Status.Phase = wfv1.WorkflowFailed }) }, nil},
		"retried": {func(a *agent) {
			a.editWorkflow(func(wf *wfv1.Workflow) { wf.Status.StartedAt.Time = wf.Status.StartedAt.Add(time.Minute) })
		}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAgent(t, map[string]wfv1.Template{"a": pluginTemplate(inlineStep)})
			holders := []sharing.Holder{holderOf(a.wf, "a"), holderOf(a.wf, "")}
			tc.change(a)
			for _, holder := range holders {
				alive, err := Engine{}.Alive(t.Context(), testenv.API, a.wf.Namespace, holder)
				require.NoError(t, err)
				assert.Equal(t, slices.Contains(tc.alive, holder.Step), alive, "step %q", holder.Step)
			}
		})
	}
}
