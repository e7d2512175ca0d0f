package executor

import (
	"testing"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/janitor"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/sharing"
)

const twoWorkers = anyJob + "cluster: {workers: [{name: cpu, replicas: 2}]}\n"

// reportWorkers plays KubeRay for a cluster that wants two workers. A quota refuses those that are not ready.
func (w *world) reportWorkers(ready int32) {
	cluster := w.cluster()
	conditions := []metav1.Condition{
		{Type: string(rayv1.RayClusterProvisioned), Status: metav1.ConditionTrue}, {Type: string(rayv1.HeadPodReady),
			Status: metav1.ConditionTrue},
	}
	cluster.Status.DesiredWorkerReplicas, cluster.Status.ReadyWorkerReplicas = 2, ready
	if ready == 2 {
		cluster.Status.StateTransitionTimes = map[rayv1.ClusterState]*metav1.Time{rayv1.Ready: new(metav1.Now())}
	} else {
		conditions = append(conditions, metav1.Condition{
			Type: string(rayv1.RayClusterReplicaFailure), Status: metav1.ConditionTrue,
			Message: `pods "worker" is forbidden: exceeded quota: team, requested: cpu=4`,
		})
	}
	require.NoError(w, testenv.API.Status().Update(w.Context(), cluster))
	testenv.SetConditions(w, cluster, conditions...)
}

func TestStepWaitsForWorkersThatAQuotaRefuses(t *testing.T) {
	const reason = "ResourceQuota to admit the pods of cluster"
	t.Run("until they come", func(t *testing.T) {
		w := newWorld(t)
		step := w.step("a", twoWorkers)
		w.expect(step, engine.Pending, "")
		for ready := range int32(2) {
			w.reportWorkers(ready)
			w.expect(step, engine.Pending, reason)
		}
		assert.Empty(t, w.ray.Accepted())
		assert.Equal(t, sharing.StateStarting, sharing.Describe(w.cluster(), w.clock.Now()).State)
		w.reportWorkers(2)
		w.expect(step, engine.Pending, "waiting for Ray to start")
	})
	t.Run("until startTimeout", func(t *testing.T) {
		w := newWorld(t)
		step := w.step("a", twoWorkers+"startTimeout: 1m\nsharing: {idleTimeout: 1h}")
		w.expect(step, engine.Pending, "")
		w.reportWorkers(0)
		w.clock.Step(time.Minute)
		w.expect(step, engine.Error, reason)
		assert.Equal(t, janitor.ActionDelete, w.sweep().Action)
	})
	t.Run("with a job that began early", func(t *testing.T) {
		w := newWorld(t)
		step := w.step("a", twoWorkers+"submitter: {waitForWorkers: false}")
		w.expect(step, engine.Pending, "")
		w.reportWorkers(0)
		w.expect(step, engine.Pending, reason)
		w.ray.Run(jobID(step), "")
		w.clock.Step(time.Duration(spec.DefaultStartTimeout))
		w.expect(step, engine.Running, "its workers did not start")
	})
	t.Run("on a warm cluster", func(t *testing.T) {
		w := newWorld(t)
		first := w.step("a", twoWorkers)
		w.expect(first, engine.Pending, "")
		w.reportWorkers(2)
		w.expect(first, engine.Pending, "waiting for Ray to start")
		w.ray.Run(jobID(first), "")
		w.reportWorkers(1)
		w.expect(w.step("b", twoWorkers), engine.Pending, "waiting for Ray to start")
		w.reportWorkers(0)
		w.expect(w.step("c", twoWorkers), engine.Pending, reason)
		assert.Contains(t, w.expect(first, engine.Running, "is running").Message, reason)
	})
}

func TestEmptiedTokenIsFilledAgain(t *testing.T) {
	secret := func(w *world) *corev1.Secret { return &corev1.Secret{ObjectMeta: w.meta(spec.TokenSecret)} }
	token := func(w *world) string {
		text, err := raycluster.ReadToken(w.Context(), testenv.API, &w.clusters()[0])
		require.NoError(w, err)
		return text
	}
	t.Run("for the next cluster", func(t *testing.T) {
		w := newWorld(t)
		w.expect(w.step("a", anyJob+"sharing: {scope: step}"), engine.Pending, "")
		require.NoError(t, testenv.API.Update(t.Context(), secret(w)))
		w.expect(w.step("b", anyJob+"sharing: {scope: step}"), engine.Pending, "")
		assert.NotEmpty(t, token(w))
	})
	t.Run("for a head that cannot start without it", func(t *testing.T) {
		w := newWorld(t)
		step := w.step("a", anyJob)
		w.expect(step, engine.Pending, "")
		require.NoError(t, testenv.API.Update(t.Context(), secret(w)))
		w.addClusterPod(w.cluster(), "head",
			corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Name: "main", State: corev1.ContainerState{
				Waiting: &corev1.ContainerStateWaiting{Reason: "CreateContainerConfigError",
					Message: "couldn't find key auth_token in Secret team/" + spec.TokenSecret},
			}}}})
		testenv.SetConditions(t, w.cluster(), metav1.Condition{Type: string(rayv1.HeadPodReady), Status: metav1.ConditionFalse})
		w.expect(step, engine.Pending, "CreateContainerConfigError")
		assert.NotEmpty(t, token(w))
	})
}

func TestStepsOwnVariablesWinOverOurs(t *testing.T) {
	w := newWorld(t)
	w.expect(w.step("a", anyJob+`cluster:
  env: [{name: RAY_STATE_SERVER_MAX_HTTP_REQUEST, value: "50"}]
  workers: [{name: cpu, env: [{name: RAY_RUNTIME_ENV_WORKING_DIR_CACHE_SIZE_GB, value: "10"}]}]`), engine.Pending, "KubeRay's operator")
	values := func(container corev1.Container, name string) (found []string) {
		for _, variable := range container.Env {
			if variable.Name == name {
				found = append(found, variable.Value)
			}
		}
		return found
	}
	head, worker := raycluster.HeadContainer(w.cluster()), w.cluster().Spec.WorkerGroupSpecs[0].Template.Spec.Containers[0]
	assert.Equal(t, []string{"50"}, values(head, "RAY_STATE_SERVER_MAX_HTTP_REQUEST"))
	assert.Equal(t, []string{"10"}, values(worker, "RAY_RUNTIME_ENV_WORKING_DIR_CACHE_SIZE_GB"))
	assert.Equal(t, []string{"0"}, values(head, "RAY_RUNTIME_ENV_WORKING_DIR_CACHE_SIZE_GB"))
	assert.Equal(t, []string{"600"}, values(worker, "RAY_worker_register_timeout_seconds"))
}

func TestKubeRayIsToldTheDashboardsPort(t *testing.T) {
	withPorts := func(ports string) string {
		return "{spec: {headGroupSpec: {template: {spec: {containers: [{name: ray, image: 'ray:2.54.0', ports: " + ports + "}]}}}}}"
	}
	for cluster, want := range map[string]map[string]int32{
		"{}": {"dashboard": 8265, "gcs-server": 6379, "client": 10001, "serve": 8000},
		`{head: {rayStartParams: {dashboard-port: "8266", port: "6380"}}}`: {"dashboard": 8266, "gcs-server": 6380, "client": 10001,
			"serve": 8000},
		withPorts("[{name: own, containerPort: 9000}]"):       {"dashboard": 8265, "own": 9000},
		withPorts("[{containerPort: 8265}]"):                  {"dashboard": 8265},
		withPorts("[{name: dashboard, containerPort: 8443}]"): {"dashboard": 8443},
	} {
		t.Run(cluster, func(t *testing.T) {
			w := newWorld(t)
			w.expect(w.step("a", anyJob+"cluster: "+cluster), engine.Pending, "KubeRay's operator")
			ports := map[string]int32{}
			for _, port := range raycluster.HeadContainer(w.cluster()).Ports {
				ports[port.Name] = port.ContainerPort
			}
			want["rayshare-node"] = 7297
			assert.Equal(t, want, ports)
		})
	}
}

func TestSubmitterMayNameThePullSecretThatTheChartDoes(t *testing.T) {
	w := newWorld(t)
	w.options.Image.PullSecrets = []string{"registry"}
	w.restart()
	step := w.bind(w.step("a", anyJob+"submitter: {mode: pod, podTemplate: {spec: {imagePullSecrets: [{name: registry}]}}}"))
	w.expect(step, engine.Pending, "waiting for the submitter pod")
	assert.Len(t, w.rayJobs()[0].Spec.SubmitterPodTemplate.Spec.ImagePullSecrets, 1)
}
