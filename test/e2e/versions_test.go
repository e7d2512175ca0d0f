//go:build e2e

package e2e

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/internal/ray"
)

// The lab has these images in every stack. newestRay is the one with tokens, and oldRay comes with "lab extras".
const (
	newestRay = "lab.local/ray:2.54.0"
	ownImage  = "lab.local/team/train:abc"
	oldRay    = "lab.local/team/train:old"
)

const onAWorker = `entrypoint: python -c 'import os, ray; open(os.environ["RAYSHARE_OUTPUTS"], "w").write("{\"answer\":%d}" % ray.get(ray.remote(lambda:42).remote())); print("1 done")'`

func TestSoakOldestRayGivesVerdictOutputsAndLog(t *testing.T) {
	s := parallel(t)
	s.releasePool()
	cluster := "cluster: {image: " + oldRay + "}"
	for _, start := range []frontEnd{argoPod, tektonAction} {
		run := start(s, s.pool, onAWorker, cluster)
		r := s.succeeds(run)
		assert.JSONEq(t, `{"answer": 42}`, r.Outputs)
		assert.Regexp(t, `(?m)^1 done\n\z`, r.Log)
		assert.Contains(t, s.said(run), "without a token, since its Ray 2.37.0")
		said := s.fails(start(s, s.pool, "entrypoint: echo broken; exit 3", cluster))
		assert.Contains(t, said, "exit code 3")
		assert.Regexp(t, `(?m)^broken$`, said)
	}
	assert.Contains(t, s.fails(argoInline(s, s.pool, "entrypoint: echo", "cluster: {image: "+oldRay+", auth: token}")),
		"token needs Ray 2.52.0")
}

// With an old KubeRay, a known version takes the same way as an unknown one.
func TestClusterHasATokenWhateverItsImageAndKubeRay(t *testing.T) {
	s := parallel(t)
	s.needLab()
	image := ownImage
	if s.defaultImage() != newestRay {
		image = newestRay
	}
	run := argoPod(s, s.pool, onAWorker, "cluster: {image: "+image+"}", "sharing: {idleTimeout: 1h}")
	s.releasePool()
	r := s.succeeds(run)
	assert.JSONEq(t, `{"answer": 42}`, r.Outputs)
	assert.NotContains(t, s.said(run), "token")
	stranger := s.ray(r.Cluster)
	stranger.Token = ""
	_, err := stranger.Job(t.Context(), r.Job)
	assert.True(t, ray.IsUnauthorized(err), "%v", err)
	assert.Contains(t, s.run("kubectl", "logs", "job/"+r.Job), "1 done")
}

func TestSoakConvertedRayJobKeepsItsSchedulersQueueAndItsNewerFields(t *testing.T) {
	s := parallel(t)
	convert := exec.CommandContext(t.Context(), "rayshare", "convert", "-")
	convert.Stdin = strings.NewReader(strings.NewReplacer(
		"name: greeting", "labels: {volcano.sh/queue-name: research}",
		"    headGroupSpec:", "    workerGroupSpecs: [{groupName: none, replicas: 0, scaleStrategy: {scaleGate: []}, template: {spec: "+
			"{containers: [{name: ray, image: "+newestRay+"}]}}}]\n    headGroupSpec:",
	).Replace(s.example("convert/rayjob.yaml")))
	step, _ := s.finish(convert, 0)
	run := argoPod(s, s.pool, step)
	s.releasePool()
	cluster := s.awaitRunning(run).Cluster
	assert.Equal(t, "research []", s.run("kubectl", "get", "raycluster", cluster.Name,
		`--output=jsonpath={.metadata.labels.volcano\.sh/queue-name} {.spec.workerGroupSpecs[0].scaleStrategy.scaleGate}`))
	s.succeeds(run)
}

func TestSoakFaultTolerantClusterLosesItsHeadIdleAndBusy(t *testing.T) {
	s := parallel(t)
	l := s.ledger()
	s.background("redis-server", "--bind", nodeAddress, "--port", "6399", "--protected-mode", "no", "--save", "")
	s.releasePool()
	tolerant := []string{"sharing: {idleTimeout: 1h}", fmt.Sprintf(`cluster:
  spec:
    gcsFaultToleranceOptions: {redisAddress: "%s:6399"}
    headGroupSpec:
      rayStartParams: {num-cpus: "2", object-store-memory: "100000000"}
      template: {spec: {containers: [{name: ray, image: "$IMAGE", resources: {requests: {cpu: 50m}, limits: {memory: 4Gi}}}]}}`, nodeAddress)}
	step := func(entrypoint string) []string { return append([]string{entrypoint}, tolerant...) }
	cluster := s.succeeds(argoInline(s, s.pool, step(onAWorker)...)).Cluster
	session, err := s.ray(cluster).Session(t.Context())
	require.NoError(t, err)

	require.True(t, s.destroy(headOf(cluster)))
	assert.Equal(t, cluster, s.succeeds(argoInline(s, s.pool, step(onAWorker)...)).Cluster)
	kept, err := s.ray(cluster).Session(t.Context())
	require.NoError(t, err)
	require.Equal(t, session, kept, "the cluster is not fault-tolerant")

	run := argoInline(s, s.pool, step(l.job("never"))...)
	l.awaitRan(s.awaitRunning(run))
	require.True(t, s.destroy(headOf(cluster)))
	assert.Contains(t, s.awaitEnd(run.(*wfv1.Workflow), wfv1.WorkflowError)[0].Message, "has a new head")
	var after rayv1.RayCluster
	require.NoError(t, api.Get(t.Context(), s.key(cluster.Name), &after))
	t.Log("the verdict came", s.records(run)[0].Verdict.At.Sub(s.pods(headOf(cluster))[0].CreationTimestamp.Time).Round(time.Second),
		"after the new head's pod was created")
	assert.Equal(t, cluster.UID, after.UID)
	// KubeRay holds the cluster until it has cleaned Redis.
	s.run("rayshare", "release", "--force", cluster.Name)
	s.awaitGone(clusterStub(cluster))
}
