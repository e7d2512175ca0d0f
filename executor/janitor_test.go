package executor

import (
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/janitor"
	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/sharing"
)

// sweep returns the last line of a sweep's report.
func (w *world) sweep() janitor.Swept {
	w.Helper()
	report, err := w.janitor().Sweep(w.Context(), w.run.Namespace, false)
	require.NoError(w, err)
	require.NotEmpty(w, report)
	return report[len(report)-1]
}

// abandoned returns a running step whose driver has not sent a heartbeat for a day.
func (w *world) abandoned() engine.Step {
	step := w.running("a", anyJob+"sharing: {idleTimeout: 0s}")
	w.clock.Step(24 * time.Hour)
	return step
}

func TestSweepKeepsTheClusterOfALiveStep(t *testing.T) {
	for name, tc := range map[string]struct {
		fault   func(*world)
		problem string
	}{
		"its job runs":              {func(*world) {}, "^$"},
		"the cache calls it over":   {func(w *world) { w.options.Cached = staleCache{testenv.API} }, "^$"},
		"Ray does not answer":       {func(w *world) { w.ray.Refuse("/", http.StatusBadGateway) }, "does not answer"},
		"its holder cannot be read": {func(w *world) { w.engine.err = errors.New("the API server is away") }, "is away"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			step := w.abandoned()
			tc.fault(w)
			line := w.sweep()
			assert.Equal(t, janitor.ActionKeep, line.Action)
			assert.Regexp(t, tc.problem, line.Problem)
			assert.True(t, w.holds(step))
			assert.Equal(t, ray.Running, w.ray.Status(jobID(step)))
		})
	}
}

func TestSweepFreesABrokenClusterThatALiveStepHasLeft(t *testing.T) {
	w := newWorld(t)
	step := w.step("a", anyJob)
	w.expect(step, engine.Pending, "")
	require.NoError(t, w.executor.clusters.Pool.Retire(t.Context(), sharing.RefTo(w.cluster()), sharing.RetiredBroken, ""))
	// The runner dies after its record has let go of the cluster, and before it releases the lock.
	require.NoError(t, w.record(step).Save(t.Context(), testenv.API, func(r *record.Record) { r.State, r.Cluster = record.Queued, nil }))
	w.restart()
	w.expect(step, engine.Pending, "")
	w.clock.Step(24 * time.Hour)
	w.sweep()
	clusters := w.clusters()
	require.Len(t, clusters, 2)
	for _, cluster := range clusters {
		assert.Equal(t, cluster.UID != w.record(step).Cluster.UID, cluster.DeletionTimestamp != nil, cluster.Name)
	}
}

func TestSweepSavesTheVerdictBeforeTheClusterGoes(t *testing.T) {
	w := newWorld(t)
	step := w.abandoned()
	w.ray.WriteFile(record.OutputsFile(jobID(step)), `{"n": 1}`)
	w.ray.Exit(jobID(step), 0)
	assert.Equal(t, janitor.ActionDelete, w.sweep().Action)

	// The runner comes back to a dead cluster, with the record as it last knew it.
	w.ray.Restart()
	w.executor.Advance(t.Context(), step)
	assert.JSONEq(t, `{"n": 1}`, w.expect(step, engine.Succeeded, "").Outputs.JSON())
}

func TestSweepStopsTheJobOfAStepThatIsOver(t *testing.T) {
	for name, prepare := range map[string]func(*world, engine.Step){
		"with its record": func(*world, engine.Step) {},
		"without it": func(w *world, step engine.Step) {
			require.NoError(w, testenv.API.Delete(w.Context(), w.record(step).Stored))
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			step := w.abandoned()
			prepare(w, step)
			w.engine.end(step)

			before := w.cluster().ResourceVersion
			report, err := w.janitor().Sweep(t.Context(), w.run.Namespace, true)
			require.NoError(t, err)
			assert.Equal(t, janitor.ActionDelete, report[0].Action)
			require.Equal(t, before, w.cluster().ResourceVersion, "a dry run writes nothing")
			require.Equal(t, ray.Running, w.ray.Status(jobID(step)), "a dry run stops nothing")

			w.sweep()
			assert.Equal(t, ray.Stopped, w.ray.Status(jobID(step)))
			w.sweep()
			assert.NotNil(t, w.cluster().DeletionTimestamp)
		})
	}
}

func TestSweepDeletesTheClusterOfAJobThatItCannotStop(t *testing.T) {
	w := newWorld(t)
	w.engine.end(w.abandoned())
	w.ray.Refuse("/", http.StatusBadGateway)
	assert.Equal(t, janitor.ActionKeep, w.sweep().Action)
	w.clock.Step(record.StopTimeout)
	assert.Equal(t, janitor.ActionDelete, w.sweep().Action)
}

func TestSweepKeepsAClusterWhoseLockWasRemoved(t *testing.T) {
	w := newWorld(t)
	step, cluster := w.running("a", anyJob), w.cluster()
	require.NoError(t, kube.Edit(t.Context(), testenv.API, cluster, func() bool {
		delete(cluster.Annotations, "lock.rayshare.dev/"+step.Holder.ID())
		return true
	}))
	assert.Contains(t, w.sweep().Reason, "lock is missing")
	assert.Nil(t, w.cluster().DeletionTimestamp)
}

func TestSweepWaitsBrieflyForSubmittersAndThenTidiesTheirRayJobs(t *testing.T) {
	w := newWorld(t)
	step := w.bind(w.step("a", "{entrypoint: x, submitter: {mode: pod}, sharing: {idleTimeout: 0s}}"))
	w.submitAsPod(step)
	w.ray.Exit(jobID(step), 0)
	w.expect(step, engine.Succeeded, "")
	assert.Contains(t, w.sweep().Reason, "finishing its log")
	w.clock.Step(15 * time.Second)
	assert.Equal(t, janitor.ActionDelete, w.sweep().Action)

	// The garbage collector drops the reference to an owner that is gone.
	dropOwner := func() {
		rayJob := w.rayJobs()[0]
		rayJob.OwnerReferences = rayJob.OwnerReferences[1:]
		require.NoError(t, testenv.API.Update(t.Context(), &rayJob))
	}
	dropOwner()
	assert.Equal(t, "its cluster is gone", w.sweep().Reason)
	assert.NotNil(t, w.rayJobs()[0].Spec.ActiveDeadlineSeconds)
	dropOwner()
	assert.Equal(t, "its run is gone", w.sweep().Reason)
	assert.Empty(t, w.rayJobs())
}

// reconcileRun returns whether the run still has the finalizer afterwards.
func (w *world) reconcileRun() bool {
	key := client.ObjectKeyFromObject(w.object)
	require.NoError(w, testenv.API.Get(w.Context(), key, w.object))
	// An error only means that there is more to do, which the callers check for themselves.
	_ = w.janitor().ReconcileRun(w.Context(), w.engine.Kinds()[0], w.object)
	after := w.object.DeepCopy()
	after.Finalizers = nil
	require.NoError(w, client.IgnoreNotFound(testenv.API.Get(w.Context(), key, after)))
	return len(after.Finalizers) > 0
}

func (w *world) finishRun(steps ...engine.Step) {
	w.engine.end(steps...)
	require.NoError(w, kube.Edit(w.Context(), testenv.API, w.object, func() bool {
		w.object.Status.FinishedAt = metav1.NewTime(w.clock.Now())
		return true
	}))
}

func TestStepThatEndsWithoutItsDriverIsStoppedWhileTheRunGoesOn(t *testing.T) {
	w := newWorld(t)
	over, alive := w.running("a", anyJob), w.running("b", anyJob)
	w.options.Cached = staleCache{testenv.API}
	w.engine.end(over)
	w.reconcileRun()
	assert.True(t, w.reconcileRun())
	assert.Equal(t, []ray.Status{ray.Stopped, ray.Running}, []ray.Status{w.ray.Status(jobID(over)), w.ray.Status(jobID(alive))})
	assert.Equal(t, []bool{false, true}, []bool{w.holds(over), w.holds(alive)})
}

func TestFinalizerHoldsARunUntilItsJobsAreStopped(t *testing.T) {
	w := newWorld(t)
	shared, private := w.running("a", anyJob), w.running("b", anyJob+"sharing: {scope: run}")
	w.finishRun(shared, private)
	assert.True(t, w.reconcileRun())
	assert.False(t, w.reconcileRun())
	assert.Equal(t, ray.Stopped, w.ray.Status(jobID(shared)))

	w.sweep()
	for _, cluster := range w.clusters() {
		assert.Equal(t, cluster.Labels[sharing.RunLabel] != "", cluster.DeletionTimestamp != nil, "only the run's own cluster goes at once")
	}
}
