//go:build e2e

package e2e

import (
	"strings"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	kueuev1 "sigs.k8s.io/kueue/apis/kueue/v1beta2"
)

// oneHead is the CPU quota for one headOnly cluster.
const oneHead = "50m"

// createQueue creates the example's queue under the name $POOL, with the priority class $POOL-high.
func (s *scenario) createQueue(localName, cpu, preemption string) {
	s.Helper()
	manifest := strings.NewReplacer("research", "$POOL", "name: high", "name: $POOL-high", "nominalQuota: 8", "nominalQuota: "+cpu,
		"LowerPriority", preemption).
		Replace(s.example("platform/kueue.yaml"))
	documents := strings.Split(manifest, "---\n")
	documents[2] = strings.Replace(documents[2], "name: $POOL", "name: "+localName, 1)
	local := &kueuev1.LocalQueue{}
	for i, object := range []client.Object{&kueuev1.ResourceFlavor{}, &kueuev1.ClusterQueue{}, local, &kueuev1.WorkloadPriorityClass{}} {
		s.create(documents[i], object)
	}
	s.run("kubectl", "wait", "--for=condition=Active", "--timeout="+patience.String(), "localqueue/"+local.Name)
}

func TestSoakQuotaGoesByPriorityAndAnIdleClusterYields(t *testing.T) {
	s := parallel(t)
	s.createQueue("$POOL", oneHead, "Never")
	holder := argoInline(s, s.pool, "entrypoint: "+untilOpened, headOnly, "queue: {name: $POOL}", "sharing: {idleTimeout: 1h}")
	held := s.awaitRunning(holder)

	const startTimeout = 2 * time.Minute
	low := argoPod(s, "", `entrypoint: "true"`, headOnly, "queue: {name: $POOL}", "startTimeout: "+startTimeout.String())
	s.awaitSaid(low, "insufficient unused quota for cpu in flavor "+s.pool)
	queued := time.Now()
	high := tektonAction(s, "", `entrypoint: "true"`, headOnly, "queue: {name: $POOL, workloadPriorityClass: $POOL-high}")
	s.awaitSaid(high, "insufficient unused quota for cpu")

	impatient := tektonAction(s, "", `entrypoint: "true"`, headOnly, "queue: {name: $POOL}", "queueTimeout: 2s")
	assert.Contains(t, s.fails(impatient), "queueTimeout (2s)")
	s.eventually("the wait has outlasted startTimeout", func(c *assert.CollectT) { assert.Greater(c, time.Since(queued), startTimeout) })
	assert.Contains(t, s.said(low), "Pending waiting for Kueue")

	s.open(held.Cluster)
	idle := s.succeeds(holder).Verdict.At
	first, second := s.succeeds(high), s.succeeds(low)
	assert.True(t, first.HandedOver.Before(second.HandedOver), "the high priority came second, and goes first")
	t.Logf("the next step's job was submitted %s after the cluster became idle", first.HandedOver.Sub(idle).Round(time.Second))
}

func TestPreemptionLosesTheRunningJobAndNotTheWaitingStep(t *testing.T) {
	s := parallel(t)
	s.createQueue("$POOL", oneHead, "LowerPriority")
	low := []string{headOnly, "queue: {name: $POOL}", "sharing: {maxJobs: 1, idleTimeout: 0s}"}
	running := argoPod(s, s.pool, append(low, "entrypoint: sleep 600")...)
	s.awaitRunning(running)
	waiting := tektonAction(s, s.pool, append(low, `entrypoint: "true"`)...)
	s.awaitSaid(waiting, "a job slot")

	high := argoInline(s, "", `entrypoint: "true"`, headOnly, "queue: {name: $POOL, workloadPriorityClass: $POOL-high}")
	assert.Contains(t, s.awaitEnd(running.(*wfv1.Workflow), wfv1.WorkflowError)[0].Message, "preempted")
	s.succeeds(high)
	s.succeeds(waiting)
	assert.Contains(t, s.said(waiting), "waiting for Kueue")
}

func TestQueuedStepIsCheckedBeforeAnythingIsCreated(t *testing.T) {
	s := parallel(t)
	s.createQueue("$POOL", oneHead, "Never")
	for _, start := range []frontEnd{argoPod, tektonAction} {
		misspelled := start(s, s.pool, "entrypoint: echo", "queue: {name: reserch, workloadPriorityClass: hihg}")
		scaling := start(s, s.pool, "entrypoint: echo", "queue: {name: $POOL}", "cluster: {autoscaling: true}")
		said := s.fails(misspelled)
		assert.Regexp(t, "queue.name: there is no LocalQueue reserch .*"+s.pool, said)
		assert.Regexp(t, "queue.workloadPriorityClass: there is no WorkloadPriorityClass hihg.*"+s.pool+"-high", said)
		assert.Regexp(t, "cluster.autoscaling: .*ElasticJobsViaWorkloadSlices", s.fails(scaling))
		assert.Empty(t, append(s.records(misspelled), s.records(scaling)...))
	}
}

// growsAWorker is a step whose cluster has no CPU until the autoscaler adds a worker.
var growsAWorker = []string{
	`entrypoint: python -c 'import ray, socket; print("ran on", ray.get(ray.remote(lambda:socket.gethostname()).remote()))'`,
	"cluster: {autoscaling: true, workers: [{name: cpu, replicas: 0, maxReplicas: 1}]}",
}

// This changes Kueue's settings, and every cluster of the namespace would join the queue, so it runs alone.
func TestSoakDefaultQueueChargesOnceAndLetsAClusterScale(t *testing.T) {
	s := alone(t)
	setGate := func(patch string) {
		for _, args := range [][]string{
			{"patch", "deployment/kueue-controller-manager", "--type=json", "--patch", patch},
			{"rollout", "status", "deployment/kueue-controller-manager", "--timeout=" + patience.String()},
		} {
			s.run("kubectl", append(args, "--namespace=kueue-system")...)
		}
		s.eventually("only the new Kueue is left, and answers", func(c *assert.CollectT) {
			pods, err := s.command("kubectl", "get", "pods", "--namespace=kueue-system", "--output=name").Output()
			assert.NoError(c, err)
			assert.Len(c, strings.Fields(string(pods)), 1)
			assert.NoError(c, api.Create(s.Context(), &kueuev1.ResourceFlavor{ObjectMeta: metav1.ObjectMeta{Name: "probe"}}, client.DryRunAll))
		})
	}
	const firstArgument = `"path": "/spec/template/spec/containers/0/args/0"`
	setGate(`[{"op": "add", ` + firstArgument + `, "value": "--feature-gates=ElasticJobsViaWorkloadSlices=true"}]`)
	t.Cleanup(func() { setGate(`[{"op": "remove", ` + firstArgument + `}]`) })
	s.createQueue("default", "2", "Never")

	wf := argoPod(s, "", growsAWorker...)
	running := s.awaitRunning(wf)
	var workloads kueuev1.WorkloadList
	require.NoError(t, api.List(t.Context(), &workloads, client.InNamespace(s.namespace)))
	charged := map[types.UID]bool{}
	for _, workload := range workloads.Items {
		charged[workload.OwnerReferences[0].UID] = true
	}
	// Kueue puts any plain pod into the default queue, and so Argo's agent too.
	delete(charged, s.agentPod(wf.(*wfv1.Workflow)).UID)
	assert.Equal(t, map[types.UID]bool{running.Cluster.UID: true}, charged, "the cluster is charged, and not the submitter: %v",
		workloads.Items)
	assert.Regexp(t, "ran on .*-cpu-worker-", s.succeeds(wf).Log)
	s.awaitGone(clusterStub(running.Cluster))
}
