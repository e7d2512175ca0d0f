package executor

import (
	"fmt"
	"testing"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/kuberay"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/testenv"
)

const earlyStep = "{entrypoint: x, cluster: {workers: [{}]}, submitter: {waitForWorkers: false}}"

// early takes a step to where its job runs on a cluster that has only its head.
func (w *world) early() engine.Step {
	step := w.step("a", earlyStep)
	w.expect(step, engine.Pending, "waiting for KubeRay")
	testenv.SetConditions(w, w.cluster(), metav1.Condition{Type: string(rayv1.HeadPodReady), Status: metav1.ConditionTrue})
	w.addPod("gpu", map[string]string{kuberay.NameLabel: w.cluster().Name, kuberay.NodeTypeLabel: "worker"},
		corev1.PodStatus{Conditions: []corev1.PodCondition{
			{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: "Unschedulable", Message: "Insufficient gpu"},
		}})
	assert.Contains(w, w.expect(step, engine.Pending, "waiting for Ray to start").Message, "Insufficient gpu")
	w.ray.Run(jobID(step), "")
	w.expect(step, engine.Running, "; still waiting for cluster "+w.cluster().Name+": worker pod gpu: Unschedulable: Insufficient gpu")
	return step
}

func TestOnlyAStepThatAsksGoesAheadOfTheWorkers(t *testing.T) {
	w := newWorld(t)
	step := w.early()
	w.expect(w.step("b", "{entrypoint: x, cluster: {workers: [{}]}}"), engine.Pending, "Insufficient gpu")
	w.expect(w.step("c", "{entrypoint: x, cluster: {workers: [{}]}, submitter: {mode: pod, waitForWorkers: false}}"), engine.Pending,
		"Insufficient gpu")
	assert.Len(t, w.ray.Accepted(), 1)
	assert.Empty(t, w.rayJobs())

	w.startClusters()
	w.clock.Step(time.Duration(spec.DefaultStartTimeout))
	w.expect(step, engine.Running, "is running on cluster")
}

func TestNoJobGoesAheadOfWorkersThatScale(t *testing.T) {
	w := newWorld(t)
	step := w.step("a", "{entrypoint: x, cluster: {autoscaling: true, workers: [{maxReplicas: 4}]}, submitter: {waitForWorkers: false}}")
	w.expect(step, engine.Pending, "waiting for KubeRay")
	testenv.SetConditions(w, w.cluster(), metav1.Condition{Type: string(rayv1.HeadPodReady), Status: metav1.ConditionTrue})
	w.expect(step, engine.Pending, "workers are ready")
	assert.Empty(t, w.ray.Accepted())
}

func TestEarlyJobIsStoppedIfItsWorkersNeverCome(t *testing.T) {
	w := newWorld(t)
	step := w.early()
	w.clock.Step(time.Duration(spec.DefaultStartTimeout))
	w.expect(step, engine.Running, "stopping job")
	assert.Contains(t, w.expect(step, engine.Error, "its workers did not start within startTimeout").Message, "Insufficient gpu")
	assert.Equal(t, ray.Stopped, w.ray.Status(jobID(step)))
}

func TestClusterIdlesAfterAJobThatEndedBeforeItsWorkersCame(t *testing.T) {
	w := newWorld(t)
	step := w.early()
	w.ray.Exit(jobID(step), 0)
	w.expect(step, engine.Succeeded, "")
	report, err := w.janitor().Sweep(t.Context(), w.run.Namespace, false)
	require.NoError(t, err)
	assert.Contains(t, report[0].Reason, "idle until")
}

func TestEarlyJobIsStoppedThoughItsRecordIsGone(t *testing.T) {
	w := newWorld(t)
	step := w.early()
	require.NoError(t, testenv.API.Delete(t.Context(), w.record(step).Stored))
	w.engine.end(step)
	w.clock.Step(engine.DefaultLockLifetime)
	_, err := w.janitor().Sweep(t.Context(), w.run.Namespace, false)
	require.NoError(t, err)
	assert.Equal(t, ray.Stopped, w.ray.Status(jobID(step)))
}

func TestSweepReadsEveryPage(t *testing.T) {
	w := newWorld(t)
	const records = 501
	for i := range records {
		garbage := &corev1.ConfigMap{ObjectMeta: w.meta(fmt.Sprint("record-", i))}
		garbage.Labels = client.MatchingLabels{record.StateLabel: record.Open}
		require.NoError(t, testenv.API.Create(t.Context(), garbage))
	}
	report, err := w.janitor().Sweep(t.Context(), w.run.Namespace, true)
	require.NoError(t, err)
	assert.Len(t, report, records)
}
