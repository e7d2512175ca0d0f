package executor

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/config"
	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/inspect"
	"github.com/rayshare/rayshare/executor/internal/fresh"
	"github.com/rayshare/rayshare/executor/janitor"
	"github.com/rayshare/rayshare/internal/kuberay"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/sharing"
)

// used runs a step to its end, and returns its cluster.
func (w *world) used(text string) sharing.ClusterRef {
	step := w.running("first", text)
	w.ray.Exit(jobID(step), 0)
	w.expect(step, engine.Succeeded, "")
	return sharing.RefTo(w.cluster())
}

func (w *world) reconcileCluster(j *janitor.Janitor, cluster sharing.ClusterRef) {
	_, err := j.ReconcileCluster(w.Context(),
		client.ObjectKey{Namespace: cluster.Namespace, Name: cluster.Name})
	require.NoError(w, err)
}

func (w *world) unfitness(ref sharing.ClusterRef) string {
	cluster, err := sharing.Read(w.Context(), testenv.API, ref)
	require.NoError(w, err)
	return sharing.Describe(cluster, w.clock.Now()).Unfit
}

func TestUsedClusterWithoutRoomIsReplaced(t *testing.T) {
	for unfit, head := range map[string]string{
		"":                                  `"mem": [1000, 500], "disk": {"/": {"total": 1, "free": 1}, "/tmp": {"total": 1e12, "free": 1e10}}`,
		"has 50 of 1024 MiB of memory free": `"mem": [1073741824, 52428800]`,
		"disk at /tmp has 1 of 200 MiB":     `"mem": [1000, 500], "disk": {"/tmp": {"total": 209715200, "free": 1048576}}`,
	} {
		t.Run(unfit, func(t *testing.T) {
			w := newWorld(t)
			cluster := w.used(anyJob)
			w.ray.Intercept(func(out http.ResponseWriter, request *http.Request, next http.Handler) {
				if request.URL.Path != "/nodes" {
					next.ServeHTTP(out, request)
					return
				}
				_, _ = fmt.Fprintf(out, `{"data": {"summary": [{"mem": [1000, 1]}, {%s, "raylet": {"isHeadNode": true, "state": "ALIVE"}}]}}`, head)
			})
			// The fresh cluster is taken as it is, or the step would never run.
			next := w.bind(w.step("next", anyJob))
			assert.Contains(t, w.unfitness(cluster), unfit)
			assert.Equal(t, unfit == "", *w.record(next).Cluster == cluster)
		})
	}
}

func TestStepWaitsForAMissingWorkerAndLeavesOnlyOneThatHasCrashed(t *testing.T) {
	for _, phase := range []corev1.PodPhase{corev1.PodRunning, corev1.PodPending} {
		t.Run(string(phase), func(t *testing.T) {
			w := newWorld(t)
			ref := w.used(anyJob)
			cluster := w.cluster()
			cluster.Status.DesiredWorkerReplicas, cluster.Status.ReadyWorkerReplicas = 2, 1
			cluster.Status.StateTransitionTimes = map[rayv1.ClusterState]*metav1.Time{rayv1.Ready: new(metav1.Now())}
			require.NoError(t, testenv.API.Status().Update(t.Context(), cluster))
			w.addPod("worker", map[string]string{kuberay.NameLabel: ref.Name, kuberay.NodeTypeLabel: "worker"}, corev1.PodStatus{Phase: phase})
			next := w.step("next", anyJob)
			w.expect(next, engine.Pending, "to come back: 1 of 2 workers are ready")
			w.clock.Step(fresh.WorkersTimeout)
			if phase == corev1.PodPending {
				w.expect(next, engine.Pending, "; 1 of 2 workers are ready")
			} else {
				w.expect(next, engine.Pending, "")
				assert.Contains(t, w.unfitness(ref), "worker pod worker has not come back")
			}
		})
	}
}

func TestFullDiskRetiresTheClusterAndIsAnErrorOnlyInTheSetUp(t *testing.T) {
	for phase, exitCode := range map[engine.Phase]*int{engine.Error: nil, engine.Failed: new(1)} {
		t.Run(string(phase), func(t *testing.T) {
			w := newWorld(t)
			step := w.bind(w.step("a", anyJob))
			w.ray.Update(jobID(step), func(job *ray.Job) {
				job.Status, job.ErrorType, job.ExitCode, job.Message = ray.Failed, "RUNTIME_ENV_SETUP_FAILURE", exitCode,
					"OSError: [Errno 28] No space left on device"
			})
			w.expect(step, phase, "")
			assert.Contains(t, w.unfitness(sharing.RefTo(w.cluster())), "disk")
		})
	}
}

func TestHeadHasABudgetOnlyWhileAStepHoldsIt(t *testing.T) {
	w := newWorld(t)
	step, j := w.running("a", anyJob), w.janitor()
	budget := func() error {
		w.reconcileCluster(j, sharing.RefTo(w.cluster()))
		return testenv.API.Get(t.Context(), client.ObjectKeyFromObject(w.cluster()), &policyv1.PodDisruptionBudget{})
	}
	assert.True(t, apierrors.IsNotFound(budget()), "it is switched off")
	j.ProtectHeads = true
	require.NoError(t, budget())
	j.ProtectHeads = false
	require.NoError(t, j.UnprotectHeads(t.Context(), w.run.Namespace))
	assert.True(t, apierrors.IsNotFound(budget()), "it is switched off again")
	j.ProtectHeads = true
	require.NoError(t, budget())
	w.ray.Exit(jobID(step), 0)
	w.expect(step, engine.Succeeded, "")
	assert.True(t, apierrors.IsNotFound(budget()))
}

func TestNobodyGivesAJobUpWithinItsGracePeriod(t *testing.T) {
	w := newWorld(t)
	step := w.running("a", anyJob+"stopGracePeriod: 9m30.5s")
	assert.Contains(t, string(w.ray.Accepted()[0].RuntimeEnv), `"RAY_JOB_STOP_WAIT_TIME_S":"571"`)
	var down atomic.Bool
	w.ray.Intercept(func(out http.ResponseWriter, request *http.Request, next http.Handler) {
		switch {
		case down.Load():
			out.WriteHeader(http.StatusBadGateway)
		case request.Method == http.MethodPost:
			_, _ = fmt.Fprint(out, "{}")
		default:
			next.ServeHTTP(out, request)
		}
	})
	step.Cancel = "stopped"
	w.engine.end(step)
	require.NoError(t, testenv.API.Delete(t.Context(), w.object))
	require.NoError(t, testenv.API.Get(t.Context(), client.ObjectKeyFromObject(w.object), w.object))
	j := w.janitor()
	for range 3 {
		w.expect(step, engine.Running, "to end (stopGracePeriod)")
		require.Error(t, j.ReconcileRun(t.Context(), w.engine.Kinds()[0], w.object))
		down.Store(true)
		require.Error(t, j.ReconcileRun(t.Context(), w.engine.Kinds()[0], w.object))
		down.Store(false)
		_, err := j.Sweep(t.Context(), w.run.Namespace, false)
		require.NoError(t, err)
		assert.Nil(t, w.cluster().DeletionTimestamp)
		w.clock.Step(4 * time.Minute)
	}
	w.expect(step, engine.Failed, "could not be seen to stop")
	require.NoError(t, j.ReconcileRun(t.Context(), w.engine.Kinds()[0], w.object))
}

func TestPlatformNamesTheDashboardsAddress(t *testing.T) {
	w := newWorld(t)
	w.configure(testConfig + "dashboardURL: https://{{cluster}}.{{namespace}}.example.com/#/jobs/{{job}}")
	step := w.running("a", anyJob)
	w.ray.Exit(jobID(step), 0)
	assert.Equal(t, "https://"+w.cluster().Name+"."+w.run.Namespace+".example.com/#/jobs/"+jobID(step),
		w.expect(step, engine.Succeeded, "").Outputs.BuiltIn[engine.OutputDashboardURL])
	_, err := config.Parse([]byte("dashboardURL: https://example.com/{{name}}"))
	assert.ErrorContains(t, err, "dashboardURL: must be a URL with no other variables")
}

func TestDifferencesNameEachLabelAndField(t *testing.T) {
	w := newWorld(t)
	a, b := w.step("a", anyJob+"cluster: {workers: [{name: gpu, replicas: 2}]}"), w.step("b",
		anyJob+"cluster: {workers: [{name: gpu}]}\nsharing: {maxJobs: 3, idleTimeout: 1h}")
	b.RunLabels = nil
	var stored []inspect.StoredStep
	for _, step := range []engine.Step{a, b} {
		w.expect(step, engine.Pending, "")
		one, err := inspect.ReadStep(w.record(step).Stored)
		require.NoError(t, err)
		stored = append(stored, one)
	}
	differences, err := inspect.Differences(t.Context(), testenv.API, stored[0], stored[1])
	require.NoError(t, err)
	assert.Equal(t, []inspect.Difference{
		{What: "cluster.workers[gpu].replicas", First: "2", Second: "1"},
		{What: "label rayshare.dev/pool", First: "test", Second: "none, so only train"},
		{What: "sharing.maxJobs", First: "-", Second: "3"},
	}, differences)
}
