//go:build e2e

package e2e

import (
	"fmt"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/sharing"
)

func TestCancellingAWorkflowStopsOnlyItsJob(t *testing.T) {
	s := parallel(t)
	bystander := s.submit(commonPool, oneStep("entrypoint: "+untilOpened))
	cancellations := []struct {
		mode    string
		command []string
	}{
		{"pod", []string{"argo", "stop"}},
		{"inline", []string{"argo", "terminate"}},
		{"pod", []string{"argo", "delete"}},
		{"inline", []string{"kubectl", "delete", "--cascade=foreground", "--wait=false", "workflow"}},
	}
	var runs []*wfv1.Workflow
	for _, cancellation := range cancellations {
		runs = append(runs, s.submit(commonPool, oneStep("entrypoint: sleep 600", "submitter: {mode: "+cancellation.mode+"}")))
	}
	other := s.awaitRunning(bystander)
	for i, cancellation := range cancellations {
		running := s.awaitRunning(runs[i])
		require.Equal(t, other.Cluster, running.Cluster)
		t.Log(cancellation.command)
		cancelled := time.Now()
		s.run(cancellation.command[0], append(cancellation.command[1:], runs[i].Name)...)
		s.awaitStopped(running, cancelled)
	}
	assert.Contains(t, s.awaitEnd(runs[0], wfv1.WorkflowFailed)[0].Message, "Stopped with strategy 'Stop'")
	assert.Contains(t, s.awaitEnd(runs[1], wfv1.WorkflowFailed)[0].Message, "Stopped with strategy 'Terminate'")
	s.awaitGone(runs[2])
	s.awaitGone(runs[3])

	assert.Equal(t, ray.Running, s.job(other).Status)
	s.open(other.Cluster)
	s.awaitEnd(bystander, wfv1.WorkflowSucceeded)
}

func TestCancellingWhileTheClusterStarts(t *testing.T) {
	s := parallel(t)
	wf := s.submit("", oneStep("entrypoint: sleep 600"))
	var cluster rayv1.RayCluster
	s.eventually("the cluster has pods", func(c *assert.CollectT) {
		clusters := s.clusters(ownedBy(wf)...)
		require.Len(c, clusters, 1)
		cluster = clusters[0]
		assert.NotEmpty(c, cluster.Status.Head.PodIP)
	})
	require.False(t, sharing.Provisioned(&cluster))
	cancelled := time.Now()
	s.run("argo", "terminate", wf.Name)
	s.awaitGone(&cluster)
	t.Logf("the cluster was gone after %s", time.Since(cancelled).Round(time.Second))

	s.awaitEnd(wf, wfv1.WorkflowFailed)
	var rayJobs rayv1.RayJobList
	require.NoError(t, api.List(t.Context(), &rayJobs, ownedBy(wf)...))
	assert.Empty(t, rayJobs.Items)
	assert.Zero(t, s.records(wf)[0].HandedOver, "no submitter was ever allowed to act")
}

const withExitHandler = `
  onExit: exit
  templates:
  - name: main
    plugin: {rayshare: {entrypoint: sleep 600}}
  - name: exit
    steps: [[{name: tidy, template: tidy}]]
  - name: tidy
    plugin: {rayshare: {entrypoint: echo tidied}}
`

func TestStopRunsTheExitHandlerOnRay(t *testing.T) {
	s := parallel(t)
	wf := s.submit(commonPool, "spec:"+withExitHandler)
	running := s.awaitRunning(wf)
	s.awaitMessage(wf, "is running on cluster")
	cancelled := time.Now()
	s.run("argo", "stop", wf.Name)
	s.awaitStopped(running, cancelled)

	nodes := s.awaitEnd(wf, wfv1.WorkflowFailed)
	require.Len(t, nodes, 2)
	assert.Equal(t, wfv1.NodeFailed, nodes[0].Phase)
	assert.Equal(t, wfv1.NodeSucceeded, nodes[1].Phase, nodes[1].Message)
}

func TestDeadlinesStopTheJob(t *testing.T) {
	s := parallel(t)
	// The limits count from the start, so the cluster has to be up before them.
	s.awaitEnd(s.submit(commonPool, oneStep(`entrypoint: "true"`, "submitter: {mode: inline}")), wfv1.WorkflowSucceeded)
	var byWorkflow, byTemplate *wfv1.Workflow
	limit := s.untilJobsBeatTheLimit(35*time.Second, func(limit time.Duration) bool {
		byWorkflow = s.submit(commonPool, fmt.Sprint("spec:\n  activeDeadlineSeconds: ", limit.Seconds()+5, withExitHandler))
		byTemplate = s.submit(commonPool, fmt.Sprintf(`
spec:
  templates:
  - name: main
    dag:
      failFast: false
      tasks: [{name: a, template: a}, {name: b, template: b}, {name: c, template: c}]
  - {name: a, timeout: %[1]ds, plugin: {rayshare: {entrypoint: sleep 600, submitter: {mode: inline}}}}
  - {name: b, activeDeadlineSeconds: %[1]d, plugin: {rayshare: {entrypoint: sleep 600, submitter: {mode: inline}}}}
  - {name: c, plugin: {rayshare: {entrypoint: echo started; sleep 600, jobTimeout: 3s}}}
`, int(limit.Seconds())))
		s.awaitEnd(byTemplate, wfv1.WorkflowFailed)
		s.awaitEnd(byWorkflow, wfv1.WorkflowFailed)
		return s.jobsBegun(byTemplate) == 3 && s.jobsBegun(byWorkflow) == 2
	})
	nodes := s.awaitEnd(byTemplate, wfv1.WorkflowFailed)
	require.Len(t, nodes, 3)
	assert.Contains(t, nodes[0].Message, "timeout")
	assert.Contains(t, nodes[1].Message, "exceeded its timeout of "+limit.String())
	assert.Contains(t, nodes[2].Message, "ran longer than jobTimeout (3s)")
	assert.Contains(t, nodes[2].Message, "\nstarted")
	jobs := s.jobs(s.clustersUsed(byTemplate)[0], byTemplate)
	require.Len(t, jobs, 3)
	for _, job := range jobs {
		assert.Equal(t, ray.Stopped, job.Status)
	}

	nodes = s.awaitEnd(byWorkflow, wfv1.WorkflowFailed)
	require.Len(t, nodes, 2)
	assert.Contains(t, nodes[0].Message, "activeDeadlineSeconds")
	assert.Equal(t, wfv1.NodeSucceeded, nodes[1].Phase, "the exit handler outlives the deadline: %s", nodes[1].Message)
}
