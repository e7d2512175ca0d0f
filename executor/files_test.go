package executor

import (
	"encoding/json"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/job"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/submitterpod"
	"github.com/rayshare/rayshare/internal/artifact"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/submitter"
	"github.com/rayshare/rayshare/internal/testenv"
)

func someArtifacts() *artifact.Set {
	location := json.RawMessage("{}")
	return &artifact.Set{
		Outputs: []artifact.Artifact{{Name: "model", Path: "model", Location: location},
			{Name: "extra", Path: "extra", Optional: true, Location: location}},
		Log: &artifact.Artifact{Name: "main-logs", Location: location}, ServiceAccount: "team",
	}
}

func (w *world) withArtifacts(text string) engine.Step {
	step := w.step("a", text)
	step.Source.Artifacts = someArtifacts()
	w.submitAsPod(w.bind(step))
	return step
}

// storing takes a step with artifacts to where its job has exited.
func (w *world) storing(exitCode int) engine.Step {
	step := w.withArtifacts(anyJob)
	w.ray.Run(jobID(step), "epoch 1\n")
	w.ray.WriteFile(jobID(step)+"-outputs.json", `{"loss":1}`)
	w.ray.Exit(jobID(step), exitCode)
	w.expect(step, engine.Running, "to store the artifacts")
	return step
}

func reported(report string) corev1.PodStatus {
	return corev1.PodStatus{Phase: corev1.PodSucceeded, ContainerStatuses: []corev1.ContainerStatus{
		{Name: "main", State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Message: `{"rayshareReport": 1, ` +
			report + "}"}}},
	}}
}

func (w *world) addMover(step engine.Step, name string, status corev1.PodStatus) {
	w.addPod(name, map[string]string{submitterpod.JobLabel: jobID(step)}, status)
}

func TestStepSucceedsOnlyOnceItsArtifactsAreStored(t *testing.T) {
	w := newWorld(t)
	step := w.storing(0)
	pod := w.rayJobs()[0].Spec.SubmitterPodTemplate.Spec
	assert.Equal(t, "/rayshare-mover team 512Mi",
		pod.Containers[0].Command[0]+" "+pod.ServiceAccountName+" "+pod.Containers[0].Resources.Limits.Memory().String())

	// Neither startTimeout nor the sweep may take the cluster from under the submitter.
	w.addMover(step, "first", corev1.PodStatus{Phase: corev1.PodRunning})
	w.clock.Step(time.Hour)
	_, err := w.janitor().Sweep(t.Context(), w.run.Namespace, false)
	require.NoError(t, err)
	assert.True(t, w.holds(step))
	w.restart()
	w.expect(step, engine.Running, "to store the artifacts")

	w.addMover(step, "second", reported(`"outputs": [1, 2], "log": true`))
	outputs := w.expect(step, engine.Succeeded, "succeeded").Outputs
	assert.Equal(t, []artifact.Artifact{someArtifacts().Outputs[0], *someArtifacts().Log}, outputs.Artifacts)
	assert.JSONEq(t, `{"loss":1}`, outputs.JSON())
	w.awaitReleased(step)
	assert.False(t, w.holds(step))
}

func TestReportDecidesOnlyOverASuccess(t *testing.T) {
	for message, c := range map[string]struct {
		exitCode, stored int
		report           string
		phase            engine.Phase
	}{
		`succeeded, but did not write the output artifact model at "model"`: {0, 1, `"outputs": [2, 1]`, engine.Failed},
		"succeeded, but the store is down": {0, 0, `"outputs": [0, 0], "problem": "the store is down"`,
			engine.Error},
		"(JOB_ENTRYPOINT_COMMAND_ERROR)\nLast log lines:\nepoch 1": {3, 2, `"outputs": [2, 1], "log": true`, engine.Failed},
		"(JOB_ENTRYPOINT_COMMAND_ERROR)\nAlso, the store is down":  {3, 0, `"problem": "the store is down"`, engine.Failed},
	} {
		t.Run("", func(t *testing.T) {
			w := newWorld(t)
			step := w.storing(c.exitCode)
			w.addMover(step, "mover", reported(c.report))
			status := w.expect(step, c.phase, message)
			assert.Len(t, status.Outputs.Artifacts, c.stored)
			assert.Equal(t, c.exitCode, *status.ExitCode)
		})
	}
}

func TestSubmitterIsNotLeftWaitingForALostCluster(t *testing.T) {
	w := newWorld(t)
	step := w.storing(0)
	w.addMover(step, "first", corev1.PodStatus{Phase: corev1.PodRunning})
	require.Contains(t, w.record(step).Stored.Data, submitter.SubmissionFile)
	require.NoError(t, testenv.API.Delete(t.Context(), w.cluster()))
	w.expect(step, engine.Running, "to store the artifacts")
	assert.NotContains(t, w.record(step).Stored.Data, submitter.SubmissionFile)

	// It may have had the files already.
	w.addMover(step, "second", reported(`"outputs": [1, 2], "log": true`))
	w.expect(step, engine.Succeeded, "")
}

func TestStoringEndsWithoutAReport(t *testing.T) {
	for message, harm := range map[string]func(*world, *engine.Step){
		"the submitter ended before it had stored the artifacts: its pod is not running": func(w *world,
			_ *engine.Step) {
			w.clock.Step(job.MoverTimeout)
		},
		"Evicted: no disk": func(w *world, step *engine.Step) {
			for i := range 3 {
				w.addMover(*step, "mover-"+strconv.Itoa(i), corev1.PodStatus{Phase: corev1.PodFailed, Reason: "Evicted", Message: "no disk"})
			}
		},
		"nothing has moved for 2h": func(w *world, step *engine.Step) {
			w.addMover(*step, "mover", corev1.PodStatus{Phase: corev1.PodRunning})
			w.clock.Step(job.StoreTimeout)
		},
		"the run was stopped; job": func(_ *world, step *engine.Step) { step.Cancel = "the run was stopped" },
		"exceeded its timeout": func(w *world, step *engine.Step) {
			step.Timeout = time.Minute
			w.clock.Step(time.Minute)
		},
	} {
		t.Run(message, func(t *testing.T) {
			w := newWorld(t)
			step := w.storing(0)
			harm(w, &step)
			status := w.executor.Advance(t.Context(), step)
			assert.Contains(t, []engine.Phase{engine.Failed, engine.Error}, status.Phase)
			assert.Contains(t, status.Message, message)
			assert.Empty(t, status.Outputs.Artifacts)
			assert.Empty(t, w.rayJobs(), "nothing goes on writing")
		})
	}
}

func TestJobThatTimesOutHasItsFilesStored(t *testing.T) {
	w := newWorld(t)
	step := w.withArtifacts(anyJob)
	w.ray.Run(jobID(step), "")
	step.Timeout = time.Minute
	w.clock.Step(time.Minute)
	w.expect(step, engine.Pending, "stopping job")
	w.expect(step, engine.Running, "to store the artifacts")
	w.addMover(step, "mover", reported(`"outputs": [1, 2]`))
	assert.Len(t, w.expect(step, engine.Failed, "exceeded its timeout").Outputs.Artifacts, 1)
}

func TestInputThatCannotBeLoadedFencesTheJobOff(t *testing.T) {
	w := newWorld(t)
	step := w.step("a", anyJob)
	step.Source.Artifacts = &artifact.Set{Inputs: []artifact.Artifact{{Name: "data", Path: "data", Location: json.RawMessage("{}")}}}
	w.addMover(w.bind(step), "first", corev1.PodStatus{Phase: corev1.PodRunning})
	w.expect(step, engine.Pending, "to send the input artifacts")
	w.addMover(step, "second", reported(`"unsent": true, "problem": "the store is down"`))
	w.expect(step, engine.Error, "the store is down")
	assert.Equal(t, []ray.Submission{{ID: jobID(step), Entrypoint: "true", Metadata: w.ray.Accepted()[0].Metadata}}, w.ray.Accepted())
}

func TestOnlyASecretTakesAPodAndNoVariableSplitsAPool(t *testing.T) {
	w := newWorld(t)
	w.bind(w.step("literal", anyJob+"env: [{name: WORD, value: hunter2}]"))
	assert.Empty(t, w.rayJobs())
	assert.NotContains(t, string(w.ray.Accepted()[0].RuntimeEnv), "hunter2")

	w.bind(w.localStep("secret", anyJob+"env: [{name: WORD, value: hunter2}]\nenvFrom: [{secretRef: {name: hub}}]"))
	container := w.rayJobs()[0].Spec.SubmitterPodTemplate.Spec.Containers[0]
	assert.Equal(t, "/rayshare hub", container.Command[0]+" "+container.EnvFrom[0].SecretRef.Name)
	assert.Equal(t, []corev1.EnvVar{raycluster.NodeAgentToken()}, container.Env)
	assert.Len(t, w.clusters(), 1)

	w.expect(w.localStep("unset", anyJob+"passEnv: [NOT_SET_ANYWHERE]"), engine.Failed, "passEnv[0]: NOT_SET_ANYWHERE is not set")
}
