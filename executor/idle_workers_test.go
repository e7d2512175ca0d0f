package executor

import (
	"context"
	"maps"
	"testing"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/janitor"
	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/internal/kueue"
	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/sharing"
	"github.com/rayshare/rayshare/sharing/pool"
)

const (
	dropsWorkers = "sharing: {idleTimeout: 1h, workersIdleTimeout: 1m}"
	droppedNote  = "rayshare.dev/dropped-workers"
)

// reportSize plays KubeRay.
func (w *world) reportSize(wanted, ready int32) {
	cluster := w.cluster()
	cluster.Status.DesiredWorkerReplicas, cluster.Status.MinWorkerReplicas, cluster.Status.ReadyWorkerReplicas = wanted, wanted, ready
	cluster.Status.StateTransitionTimes = map[rayv1.ClusterState]*metav1.Time{rayv1.Ready: new(metav1.Now())}
	require.NoError(w, testenv.API.Status().Update(w.Context(), cluster))
}

func (w *world) succeedsWithTwoWorkers(text string) engine.Status {
	step := w.step("a", text)
	w.expect(step, engine.Pending, "")
	w.startClusters()
	w.reportSize(2, 2)
	w.expect(step, engine.Pending, "waiting for Ray to start")
	w.ray.Exit(jobID(step), 0)
	return w.expect(step, engine.Succeeded, "")
}

// replicasAfter sweeps once that much more time has passed.
func (w *world) replicasAfter(passed time.Duration) int32 {
	w.clock.Step(passed)
	swept := w.sweep()
	require.Equal(w, []any{janitor.ActionKeep, ""}, []any{swept.Action, swept.Problem})
	return *w.cluster().Spec.WorkerGroupSpecs[0].Replicas
}

func TestIdleClusterDropsItsWorkersAndTheNextStepWaitsForNewOnes(t *testing.T) {
	w := newWorld(t)
	w.succeedsWithTwoWorkers(twoWorkers + dropsWorkers)
	original := w.cluster().Spec
	next, err := w.janitor().ReconcileCluster(t.Context(), client.ObjectKeyFromObject(w.cluster()))
	require.NoError(t, err)
	assert.InDelta(t, time.Minute, next, float64(time.Second))
	require.EqualValues(t, 2, w.replicasAfter(59*time.Second))
	require.Zero(t, w.replicasAfter(time.Second))
	assert.JSONEq(t, `{"version": 1, "groups": [{"replicas": 2, "minReplicas": 2}], "workers": 2}`, w.cluster().Annotations[droppedNote])
	assert.Contains(t, sharing.Describe(w.cluster(), w.clock.Now()).Reason, "it has dropped its workers")

	// This step has no workersIdleTimeout, and shares the cluster all the same.
	step := w.step("b", twoWorkers)
	w.expect(step, engine.Pending, "has dropped to go")
	w.reportSize(0, 1)
	w.expect(step, engine.Pending, "has dropped to go")
	w.reportSize(0, 0)
	w.expect(step, engine.Pending, "are starting again")
	assert.Equal(t, original, w.cluster().Spec)
	w.reportSize(2, 1)
	w.clock.Step(5 * time.Minute)
	w.expect(step, engine.Pending, "are starting again")
	w.reportSize(2, 2)
	w.expect(step, engine.Pending, "waiting for Ray to start")
	w.ray.Exit(jobID(step), 0)
	w.expect(step, engine.Succeeded, "")
	assert.NotContains(t, w.cluster().Annotations, droppedNote)

	assert.EqualValues(t, 2, w.replicasAfter(4*time.Minute), "the later step holds the workers for its whole idleTimeout")
	assert.Zero(t, w.replicasAfter(time.Minute))
}

func TestKeptClusterDropsItsWorkersOnlyIfAsked(t *testing.T) {
	for policy, want := range map[string][]int32{
		"workersIdleTimeout: 1m":                     {2, 2, 2},
		"keepWorkers: false":                         {2, 2, 0},
		"keepWorkers: false, workersIdleTimeout: 1m": {2, 0, 0},
		"keepWorkers: false, scope: step":            {0, 0, 0},
	} {
		t.Run(policy, func(t *testing.T) {
			w := newWorld(t)
			w.succeedsWithTwoWorkers(twoWorkers + "sharing: {keep: always, keepFor: forever, " + policy + "}")
			got := []int32{w.replicasAfter(0), w.replicasAfter(time.Minute), w.replicasAfter(4 * time.Minute)}
			assert.Equal(t, want, got)
		})
	}
}

func TestKeptHeadOfARunThatHasEndedDropsItsWorkersAtOnce(t *testing.T) {
	w := newWorld(t)
	w.succeedsWithTwoWorkers(twoWorkers + "sharing: {scope: run, idleTimeout: 8h, keep: always, keepWorkers: false}")
	require.EqualValues(t, 2, w.replicasAfter(time.Minute))
	require.NoError(t, w.executor.clusters.Pool.Retire(t.Context(), sharing.RefTo(w.cluster()), sharing.RetiredRunEnded, ""))
	assert.Zero(t, w.replicasAfter(0))
}

func TestAutoscalingClusterGivesUpOnlyItsMinimum(t *testing.T) {
	w := newWorld(t)
	const text = anyJob + "cluster: {autoscaling: true, workers: [{minReplicas: 2, maxReplicas: 4}]}\n" + dropsWorkers
	w.succeedsWithTwoWorkers(text)
	original := w.cluster().Spec
	require.EqualValues(t, 2, w.replicasAfter(time.Minute))
	cluster := w.cluster()
	require.Zero(t, *cluster.Spec.WorkerGroupSpecs[0].MinReplicas)
	// The autoscaler's part.
	cluster.Spec.WorkerGroupSpecs[0].Replicas = new(int32(0))
	require.NoError(t, testenv.API.Update(t.Context(), cluster))
	w.reportSize(0, 2)
	step := w.step("b", text)
	w.expect(step, engine.Pending, "has dropped to go")
	w.reportSize(0, 0)
	w.expect(step, engine.Pending, "are starting again")
	assert.Equal(t, original, w.cluster().Spec)
}

func TestDropLosesToAStepThatHasJustCome(t *testing.T) {
	w := newWorld(t)
	w.succeedsWithTwoWorkers(twoWorkers + dropsWorkers)
	idle := w.cluster()
	w.clock.Step(time.Minute)
	w.expect(w.step("b", twoWorkers), engine.Pending, "waiting for Ray to start")
	_, err := pool.Sweeper{Pool: w.executor.clusters.Pool, Auditor: noObjection{}}.Sweep(t.Context(), idle)
	require.NoError(t, err)
	assert.Equal(t, idle.Spec, w.cluster().Spec)
}

func TestControllerRestoresTheWorkersThatAPrewarmCouldNot(t *testing.T) {
	w := newWorld(t)
	w.succeedsWithTwoWorkers(twoWorkers + dropsWorkers)
	require.Zero(t, w.replicasAfter(time.Minute))
	w.expect(w.step("b", "{prewarm: true, cluster: {workers: [{name: cpu, replicas: 2}]}}"), engine.Succeeded, "")
	w.reportSize(0, 0)
	assert.EqualValues(t, 2, w.replicasAfter(0))
}

func TestStepGetsAllWorkersOfAClusterThatSomebodyHasResized(t *testing.T) {
	w := newWorld(t)
	w.succeedsWithTwoWorkers(twoWorkers + dropsWorkers)
	require.Zero(t, w.replicasAfter(time.Minute))
	cluster := w.cluster()
	require.NoError(t, kube.Edit(t.Context(), testenv.API, cluster, func() bool {
		cluster.Spec.WorkerGroupSpecs[0].Replicas = new(int32(1))
		return true
	}))
	w.reportSize(1, 1)
	w.expect(w.step("b", twoWorkers), engine.Pending, "are starting again")
	assert.EqualValues(t, 2, w.replicasAfter(0))
}

func TestClusterWhoseSizesAreLostIsReplaced(t *testing.T) {
	w := newWorld(t)
	w.succeedsWithTwoWorkers(twoWorkers + dropsWorkers)
	require.Zero(t, w.replicasAfter(time.Minute))
	w.reportSize(0, 0)
	cluster := w.cluster()
	require.NoError(t, kube.Edit(t.Context(), testenv.API, cluster, func() bool {
		cluster.Annotations[droppedNote] = "garbage"
		return true
	}))
	step := w.step("b", twoWorkers)
	w.expect(step, engine.Pending, "")
	w.expect(step, engine.Pending, "")
	assert.NotEqual(t, cluster.UID, w.record(step).Cluster.UID)
}

func TestQueuedClusterKeepsItsWorkersAndTheStepSaysSo(t *testing.T) {
	w := newWorld(t)
	w.expect(w.step("a", twoWorkers+dropsWorkers), engine.Pending, "")
	// Kueue's webhook does this where there is a default queue.
	cluster := w.cluster()
	require.NoError(t, kube.Edit(t.Context(), testenv.API, cluster, func() bool {
		maps.Copy(cluster.Labels, kueue.Labels("default", ""))
		return true
	}))
	assert.Contains(t, w.succeedsWithTwoWorkers(twoWorkers+dropsWorkers).Message, "will not drop its workers: Kueue")
	w.clock.Step(time.Minute)
	_, err := pool.Sweeper{Pool: w.executor.clusters.Pool, Auditor: noObjection{}}.Sweep(t.Context(), w.cluster())
	require.NoError(t, err)
	assert.Equal(t, cluster.Spec, w.cluster().Spec)
}

type noObjection struct{ pool.Auditor }

func (noObjection) Wanted(context.Context, *rayv1.RayCluster) (string, time.Duration, error) {
	return "", 0, nil
}

func (noObjection) Leavers(context.Context, *rayv1.RayCluster) ([]sharing.Visit, error) {
	return nil, nil
}

func (noObjection) Objection(context.Context, *rayv1.RayCluster) (string, error) { return "", nil }
