//go:build e2e

package e2e

import (
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/sharing"
)

func TestTenIdenticalStepsStartOneCluster(t *testing.T) {
	s := parallel(t)
	wf := s.submit(s.pool, `
spec:
  templates:
  - name: main
    steps:
    - - {name: same, template: job, withItems: [a, a, a, a, a, a, a, a, a, a]}
  - name: job
    plugin:
      rayshare:
        entrypoint: "true"
        sharing: {idleTimeout: 45s}
        `+headOnly)
	assert.Len(t, s.awaitEnd(wf, wfv1.WorkflowSucceeded), 10)

	used := s.clustersUsed(wf)
	require.Len(t, used, 1)
	clusters := s.clusters(client.MatchingLabels{sharing.PoolLabel: s.pool})
	require.Len(t, clusters, 1)
	jobs := s.jobs(used[0], wf)
	assert.Len(t, jobs, 10)
	for _, job := range jobs {
		assert.Equal(t, ray.Succeeded, job.Status)
	}
	locks, _ := sharing.Locks(&clusters[0])
	assert.Len(t, locks, 1, "released locks are pruned")
}

func TestSoakStepOutlivesItsLockThreeTimes(t *testing.T) {
	s := parallel(t)
	// The lab's locks live for 30 seconds, and its sweep runs every 10.
	wf := s.submit(s.pool, oneStep("entrypoint: sleep 91", "sharing: {idleTimeout: 0s}", headOnly))
	running := s.awaitRunning(wf)
	assert.Regexp(t, running.Cluster.Name+` +keep +in use`, s.run("rayshare", "sweep", "--dry-run"))

	s.awaitEnd(wf, wfv1.WorkflowSucceeded)
	assert.Equal(t, []sharing.ClusterRef{running.Cluster}, s.clustersUsed(wf))
}

func TestHandMadeClusterIsLeftAlone(t *testing.T) {
	s := parallel(t)
	// It has no lock and is not running, and was even copied from one of ours.
	var cluster rayv1.RayCluster
	s.create(`
metadata:
  name: standing-$POOL
  labels: {app.kubernetes.io/managed-by: rayshare, rayshare.dev/key: 0123456789abcdef}
  annotations: {rayshare.dev/key-hash: 0123456789abcdef0123}
spec:
  suspend: true
  headGroupSpec:
    rayStartParams: {}
    template: {spec: {containers: [{name: ray, image: "$IMAGE"}]}}
`, &cluster)
	s.awaitEnd(s.submit(commonPool, oneStep(`entrypoint: "true"`)), wfv1.WorkflowSucceeded)
	assert.Regexp(t, cluster.Name+` +keep +rayshare did not create it`, s.run("rayshare", "sweep"))

	var after rayv1.RayCluster
	require.NoError(t, api.Get(t.Context(), s.key(cluster.Name), &after))
	assert.Nil(t, after.DeletionTimestamp)
	assert.Equal(t, cluster.Annotations, after.Annotations)
}

func TestSoakAnotherImageGetsAnotherCluster(t *testing.T) {
	s := parallel(t)
	images := []string{s.defaultImage(), s.defaultImage() + "-next"}
	var runs []*wfv1.Workflow
	for _, image := range images {
		runs = append(runs, s.submit(s.pool, oneStep("entrypoint: hostname; "+untilOpened, "sharing: {idleTimeout: 0s}",
			"cluster: {workers: [], image: '"+image+"'}")))
	}
	var heads []corev1.Pod
	for i, wf := range runs {
		cluster := s.awaitRunning(wf).Cluster
		var pods corev1.PodList
		require.NoError(t, api.List(t.Context(), &pods, client.InNamespace(s.namespace), client.MatchingLabels{"ray.io/cluster": cluster.Name}))
		require.Len(t, pods.Items, 1)
		assert.Equal(t, images[i], pods.Items[0].Spec.Containers[0].Image)
		heads = append(heads, pods.Items[0])
	}
	require.Len(t, s.clustersUsed(runs[0], runs[1]), 2)
	for i, wf := range runs {
		s.open(s.clustersUsed(wf)[0])
		s.awaitEnd(wf, wfv1.WorkflowSucceeded)
		assert.Contains(t, s.records(wf)[0].Log, heads[i].Name, "the job ran on the pod with its image")
	}
}

func TestLabelKeysAndRunScope(t *testing.T) {
	s := parallel(t)
	const labelled = "metadata: {labels: {team: $POOL}}\n"
	byTeam := oneStep("entrypoint: "+untilOpened, "sharing: {labelKeys: [team], idleTimeout: 0s}", headOnly)
	first, second := s.submit("", labelled+byTeam), s.submit("other", labelled+byTeam)
	private := s.submit("", labelled+oneStep(`entrypoint: "true"`, "sharing: {labelKeys: [team], scope: run, idleTimeout: 1h}", headOnly))
	unlabelled := s.submit("", byTeam)

	cluster := s.awaitRunning(first).Cluster
	assert.Equal(t, cluster, s.awaitRunning(second).Cluster)
	s.awaitEnd(private, wfv1.WorkflowSucceeded)
	assert.NotContains(t, s.clustersUsed(private), cluster)
	assert.Contains(t, s.awaitEnd(unlabelled, wfv1.WorkflowFailed)[0].Message, `sharing.labelKeys: the run has no label "team"`)

	s.open(cluster)
	s.awaitEnd(first, wfv1.WorkflowSucceeded)
	s.awaitEnd(second, wfv1.WorkflowSucceeded)
}
