package executor

import (
	"net/http"
	"testing"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/job"
	"github.com/rayshare/rayshare/executor/internal/submitterpod"
	"github.com/rayshare/rayshare/internal/kuberay"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/testenv"
)

// addClusterPod plays KubeRay.
func (w *world) addClusterPod(cluster *rayv1.RayCluster, name string, status corev1.PodStatus) *corev1.Pod {
	pod := w.addPod(name, map[string]string{kuberay.NameLabel: cluster.Name}, status)
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(cluster, rayv1.GroupVersion.WithKind("RayCluster"))}
	require.NoError(w, testenv.API.Update(w.Context(), pod))
	return pod
}

// awaitKill takes a step that is about to be given up, with a pending job that asks for nothing, to where that is killed.
func (w *world) awaitKill(step engine.Step) {
	w.Helper()
	w.expect(step, engine.Pending, "stopping job")
	require.Equal(w, ray.Pending, w.ray.Status(jobID(step)), "it gets time to take the stop")
	w.clock.Step(job.PlacementTimeout)
	w.expect(step, engine.Pending, "stopping job")
}

func TestPendingJobIsGoneBeforeItsStepEnds(t *testing.T) {
	const waitsForAGPU = anyJob + "driver: {gpus: 1}\nstartTimeout: 1m"
	for name, tc := range map[string]struct {
		giveUp  func(*world, *engine.Step)
		phase   engine.Phase
		message string
	}{
		"startTimeout": {func(w *world, _ *engine.Step) { w.clock.Step(time.Minute) }, engine.Error, "did not start within startTimeout"},
		"cancelled":    {func(_ *world, step *engine.Step) { step.Cancel = "the run was stopped" }, engine.Failed, "the run was stopped"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.ray.HoldKills()
			step := w.bind(w.step("a", waitsForAGPU))
			tc.giveUp(w, &step)
			w.expect(step, engine.Pending, "stopping job")
			w.restart()
			w.expect(step, engine.Pending, "stopping job")
			assert.Len(t, w.ray.Accepted(), 2, "one job ends it, however often the step is advanced")
			assert.True(t, w.holds(step))

			w.ray.RunKills()
			w.expect(step, tc.phase, tc.message)
			assert.True(t, w.ray.Status(jobID(step)).Ended())
		})
	}
}

func TestPendingJobThatWaitsForNothingGetsTimeToTakeTheStop(t *testing.T) {
	w := newWorld(t)
	step := w.bind(w.step("a", anyJob))
	step.Cancel = "the run was stopped"
	w.awaitKill(step)
	w.expect(step, engine.Failed, "the run was stopped")
	assert.True(t, w.ray.Status(jobID(step)).Ended())
}

func TestSweepEndsThePendingJobOfAStepThatIsOver(t *testing.T) {
	w := newWorld(t)
	step := w.bind(w.step("a", anyJob+"driver: {gpus: 1}"))
	require.NoError(t, testenv.API.Delete(t.Context(), w.record(step).Stored))
	w.engine.end(step)
	w.clock.Step(engine.DefaultLockLifetime)
	w.sweep()
	assert.True(t, w.ray.Status(jobID(step)).Ended())
}

func TestFenceThatFailsIsTriedAgain(t *testing.T) {
	w := newWorld(t)
	step := w.bind(w.step("a", podJob))
	late := w.record(step).Submission(nil).Job
	pod := w.addPod("submitter", map[string]string{submitterpod.JobLabel: jobID(step)}, corev1.PodStatus{Phase: corev1.PodRunning})
	w.ray.Intercept(func(response http.ResponseWriter, request *http.Request, next http.Handler) {
		if request.Method == http.MethodPost {
			http.Error(response, "upstream reset", http.StatusBadGateway)
		} else {
			next.ServeHTTP(response, request)
		}
	})
	step.Cancel = "the run was stopped"
	w.expect(step, engine.Pending, "upstream reset")
	assert.Empty(t, w.rayJobs())

	// The pod goes with its RayJob, and its request is still on the way.
	require.NoError(t, testenv.API.Delete(t.Context(), pod))
	w.ray.Intercept(nil)
	w.expect(step, engine.Failed, "the run was stopped")
	require.NoError(t, w.ray.Client().Submit(t.Context(), late))
	assert.Equal(t, "true", w.ray.Accepted()[0].Entrypoint)
}

func TestRetryInTheSameProcessWaitsForTheJobThatItReplaces(t *testing.T) {
	w := newWorld(t)
	w.options.Engine = w.engine
	w.restart()
	first := w.running("train(0)", anyJob)
	w.engine.end(first)
	retry := w.step("train(1)", anyJob)
	w.expect(retry, engine.Pending, "of an earlier attempt to stop")
	assert.Equal(t, ray.Stopped, w.ray.Status(jobID(first)))
	w.expect(retry, engine.Pending, "waiting for Ray to start")
}

func TestStepThatHasBeenRetriedBeforeItBeganStartsNoCluster(t *testing.T) {
	w := newWorld(t)
	w.options.Engine = w.engine
	w.restart()
	first := w.step("train(0)", anyJob)
	w.executor.attemptOf(first)
	w.executor.attemptOf(w.step("train(1)", anyJob))
	w.engine.end(first)
	w.expect(first, engine.Failed, "the step or its run ended")
	assert.Empty(t, w.clusters())
}

func TestStepThatHadNoRecordWhenItsRetryBeganRunsNoJob(t *testing.T) {
	w := newWorld(t)
	w.options.Engine = w.engine
	w.restart()
	first := w.step("train(0)", anyJob)
	w.executor.attemptOf(first)
	w.engine.end(first)
	w.running("train(1)", anyJob)
	w.expect(first, engine.Failed, "the step or its run ended")
	assert.Len(t, w.ray.Accepted(), 1)
}

func TestLostJobIsNotOverWhileItsClustersPodsRun(t *testing.T) {
	for _, policy := range []metav1.DeletionPropagation{metav1.DeletePropagationForeground, metav1.DeletePropagationBackground} {
		t.Run(string(policy), func(t *testing.T) {
			w := newWorld(t)
			w.options.Engine = w.engine
			w.restart()
			first := w.running("train(0)", anyJob)
			worker := w.addClusterPod(w.cluster(), "worker", corev1.PodStatus{Phase: corev1.PodRunning})
			require.NoError(t, testenv.API.Delete(t.Context(), w.cluster(), client.PropagationPolicy(policy)))
			w.ray.Refuse("/", http.StatusBadGateway)
			w.expect(first, engine.Running, "waiting for pod worker to end: the job was lost")

			w.engine.end(first)
			retry := w.step("train(1)", anyJob+"sharing: {scope: step}")
			w.expect(retry, engine.Pending, "of an earlier attempt to stop")
			require.NoError(t, testenv.API.Delete(t.Context(), worker))
			w.expect(retry, engine.Pending, "KubeRay's operator")
			w.expect(first, engine.Error, "was deleted")
		})
	}
}

func TestCreateThatArrivesAfterTheRecordsDeletionHidesNoJob(t *testing.T) {
	for name, end := range map[string]func(*world, engine.Step){
		"from its runner": func(w *world, step engine.Step) {
			step.Cancel = "the run was stopped"
			w.expect(step, engine.Running, "stopping job")
		},
		"from a successor": func(w *world, step engine.Step) {
			w.restart()
			step.Cancel = "the run was stopped"
			w.expect(step, engine.Pending, "stopping job")
		},
		"from the sweep": func(w *world, step engine.Step) {
			w.engine.end(step)
			w.clock.Step(engine.DefaultLockLifetime)
			w.sweep()
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			step := w.running("a", anyJob)
			late, err := w.executor.newRecord(t.Context(), step)
			require.NoError(t, err)
			require.NoError(t, testenv.API.Delete(t.Context(), w.record(step).Stored))
			require.NoError(t, late.Create(t.Context(), testenv.API))
			end(w, step)
			assert.Equal(t, ray.Stopped, w.ray.Status(jobID(step)))
		})
	}
}
