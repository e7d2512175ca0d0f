package executor

import (
	"encoding/json"
	"testing"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/submitterpod"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/submitter"
	"github.com/rayshare/rayshare/internal/testenv"
)

const podJob = "{entrypoint: python private.py, submitter: {mode: pod}}"

// submitAsPod does what the submitter pod would, with the submission in the step's record.
func (w *world) submitAsPod(step engine.Step) {
	var order submitter.Submission
	require.NoError(w, json.Unmarshal([]byte(w.record(step).Stored.Data[submitter.SubmissionFile]), &order))
	require.NoError(w, w.ray.Client().Submit(w.Context(), order.Job))
}

func TestPodModeLeavesSubmittingToTheRayJob(t *testing.T) {
	w := newWorld(t)
	step := w.bind(w.step("a", podJob))
	w.restart()
	w.expect(step, engine.Pending, "waiting for the submitter pod")
	assert.Empty(t, w.ray.Accepted())
	require.Len(t, w.rayJobs(), 1)
	rayJob := w.rayJobs()[0]
	assert.True(t, metav1.IsControlledBy(&rayJob, w.cluster()))
	assert.Equal(t, w.run.UID, rayJob.OwnerReferences[1].UID)
	text, err := json.Marshal(rayJob)
	require.NoError(t, err)
	assert.NotContains(t, string(text), "private.py", "KubeRay gets none of the user's text")

	w.submitAsPod(step)
	w.ray.Exit(jobID(step), 0)
	w.expect(step, engine.Succeeded, "")
	assert.NotContains(t, w.record(step).Stored.Data, submitter.SubmissionFile)
	assert.Len(t, w.rayJobs(), 1, "the submitter's log stays")
}

func TestStopFencesOffASubmitterPod(t *testing.T) {
	w := newWorld(t)
	step := w.bind(w.step("a", podJob))
	late := w.record(step).Submission(nil).Job
	w.addPod("submitter", map[string]string{submitterpod.JobLabel: jobID(step)}, corev1.PodStatus{Phase: corev1.PodPending})
	step.Cancel = "the run was stopped"
	w.expect(step, engine.Failed, "the run was stopped")
	assert.Empty(t, w.rayJobs())
	assert.NotContains(t, w.record(step).Stored.Data, submitter.SubmissionFile)

	// It had read its submission, and gets the job out just before it dies.
	require.NoError(t, w.ray.Client().Submit(t.Context(), late))
	require.Len(t, w.ray.Accepted(), 1)
	assert.Equal(t, "true", w.ray.Accepted()[0].Entrypoint)
}

func TestStopFindsAJobThatItsSubmitterHasJustStarted(t *testing.T) {
	w := newWorld(t)
	step := w.bind(w.step("a", podJob))
	w.submitAsPod(step)
	w.ray.Run(jobID(step), "")
	step.Cancel = "the run was stopped"
	w.expect(step, engine.Pending, "stopping job")
	w.expect(step, engine.Failed, "the run was stopped")
	assert.Equal(t, ray.Stopped, w.ray.Status(jobID(step)))
}

func TestSubmitterThatFails(t *testing.T) {
	exited := func(code int32, message string) corev1.PodStatus {
		return corev1.PodStatus{Phase: corev1.PodFailed, ContainerStatuses: []corev1.ContainerStatus{
			{Name: "main", State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code, Reason: "Error",
				Message: message}}},
		}}
	}
	t.Run("because Ray rejects the job", func(t *testing.T) {
		w := newWorld(t)
		step := w.bind(w.step("a", podJob))
		w.addPod("submitter", map[string]string{submitterpod.JobLabel: jobID(step)}, exited(submitter.ExitRejected, "Ray rejected the job"))
		w.expect(step, engine.Failed, "Ray rejected the job")
	})
	t.Run("until KubeRay gives up", func(t *testing.T) {
		w := newWorld(t)
		step := w.bind(w.step("a", podJob))
		w.addPod("submitter", map[string]string{submitterpod.JobLabel: jobID(step)}, exited(1, "no route"))
		w.expect(step, engine.Pending, "no route")
		rayJob := w.rayJobs()[0]
		rayJob.Status.JobDeploymentStatus = rayv1.JobDeploymentStatusFailed
		require.NoError(t, testenv.API.Status().Update(t.Context(), &rayJob))
		w.expect(step, engine.Error, "no route")
	})
}
