//go:build e2e

package e2e

import (
	"strings"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pipelinev1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/sharing"
)

func TestSoakPipelineSharesOneClusterWithARunningWorkflow(t *testing.T) {
	s := parallel(t)
	wf := s.submit(commonPool, oneStep("entrypoint: "+untilOpened, "submitter: {mode: inline}"))
	argoJob := s.awaitRunning(wf)
	// The example has two tasks in sequence and a matrix of two.
	pipeline := s.pipelineRun(commonPool, s.example("tekton/shared-pipeline.yaml"))
	s.awaitReason(pipeline, "Succeeded")

	assert.Equal(t, []sharing.ClusterRef{argoJob.Cluster}, s.clustersUsed(pipeline))
	assert.Len(t, s.jobs(argoJob.Cluster, pipeline), 4)
	assert.Contains(t, s.stepLogs(pipeline), "add up to 385\n")
	assert.Contains(t, s.stepLogs(pipeline), "add up to 3025\n")
	item := s.run("rayshare", "logs", pipeline.Name, "powers(1)")
	assert.Contains(t, item, "add up to 3025\n")
	assert.NotContains(t, item, "add up to 385\n")
	assert.Equal(t, ray.Running, s.job(argoJob).Status)
	s.open(argoJob.Cluster)
	s.awaitEnd(wf, wfv1.WorkflowSucceeded)
}

func TestRunScopeSpansAllTasksAndStepsOfAPipeline(t *testing.T) {
	s := parallel(t)
	pipeline := s.pipelineRun(s.pool, `
spec:
  params: [{name: step, value: '{entrypoint: "true", sharing: {scope: run, idleTimeout: 1h}, `+headOnly+`}'}]
  pipelineSpec:
    params: [{name: step}]
    tasks:
    - name: twice
      params: [{name: step, value: $(params.step)}]
      taskSpec:
        params: [{name: step}]
        steps:
        - {ref: {name: rayshare}, params: [{name: step, value: $(params.step)}]}
        - {ref: {name: rayshare}, params: [{name: step, value: $(params.step)}]}
    - name: later
      runAfter: [twice]
      taskRef: {name: rayshare}
      params: [{name: step, value: $(params.step)}]
`)
	s.awaitReason(pipeline, "Succeeded")
	assert.Len(t, s.records(pipeline), 3)
	assert.Len(t, s.clustersUsed(pipeline), 1)
}

func TestSidecarExample(t *testing.T) {
	s := parallel(t)
	run := s.taskRun(commonPool, s.example("tekton/sidecar.yaml"))
	s.awaitReason(run, "Succeeded")
	records := s.records(run)
	require.Len(t, records, 1, "repeated calls are one step")
	assert.Regexp(t, `(?m)^hello from Ray$`, s.run("kubectl", "logs", "job/"+records[0].Job), "the sidecar honours submitter")
	s.eventually("Tekton has stopped the sidecar", func(c *assert.CollectT) {
		var pod corev1.Pod
		assert.NoError(c, api.Get(t.Context(), s.key(run.Status.PodName), &pod))
		assert.Equal(c, corev1.PodSucceeded, pod.Status.Phase)
	})
}

func TestStepLogIsTheDriversLiveAndEachLineOnce(t *testing.T) {
	s := parallel(t)
	run := s.taskRun(commonPool, oneTask(`entrypoint: printf 'line-%s\n' 1; `+untilOpened+`; printf 'line-%s\n' 2; exit 3`))
	running := s.awaitRunning(run)
	s.eventually("the first line shows while the job runs", func(c *assert.CollectT) { assert.Contains(c, s.stepLogs(run), "line-1\n") })
	s.open(running.Cluster)
	s.awaitReason(run, "Failed")

	logs := s.stepLogs(run)
	assert.Equal(t, []int{1, 1}, []int{strings.Count(logs, "line-1\n"), strings.Count(logs, "line-2\n")}, logs)
	assert.EqualValues(t, 3, run.Status.Steps[0].Terminated.ExitCode)
}

func TestEveryEndOfATektonRunStopsItsJob(t *testing.T) {
	const sleep = "entrypoint: sleep 600"
	task := func(s *scenario) client.Object { return s.taskRun(commonPool, oneTask(sleep)) }
	pipeline := func(s *scenario) client.Object { return s.pipelineRun(commonPool, onePipelineTask(sleep)) }
	patch := func(kind, spec string) func(*scenario, client.Object) {
		return func(s *scenario, run client.Object) {
			s.run("kubectl", "patch", kind, run.GetName(), "--type=merge", "--patch", `{"spec": `+spec+`}`)
		}
	}
	remove := func(s *scenario, run client.Object) { require.NoError(s, api.Delete(s.Context(), run)) }
	for name, tc := range map[string]struct {
		start func(*scenario) client.Object
		end   func(*scenario, client.Object)
	}{
		"cancel a PipelineRun": {pipeline, patch("pipelinerun", `{"status": "Cancelled"}`)},
		"cancel a TaskRun":     {task, patch("taskrun", `{"status": "TaskRunCancelled"}`)},
		"delete a PipelineRun": {pipeline, remove},
		"delete a TaskRun":     {task, remove},
		"delete the pod": {pipeline, func(s *scenario, run client.Object) {
			s.run("kubectl", "delete", "pod", s.taskRunsOf(run)[0].Status.PodName)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallel(t)
			run := tc.start(s)
			running := s.awaitRunning(run)
			ended := time.Now()
			tc.end(s, run)
			s.awaitStopped(running, ended)
		})
	}
}

func TestSoakTektonTimeoutsStopTheJob(t *testing.T) {
	s := parallel(t)
	// The limits count from the start, so the cluster has to be up before them.
	s.awaitReason(s.taskRun(commonPool, oneTask(`entrypoint: "true"`)), "Succeeded")
	var pipeline *pipelinev1.PipelineRun
	var task *pipelinev1.TaskRun
	s.untilJobsBeatTheLimit(30*time.Second, func(limit time.Duration) bool {
		pipeline = s.pipelineRun(commonPool,
			onePipelineTask("entrypoint: sleep 600")+"  timeouts: {pipeline: "+(limit+10*time.Second).String()+"}")
		// A step's own timeout is a SIGKILL, so only the controller can stop its job.
		task = s.taskRun(commonPool, `
spec:
  taskSpec:
    steps:
    - {name: train, timeout: `+limit.String()+`, ref: {name: rayshare}, params: [{name: entrypoint, value: sleep 600}]}
`)
		s.awaitReason(task, "Failed")
		s.awaitReason(pipeline, "PipelineRunTimeout")
		return s.jobsBegun(task) == 1 && s.jobsBegun(pipeline) == 1
	})
	s.awaitStopped(s.records(task)[0], task.Status.CompletionTime.Time)
	s.awaitStopped(s.records(pipeline)[0], pipeline.Status.CompletionTime.Time)
}

func TestTektonRetryRunsTheJobExactlyTwice(t *testing.T) {
	s := parallel(t)
	pipeline := s.pipelineRun(commonPool, onePipelineTask("entrypoint: "+failsOnce)+"      retries: 1")
	s.awaitReason(pipeline, "Succeeded")
	s.checkFailedThenSucceeded(pipeline)
}

func TestInvalidTektonStepCreatesNothing(t *testing.T) {
	s := parallel(t)
	run := s.taskRun(s.pool, oneTask("entrypoint: echo", "sharing: {idleTimeOut: 1m}"))
	s.awaitReason(run, "Failed")
	assert.Contains(t, s.stepLogs(run), `sharing.idleTimeOut: unknown field; did you mean "idleTimeout"?`)
	assert.Empty(t, s.records(run))
	assert.Empty(t, s.clusters(client.MatchingLabels{sharing.PoolLabel: s.pool}))
}

func TestTektonStepNamesThePermissionThatItLacks(t *testing.T) {
	s := parallel(t)
	run := s.taskRun(s.pool, oneTask("entrypoint: echo")+"  serviceAccountName: default")
	s.awaitReason(run, "Failed")
	assert.Regexp(t, `cannot get resource "pods".*tekton\.serviceAccounts`, s.stepLogs(run))
	assert.EqualValues(t, 125, run.Status.Steps[0].Terminated.ExitCode)
}
