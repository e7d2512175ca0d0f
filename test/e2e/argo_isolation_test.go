//go:build e2e

package e2e

import (
	"bufio"
	"net/http"
	"regexp"
	"strings"
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/server"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/ray"
)

// offerGPU gives a node a made-up extended resource until the test ends.
func (s *scenario) offerGPU() {
	var nodes corev1.NodeList
	require.NoError(s, api.List(s.Context(), &nodes))
	set := func(amount string) {
		patch := `{"example.com/gpu": ` + amount + `}`
		assert.NoError(s, api.Status().Patch(s.Context(), &nodes.Items[0],
			client.RawPatch(types.MergePatchType, []byte(`{"status": {"capacity": `+patch+`, "allocatable": `+patch+`}}`))))
	}
	set(`"1"`)
	s.Cleanup(func() { set("null") })
}

func TestSubmitterTakesNothingFromTheHead(t *testing.T) {
	s := parallel(t)
	s.offerGPU()
	wf := s.submit("", oneStep("entrypoint: test -d /datasets", `submitter:
  resources: {requests: {cpu: 20m}}
  podTemplate: {metadata: {labels: {cost-centre: ml}}}
cluster:
  spec:
    headGroupSpec:
      rayStartParams: {num-cpus: "1", num-gpus: "0", object-store-memory: "100000000"}
      template:
        spec:
          tolerations: [{key: example.com/gpu, operator: Exists}]
          volumes: [{name: datasets, emptyDir: {}}]
          containers:
          - name: ray
            image: $IMAGE
            volumeMounts: [{name: datasets, mountPath: /datasets}]
            resources:
              requests: {cpu: 50m, memory: 512Mi}
              limits: {memory: 16Gi, example.com/gpu: 1}`))
	s.awaitEnd(wf, wfv1.WorkflowSucceeded)

	var pods corev1.PodList
	require.NoError(t, api.List(t.Context(), &pods, ownedBy(wf)...))
	require.Len(t, pods.Items, 1)
	submitter := pods.Items[0]
	resources := submitter.Spec.Containers[0].Resources
	assert.Equal(t, []string{"20m", "64Mi", "128Mi"},
		[]string{resources.Requests.Cpu().String(), resources.Requests.Memory().String(), resources.Limits.Memory().String()})
	assert.Len(t, resources.Requests, 2)
	assert.Len(t, resources.Limits, 1)
	require.Len(t, submitter.Spec.Volumes, 1)
	assert.NotNil(t, submitter.Spec.Volumes[0].ConfigMap)
	for _, toleration := range submitter.Spec.Tolerations {
		assert.True(t, strings.HasPrefix(toleration.Key, "node.kubernetes.io/"), toleration.Key)
	}
	assert.Equal(t, "ml", submitter.Labels["cost-centre"])
}

func (s *scenario) agentPod(wf *wfv1.Workflow) *corev1.Pod {
	s.Helper()
	var pods corev1.PodList
	require.NoError(s, api.List(s.Context(), &pods, client.InNamespace(s.namespace),
		client.MatchingLabels{"workflows.argoproj.io/workflow": wf.Name, "workflows.argoproj.io/component": "agent"}))
	require.Len(s, pods.Items, 1)
	return &pods.Items[0]
}

// forwardPort returns a local address that leads to a port on a pod's loopback interface.
func (s *scenario) forwardPort(pod, port string) string {
	// kubectl refuses a pod whose status lags behind its containers, and a warm job can be running by then.
	s.eventually("the pod to be listed as running", func(c *assert.CollectT) {
		var found corev1.Pod
		require.NoError(c, api.Get(s.Context(), client.ObjectKey{Namespace: s.namespace, Name: pod}, &found))
		assert.Equal(c, corev1.PodRunning, found.Status.Phase)
	})
	forward := s.command("kubectl", "port-forward", "--address", "127.0.0.1", pod, ":"+port)
	forward.Stderr = s.Output()
	output, err := forward.StdoutPipe()
	require.NoError(s, err)
	require.NoError(s, forward.Start())
	s.Cleanup(func() {
		assert.NoError(s, forward.Process.Kill())
		assert.Error(s, forward.Wait())
	})
	line, err := bufio.NewReader(output).ReadString('\n')
	require.NoError(s, err)
	return regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(line)
}

func TestRequestsWithoutTheirTokenAreRefused(t *testing.T) {
	s := parallel(t)
	wf := s.submit(commonPool, oneStep("entrypoint: "+untilOpened, "submitter: {mode: inline}"))
	running := s.awaitRunning(wf)
	plugin := "http://" + s.forwardPort(s.agentPod(wf).Name, "4368") + server.ExecutePath

	head, err := s.ray(running.Cluster).Version(t.Context())
	require.NoError(t, err)
	hasTokens := spec.RayAtLeast(head.Ray, spec.FirstTokenVersion)

	for _, token := range []string{"", "wrong"} {
		dashboard := s.ray(running.Cluster)
		dashboard.Token = token
		_, err := dashboard.Job(t.Context(), running.Job)
		assert.Equal(t, hasTokens, ray.IsUnauthorized(err), "Ray, with token %q: %v", token, err)

		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, plugin, strings.NewReader(`{"template": {}}`))
		require.NoError(t, err)
		if token != "" {
			request.Header.Set("Authorization", "Bearer "+token)
		}
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		assert.Equal(t, http.StatusUnauthorized, response.StatusCode, "the plugin, with token %q", token)
	}
	s.open(running.Cluster)
	s.awaitEnd(wf, wfv1.WorkflowSucceeded)
}

func TestNewAgentPodCarriesOnWithTheSameJob(t *testing.T) {
	s := parallel(t)
	wf := s.submit(commonPool, oneStep("entrypoint: "+untilOpened, "submitter: {mode: inline}"))
	running := s.awaitRunning(wf)
	agent := s.agentPod(wf)
	require.NoError(t, api.Delete(t.Context(), agent, client.GracePeriodSeconds(0)))
	s.awaitGone(agent)
	s.open(running.Cluster)
	assert.Contains(t, s.awaitEnd(wf, wfv1.WorkflowSucceeded)[0].Message, running.Job)
	assert.Len(t, s.jobs(running.Cluster, wf), 1)
}
