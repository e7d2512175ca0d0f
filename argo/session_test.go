package argo

import (
	"context"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/sharing"
)

// laggingCache turns what it reads back into an earlier state.
type laggingCache struct {
	client.Reader
	rewind func(client.Object) error
}

func (c laggingCache) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	if err := c.Reader.Get(ctx, key, object, options...); err != nil {
		return err
	}
	return c.rewind(object)
}

func TestStaleReadCancelsNothing(t *testing.T) {
	earlierWorkflow := func(rewind func(*wfv1.Workflow)) func(client.Object) error {
		return func(object client.Object) error {
			if wf, ok := object.(*wfv1.Workflow); ok {
				rewind(wf)
			}
			return nil
		}
	}
	for name, rewind := range map[string]func(client.Object) error{
		"before the workflow": func(object client.Object) error {
			return apierrors.NewNotFound(schema.GroupResource{}, object.GetName())
		},
		"before the entry": func(object client.Object) error { //nolint:unparam // the table's type
			if taskSet, ok := object.(*wfv1.WorkflowTaskSet); ok {
				taskSet.Spec.Tasks = nil
			}
			return nil
		},
		"an earlier workflow of that name": earlierWorkflow(func(wf *wfv1.Workflow) { wf.UID = "earlier" }),
		"before argo retry":                earlierWorkflow(func(wf *wfv1.Workflow) { wf.Status.Phase = wfv1.WorkflowFailed }),
		"while the last attempt stopped": earlierWorkflow(func(wf *wfv1.Workflow) {
			wf.Spec.Shutdown, wf.Status.StartedAt.Time = wfv1.ShutdownStrategyTerminate, wf.Status.StartedAt.Add(-time.Hour)
		}),
	} {
		t.Run(name, func(t *testing.T) {
			a := newAgent(t, map[string]wfv1.Template{"a": pluginTemplate(inlineStep)})
			s := newSession(a.plugin, testenv.API)
			for _, reader := range []client.Reader{testenv.API, laggingCache{testenv.API, rewind}, testenv.API} {
				s.cached = reader
				_, err := s.sync(t.Context())
				require.NoError(t, err)
			}
			require.Len(t, s.nodes, 1)
			assert.Empty(t, s.nodes[holderOf(a.wf, "a")].step.Cancel)
		})
	}
}

func TestAttemptsOfAnExitHandlerAreNotCancelled(t *testing.T) {
	hooked := &wfv1.NodeFlag{Hooked: true, Retried: true}
	nodes := wfv1.Nodes{
		"main":    {Name: "train(0)", DisplayName: "train(0)"},
		"attempt": {Name: "train.onExit(0)", DisplayName: "train.onExit(0)", NodeFlag: hooked},
		"steps":   {Name: "train.onExit(1)", DisplayName: "train.onExit(1)", NodeFlag: hooked},
		"inside":  {Name: "train.onExit(1)[0].tidy", DisplayName: "tidy", BoundaryID: "steps"},
		"alike":   {Name: "train[0].onExit(0)", DisplayName: "onExit(0)"},
		"orphan":  {Name: "train[0].fit", DisplayName: "fit", BoundaryID: "unknown"},
	}
	for name, spec := range map[string]wfv1.WorkflowSpec{
		"stopped": {Shutdown: wfv1.ShutdownStrategyStop},
		"overdue": {ActiveDeadlineSeconds: new(int64(1))},
	} {
		limits := newCutOff(&wfv1.Workflow{Spec: spec, Status: wfv1.WorkflowStatus{Nodes: nodes}}, time.Now())
		for _, id := range []string{"main", "attempt", "inside", "alike", "orphan"} {
			n := &node{listed: true}
			n.step.Holder.Step = id
			cancel, _ := limits.verdictOn(n)
			assert.Equal(t, id == "attempt" || id == "inside", cancel == "", "%s: %s", name, id)
		}
	}
}

func TestMemoizedResubmitRunsOnlyWhatDidNotSucceed(t *testing.T) {
	a := newAgent(t, map[string]wfv1.Template{"done": pluginTemplate(inlineStep), "failed": pluginTemplate(inlineStep),
		"fresh": pluginTemplate(inlineStep)})
	outputs := &wfv1.Outputs{Result: new(`{"accuracy":0.9}`), ExitCode: new("0"),
		Parameters: []wfv1.Parameter{{Name: "accuracy", Value: wfv1.AnyStringPtr("0.9")}}}
	earlier := &wfv1.Workflow{ObjectMeta: metav1.ObjectMeta{Namespace: a.wf.Namespace, Name: "first"}}
	earlier.Status.Nodes = wfv1.Nodes{
		earlier.NodeID("first.done"):   {Phase: wfv1.NodeSucceeded, Outputs: outputs},
		earlier.NodeID("first.failed"): {Phase: wfv1.NodeFailed, Outputs: outputs},
		earlier.NodeID("first.fresh"):  {Phase: wfv1.NodeSucceeded, Outputs: outputs},
	}
	require.NoError(t, testenv.API.Create(t.Context(), earlier))
	a.editWorkflow(func(wf *wfv1.Workflow) {
		wf.Labels = map[string]string{resubmittedFromLabel: earlier.Name}
		wf.Status.Nodes = wfv1.Nodes{
			"done":   {Name: "train.done", Phase: wfv1.NodePending, Outputs: outputs},
			"failed": {Name: "train.failed", Phase: wfv1.NodePending, Outputs: outputs},
			// Without --memoized, Argo carries no node over.
			"fresh": {Name: "train.fresh", Phase: wfv1.NodePending},
		}
	})
	a.start()
	assert.Equal(t, outputs, a.await("done", wfv1.NodeSucceeded, "workflow first").Outputs)
	a.run("failed", "fresh")
	assert.Len(t, a.ray.Accepted(), 2)
	assert.Equal(t, ray.Running, a.ray.Status(a.job("failed")))
}

func TestPostponedWorkflowSharesByItsComputedLabel(t *testing.T) {
	a := newAgent(t, map[string]wfv1.Template{"a": pluginTemplate(inlineStep)})
	require.NoError(t, testenv.API.Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: a.wf.Namespace, Name: "settings",
			Labels: map[string]string{"workflows.argoproj.io/configmap-type": "Parameter"}},
		Data: map[string]string{"team": "Vision"},
	}))
	a.editWorkflow(func(wf *wfv1.Workflow) {
		wf.Spec = wfv1.MustUnmarshalWorkflow(`
spec:
  arguments: {parameters: [{name: team, valueFrom: {configMapKeyRef: {name: settings, key: team}}}]}
  workflowMetadata: {labelsFrom: {rayshare.dev/pool: {expression: sprig.lower(workflow.parameters.team)}}}`).Spec
	})
	a.start()
	a.await("a", wfv1.NodePending, "waiting for KubeRay")
	assert.Equal(t, "vision", sharing.Describe(&testenv.Clusters(t, a.wf.Namespace)[0], time.Now()).Labels[sharing.PoolLabel])
}

func TestWakeLeavesAFinishedWorkflowUnchanged(t *testing.T) {
	a := newAgent(t, nil)
	cached := a.wf.DeepCopy()
	a.editWorkflow(func(wf *wfv1.Workflow) { wf.Status.Phase = wfv1.WorkflowFailed })
	w, now := waker{client: testenv.API}, time.Now()
	w.owe([]string{"a"}, now)
	w.wake(t.Context(), cached, &wfv1.WorkflowTaskSet{Spec: wfv1.WorkflowTaskSetSpec{Tasks: map[string]wfv1.Template{"a": {}}}}, now)
	require.Equal(t, 1, w.sent)

	var current wfv1.Workflow
	require.NoError(t, testenv.API.Get(t.Context(), a.plugin.Workflow, &current))
	assert.Equal(t, a.wf.ResourceVersion, current.ResourceVersion)
}
