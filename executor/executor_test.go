package executor

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/verdict"
	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/internal/kuberay"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/sharing"
)

const anyJob = "entrypoint: python train.py\n"

func TestLifeOfAStep(t *testing.T) {
	w := newWorld(t)
	step := w.step("train", `{entrypoint: 'echo "$HOME" $$', driver: {gpus: 0.5, memory: 1Mi}, runtimeEnv: {env_vars: {LR: 1e-5}}}`)
	w.expect(step, engine.Pending, "waiting for KubeRay's operator")
	assert.True(t, w.holds(step))
	require.NoError(t, testenv.API.Get(t.Context(), client.ObjectKeyFromObject(w.object), w.object))
	assert.Equal(t, []string{engine.Finalizer}, w.object.Finalizers)
	assert.Empty(t, w.ray.Accepted())

	w.startClusters()
	w.expect(step, engine.Pending, "it needs a node with the resources under driver")
	submission := w.ray.Accepted()[0]
	assert.Equal(t, `: "${RAYSHARE_JOB_DIR:?the node agent did not start this job}"; export RAYSHARE_OUTPUTS=/tmp/ray/session_latest/logs/`+jobID(step)+`-outputs.json; echo "$HOME" $$`,
		submission.Entrypoint)
	assert.InDelta(t, 0.5, submission.GPUs, 0)
	assert.EqualValues(t, 1<<20, submission.Memory)
	assert.JSONEq(t, `{"env_vars": {"LR": "1e-5"}, "rayshare": {`+w.hook(step)+`, "plain": true}}`, string(submission.RuntimeEnv))

	w.ray.Run(jobID(step), "epoch 1\n")
	w.expect(step, engine.Running, "is running")
	w.ray.WriteFile(record.OutputsFile(jobID(step)), `{"loss": 0.25}`)
	w.ray.Exit(jobID(step), 0)
	status := w.expect(step, engine.Succeeded, "succeeded")
	assert.JSONEq(t, `{"loss": 0.25}`, status.Outputs.JSON())
	assert.Equal(t, w.cluster().Name, status.Outputs.BuiltIn[engine.OutputCluster])
	assert.False(t, w.holds(step))

	// The verdict survives both the process and the cluster.
	require.NoError(t, testenv.API.Delete(t.Context(), w.cluster()))
	w.ray.Restart()
	w.restart()
	assert.Equal(t, status, w.expect(step, engine.Succeeded, ""))
	assert.Len(t, w.ray.Accepted(), 1)
	assert.Empty(t, w.clusters())
}

func TestTokenIsSentAndStoredNowhereElse(t *testing.T) {
	w := newWorld(t)
	sent := make(chan string, 100)
	w.ray.Intercept(func(response http.ResponseWriter, request *http.Request, next http.Handler) {
		sent <- request.Header.Get("Authorization")
		next.ServeHTTP(response, request)
	})
	step := w.bind(w.step("a", anyJob+"submitter: {mode: pod}"))
	token, err := raycluster.ReadToken(t.Context(), testenv.API, w.cluster())
	require.NoError(t, err)
	require.GreaterOrEqual(t, len(token), 32)
	assert.Equal(t, "Bearer "+token, <-sent)
	assert.NotContains(t, fmt.Sprint(w.record(step).Stored, w.rayJobs(), w.cluster()), token)
}

func TestRunningStepIsFrozen(t *testing.T) {
	w := newWorld(t)
	step := w.step("a", anyJob)
	w.expect(step, engine.Pending, "")
	w.configure("broken: [")
	w.restart()
	step.Source.Text = []byte("entrypoint: something else")
	w.bind(step)
	assert.Regexp(t, "; python train.py$", w.ray.Accepted()[0].Entrypoint)

	w.expect(w.step("b", anyJob), engine.Failed, "invalid config.yaml in the ConfigMap rayshare")
}

func TestInvalidOrCancelledStepCreatesNothing(t *testing.T) {
	w := newWorld(t)
	invalid, unlabelled, cancelled := w.step("a", "entrypont: x"), w.step("b", anyJob+"sharing: {labelKeys: [team]}"), w.step("c", anyJob)
	cancelled.Cancel = "the run was deleted"
	w.expect(invalid, engine.Failed, `entrypont: unknown field; did you mean "entrypoint"?`)
	w.expect(unlabelled, engine.Failed, `sharing.labelKeys: the run has no label "team"`)
	w.expect(cancelled, engine.Failed, "the run was deleted")

	for _, step := range []engine.Step{invalid, unlabelled, cancelled} {
		assert.Nil(t, w.record(step))
	}
	assert.Empty(t, w.clusters())
	require.NoError(t, testenv.API.Get(t.Context(), client.ObjectKeyFromObject(w.object), w.object))
	assert.Empty(t, w.object.Finalizers)
}

func TestMissingPermissionIsNamed(t *testing.T) {
	w := newWorld(t)
	config := rest.CopyConfig(testenv.API.Config)
	config.Impersonate.UserName = "system:serviceaccount:" + w.run.Namespace + ":powerless"
	connection, err := kube.Connect(config)
	require.NoError(t, err)
	w.options.Client = connection
	w.restart()
	w.expect(w.step("a", anyJob), engine.Error, `cannot get resource "configmaps"`)
}

func TestAPIServersRefusalIsNotTakenForRays(t *testing.T) {
	w := newWorld(t)
	config := rest.CopyConfig(testenv.API.Config)
	config.Impersonate.UserName = "nobody"
	var err error
	w.options.Route, err = raycluster.ThroughAPIServer(config)
	require.NoError(t, err)
	w.restart()
	step := w.step("a", anyJob)
	w.expect(step, engine.Pending, "")
	w.startClusters()
	w.expect(step, engine.Error, `cannot get resource "services/proxy"`)
	assert.Empty(t, sharing.Retired(w.cluster()))
}

func TestVerdicts(t *testing.T) {
	for name, tc := range map[string]struct {
		job     ray.Job
		phase   engine.Phase
		message string
	}{
		"exit code": {
			ray.Job{Status: ray.Failed, ExitCode: new(3), ErrorType: "JOB_ENTRYPOINT_COMMAND_ERROR"},
			engine.Failed, "exit code 3 (JOB_ENTRYPOINT_COMMAND_ERROR)\nLast log lines:\nepoch 1",
		},
		"runtime environment": {
			ray.Job{Status: ray.Failed, ErrorType: "RUNTIME_ENV_SETUP_FAILURE", Message: "setup failed:\nNo matching distribution"},
			engine.Failed, "No matching distribution",
		},
		"driver's node died": {
			ray.Job{Status: ray.Failed, ErrorType: "JOB_SUPERVISOR_ACTOR_DIED", Message: "the node has died"}, engine.Error, "the node has died",
		},
		"stopped on the dashboard": {ray.Job{Status: ray.Stopped}, engine.Failed, "stopped by somebody else"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			step := w.running("a", anyJob)
			w.ray.Update(jobID(step), func(job *ray.Job) {
				job.Status, job.ExitCode, job.ErrorType, job.Message = tc.job.Status, tc.job.ExitCode, tc.job.ErrorType, tc.job.Message
			})
			assert.Equal(t, tc.job.ExitCode, w.expect(step, tc.phase, tc.message).ExitCode)
			assert.False(t, w.holds(step))
		})
	}
}

func TestHugeLogGivesAShortMessageAndAFullTail(t *testing.T) {
	w := newWorld(t)
	step := w.running("a", anyJob)
	w.ray.Run(jobID(step), strings.Repeat("x\n", record.MaxLogTail)+strings.Repeat("é", 2000)+"\xff\n")
	w.ray.Exit(jobID(step), 1)
	assert.Less(t, len(w.expect(step, engine.Failed, "é?").Message), 2*verdict.MessageBytes)
	assert.InDelta(t, record.MaxLogTail, len(w.record(step).LogTail), 2)
}

func TestWaitNamesItsReason(t *testing.T) {
	waiting := func(reason, message string) corev1.PodStatus {
		return corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{
			{Name: "main", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}},
		}}
	}
	for reason, status := range map[string]corev1.PodStatus{
		"the head is starting":                         waiting("ContainerCreating", ""),
		"head pod h: ImagePullBackOff: no such image":  waiting("ErrImagePull", "no such image"),
		"CreateContainerConfigError: secret not found": waiting("CreateContainerConfigError", "secret not found"),
		"Unschedulable: Insufficient nvidia.com/gpu": {Conditions: []corev1.PodCondition{
			{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: "Unschedulable", Message: "Insufficient nvidia.com/gpu"},
		}},
	} {
		t.Run(reason, func(t *testing.T) {
			w := newWorld(t)
			step := w.step("a", anyJob)
			w.expect(step, engine.Pending, "")
			testenv.SetConditions(t, w.cluster(), metav1.Condition{Type: string(rayv1.HeadPodReady), Status: metav1.ConditionFalse})
			w.addPod("h", map[string]string{kuberay.NameLabel: w.cluster().Name, kuberay.NodeTypeLabel: "head"}, status)
			w.expect(step, engine.Pending, reason)

			w.clock.Step(15 * time.Minute)
			assert.Contains(t, w.expect(step, engine.Error, "startTimeout (15m)").Message, reason)
			assert.False(t, w.holds(step))
		})
	}
}

func TestClusterThatKubeRayRefusesFailsAtOnce(t *testing.T) {
	w := newWorld(t)
	step := w.step("a", anyJob)
	w.expect(step, engine.Pending, "")
	w.clock.SetTime(w.cluster().CreationTimestamp.Add(raycluster.EventDelay))
	require.NoError(t, testenv.API.Create(t.Context(), &corev1.Event{
		ObjectMeta: w.meta("refusal"), InvolvedObject: corev1.ObjectReference{Namespace: w.run.Namespace, Name: w.cluster().Name},
		Type: corev1.EventTypeWarning, Reason: "InvalidRayClusterSpec", Message: "minReplicas is above maxReplicas",
	}))
	w.expect(step, engine.Failed, "minReplicas is above maxReplicas")
}

func TestClusterThatGoesBeforeTheHandoverIsReplaced(t *testing.T) {
	w := newWorld(t)
	step := w.step("a", anyJob)
	w.expect(step, engine.Pending, "")
	first := w.cluster()
	require.NoError(t, testenv.API.Delete(t.Context(), first))
	w.bind(step)
	assert.NotEqual(t, first.UID, w.record(step).Cluster.UID)
}

func TestClusterWithAnOldTokenIsRetired(t *testing.T) {
	w := newWorld(t)
	w.running("earlier", anyJob)
	old := w.cluster()
	w.clock.SetTime(old.CreationTimestamp.Add(time.Minute))
	w.ray.Refuse("/", http.StatusForbidden)
	step := w.step("a", anyJob)
	w.expect(step, engine.Pending, "refuses the token")
	assert.Equal(t, sharing.RetiredBroken, sharing.Retired(w.cluster()))

	w.ray.Intercept(nil)
	w.bind(step)
	assert.NotEqual(t, old.UID, w.record(step).Cluster.UID)
}

func TestTimeouts(t *testing.T) {
	t.Run("jobTimeout counts from the job's start", func(t *testing.T) {
		w := newWorld(t)
		step := w.bind(w.step("a", anyJob+"jobTimeout: 5m"))
		w.clock.Step(10 * time.Minute)
		w.ray.Run(jobID(step), "")
		w.expect(step, engine.Running, "is running")
		w.clock.Step(5 * time.Minute)
		w.expect(step, engine.Running, "stopping job")
		w.expect(step, engine.Failed, "longer than jobTimeout (5m)")
		assert.Equal(t, ray.Stopped, w.ray.Status(jobID(step)))
	})
	t.Run("a job that ended in time keeps its verdict", func(t *testing.T) {
		w := newWorld(t)
		step := w.running("a", anyJob+"jobTimeout: 5m")
		w.ray.Exit(jobID(step), 0)
		w.clock.Step(time.Hour)
		step.Timeout = time.Minute
		w.expect(step, engine.Succeeded, "")
	})
	t.Run("pending on Ray counts against startTimeout", func(t *testing.T) {
		w := newWorld(t)
		step := w.bind(w.step("a", anyJob))
		w.clock.Step(15 * time.Minute)
		w.awaitKill(step)
		w.expect(step, engine.Error, "waiting for Ray to start job")
	})
}
