package executor

import (
	"fmt"
	"testing"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/submitterpod"
	"github.com/rayshare/rayshare/internal/kuberay"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/sharing"
)

const ownImage = "{entrypoint: x, cluster: {image: 'registry/team/train:abc', %s}}"

func TestOldRayGivesTheRightLogAndSaysThatItHasNoToken(t *testing.T) {
	w := newWorld(t)
	w.ray.BeOlder("2.37.0")
	step := w.running("a", fmt.Sprintf(ownImage, ""))
	w.ray.Exit(jobID(step), 0)
	w.expect(step, engine.Succeeded, "takes jobs without a token, since its Ray 2.37.0 is older than 2.52.0")
	assert.Equal(t, "epoch 1\n", w.record(step).LogTail)

	_, err := w.ray.Client().OpenFile(t.Context(), "node", "missing", ray.WholeFile)
	require.ErrorIs(t, err, ray.ErrNoFile)
}

func TestRayThatWillNotDoGetsNoJob(t *testing.T) {
	for version, tc := range map[string]struct{ fields, message, retired string }{
		"2.36.1": {"", "has Ray 2.36.1, and rayshare needs 2.37.0 or later", string(sharing.RetiredBroken)},
		"2.44.0": {"auth: token", "cluster.auth: token needs Ray 2.52.0 or later", ""},
	} {
		t.Run(version, func(t *testing.T) {
			w := newWorld(t)
			w.ray.BeOlder(version)
			step := w.step("a", fmt.Sprintf(ownImage, tc.fields))
			w.expect(step, engine.Pending, "")
			w.startClusters()
			w.expect(step, engine.Failed, tc.message)
			assert.Empty(t, w.ray.Accepted())
			assert.Equal(t, tc.retired, string(sharing.Retired(w.cluster())))

			w.expect(w.step("b", "{entrypoint: x, cluster: {image: 'rayproject/ray:2.9.0'}}"), engine.Failed,
				"cluster.rayVersion: is 2.9.0, and rayshare needs Ray 2.37.0")
		})
	}
}

func TestImageOfOnesOwnGetsTheTokenInEveryContainerOfRays(t *testing.T) {
	w := newWorld(t)
	step := w.step("a", "{entrypoint: x, submitter: {mode: pod}, sharing: {idleTimeout: 0s}, cluster: {image: 'registry/team/train:abc', "+
		"autoscaling: true, workers: [{}]}}")
	w.bind(step)
	cluster := w.cluster()
	require.Nil(t, cluster.Spec.AuthOptions, "KubeRay refuses them without rayVersion")
	for _, variables := range [][]corev1.EnvVar{
		raycluster.HeadContainer(cluster).Env, cluster.Spec.WorkerGroupSpecs[0].Template.Spec.Containers[0].Env,
		cluster.Spec.AutoscalerOptions.Env,
	} {
		assert.Contains(t, variables, corev1.EnvVar{Name: "RAY_AUTH_MODE", Value: "token"})
		assert.Contains(t, variables,
			corev1.EnvVar{Name: "RAY_AUTH_TOKEN", ValueFrom: &corev1.EnvVarSource{SecretKeyRef: raycluster.TokenSource(cluster)}})
	}
	token, err := raycluster.ReadToken(t.Context(), testenv.API, cluster)
	require.NoError(t, err)
	assert.NotEmpty(t, token)

	rayJob := &w.rayJobs()[0]
	rayJob.Status.JobDeploymentStatus, rayJob.Status.Reason = rayv1.JobDeploymentStatusFailed, rayv1.JobStatusCheckTimeoutExceeded
	require.NoError(t, testenv.API.Status().Update(t.Context(), rayJob))
	w.expect(step, engine.Pending, "waiting for the submitter")

	w.addPod("submitter", map[string]string{submitterpod.JobLabel: rayJob.Name}, corev1.PodStatus{Phase: corev1.PodRunning})
	require.NoError(t, w.ray.Client().Submit(t.Context(), ray.Submission{ID: jobID(step)}))
	w.ray.Exit(jobID(step), 0)
	assert.NotContains(t, w.expect(step, engine.Succeeded, "").Message, "token")
	assert.NotNil(t, w.rayJobs()[0].Spec.ActiveDeadlineSeconds, "KubeRay lacks the token, and would ask for ever")
	report, err := w.janitor().Sweep(t.Context(), w.run.Namespace, false)
	require.NoError(t, err)
	assert.Contains(t, fmt.Sprint(report), "is finishing its log")
}

func wholeCluster(top, group string) string {
	const pod = "template: {spec: {containers: [{name: ray, image: 'rayproject/ray:2.54.0'}]}}"
	return fmt.Sprintf("{entrypoint: x, cluster: {spec: {headGroupSpec: {%s}, workerGroupSpecs: [{groupName: a, %[1]s, %s}], %s}}}",
		pod, group, top)
}

func TestInstalledCRDDecidesWhichFieldsAClusterHas(t *testing.T) {
	w := newWorld(t)
	const properties = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties"
	crd := testenv.Objects(t, "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: rayclusters.ray.io}}")[0]
	require.NoError(t, testenv.Anything(t).Patch(t.Context(), crd, client.RawPatch(types.JSONPatchType, []byte(`[
		{"op": "add", "path": "`+properties+`/workerGroupSpecs/items/properties/replicaz", "value": {"type": "integer"}},
		{"op": "add", "path": "`+properties+`/future", "value": {"type": "object", "properties": {"on": {"type": "boolean"}}}}]`))))
	tries := 0
	require.Eventually(t, func() bool {
		tries++
		return w.executor.Advance(t.Context(),
			w.step(fmt.Sprint("new-", tries), wholeCluster("future: {'on': true}", "replicaz: 3"))).Phase == engine.Pending
	}, testenv.Patience, testenv.Tick, "the API server takes a moment to use a changed CRD")
	stored := testenv.Objects(t, "{apiVersion: ray.io/v1, kind: RayCluster}")[0]
	require.NoError(t, testenv.API.Get(t.Context(), client.ObjectKeyFromObject(w.cluster()), stored))
	on, _, _ := unstructured.NestedBool(stored.Object, "spec", "future", "on")
	groups, _, _ := unstructured.NestedSlice(stored.Object, "spec", "workerGroupSpecs")
	assert.True(t, on)
	assert.Subset(t, groups[0], map[string]int64{"replicaz": 3})

	for step, message := range map[string]string{
		wholeCluster("", "replica: 3"):                                  `cluster.spec.workerGroupSpecs[0].replica: unknown field; did you mean "replicas"?`,
		wholeCluster("future: {of: true}", ""):                          "cluster.spec.future.of: is not in the installed RayCluster CRD",
		wholeCluster("", "labelRefs: [{name: a}]"):                      "cluster.spec.workerGroupSpecs[0].labelRefs: needs KubeRay 1.8 or later",
		wholeCluster("idleTerminationOptions: {timeoutSeconds: 5}", ""): "cluster.spec.idleTerminationOptions: knows nothing of locks",
		"{entrypoint: x, cluster: {spec: {headGroupSpek: {}}}}":         `did you mean "headGroupSpec"?`,
	} {
		w.expect(w.step(step, step), engine.Failed, message)
	}
	require.Len(t, w.clusters(), 1)
	w.expect(w.step("same", wholeCluster("future: {'on': true}", "replicaz: 3")), engine.Pending, "")
	require.Len(t, w.clusters(), 1)
	w.expect(w.step("other", wholeCluster("future: {'on': true}", "replicaz: 4")), engine.Pending, "")
	require.Len(t, w.clusters(), 2)
}

func TestMetadataIsOnTheClusterAndInItsKey(t *testing.T) {
	w := newWorld(t)
	inQueue := func(name, queue string) engine.Step {
		return w.step(name, "{entrypoint: x, cluster: {metadata: {labels: {volcano.sh/queue-name: "+queue+"}, annotations: {owner: research}}}}")
	}
	w.expect(inQueue("a", "gpus"), engine.Pending, "")
	w.expect(inQueue("b", "gpus"), engine.Pending, "")
	assert.Equal(t, "gpus research", w.cluster().Labels["volcano.sh/queue-name"]+" "+w.cluster().Annotations["owner"])
	w.expect(inQueue("c", "cpus"), engine.Pending, "")
	assert.Len(t, w.clusters(), 2)

	for cluster, message := range map[string]string{
		"metadata: {labels: {kueue.x-k8s.io/queue-name: a}}": "is set by rayshare; use queue.name",
		"metadata: {annotations: {lock.rayshare.dev/x: a}}":  "is set by rayshare",
		"metadata: {labels: {a: b c}}":                       "is not a valid label",
		"metadata: {labels: {a: b}}, existing: standing":     "cluster.metadata: does not apply to cluster.existing",
	} {
		w.expect(w.step(cluster, "{entrypoint: x, cluster: {"+cluster+"}}"), engine.Failed, message)
	}
}

func TestNewHeadOfAFaultTolerantClusterIsMadeToLookAtItsJobs(t *testing.T) {
	w := newWorld(t)
	const tolerant = "{entrypoint: x, cluster: {metadata: {annotations: {ray.io/ft-enabled: 'true'}}}}"
	lost, surviving := w.step("lost", tolerant), w.step("surviving", tolerant)
	w.expect(lost, engine.Pending, "")
	addHead := func(name string) *corev1.Pod {
		return w.addPod(name, map[string]string{kuberay.NameLabel: w.cluster().Name, kuberay.NodeTypeLabel: "head"},
			corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Name: "main", Ready: true, ContainerID: "containerd://" + name}}})
	}
	first := addHead("first")
	for _, step := range []engine.Step{lost, surviving} {
		w.ray.Run(jobID(w.bind(step)), "")
		w.expect(step, engine.Running, "")
	}
	require.NoError(t, testenv.API.Delete(t.Context(), first))
	w.expect(lost, engine.Running, "")
	require.Len(t, w.ray.Accepted(), 2)

	addHead("second")
	w.expect(lost, engine.Running, "")
	w.expect(surviving, engine.Running, "")
	require.Len(t, w.ray.Accepted(), 3, "one job wakes the head for all steps")
	w.ray.Update(jobID(lost), func(job *ray.Job) { job.Status, job.Message = ray.Failed, "Job supervisor actor died" })
	w.expect(lost, engine.Error, "has a new head, and Ray says: Job supervisor actor died")
	w.ray.Exit(jobID(surviving), 3)
	w.expect(surviving, engine.Failed, "exit code 3")
}
