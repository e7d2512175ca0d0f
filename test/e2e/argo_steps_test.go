//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/sharing"
)

const templateSpec = `
  entrypoint: main
  serviceAccountName: workflow
  arguments: {parameters: [{name: pool, value: ` + commonPool + `}]}
  workflowMetadata:
    labels: {team: "{{workflow.parameters.pool}}"}
    labelsFrom: {rayshare.dev/pool: {expression: workflow.labels.team}}
  templates:
  - name: main
    dag:
      tasks:
      - {name: first, template: job}
      - {name: second, template: job, depends: first}
  - name: job
    plugin:
      rayshare:
        entrypoint: python -c 'import ray; print("answer", ray.get(ray.remote(lambda x:x*7).remote(6)))'
        submitter: {mode: inline}
`

func (s *scenario) checkTemplateRun(wf *wfv1.Workflow) {
	assert.Len(s, s.awaitEnd(wf, wfv1.WorkflowSucceeded), 2)
	for _, r := range s.records(wf) {
		assert.Contains(s, r.Log, "answer 42")
	}
	common := s.clusters(client.MatchingLabels{sharing.PoolLabel: commonPool})
	require.Len(s, common, 1)
	assert.Equal(s, []sharing.ClusterRef{sharing.RefTo(&common[0])}, s.clustersUsed(wf), "the template's label counts from the first step")
}

func TestSoakWorkflowTemplate(t *testing.T) {
	s := parallel(t)
	s.create("metadata: {name: $POOL}\nspec:"+templateSpec, &wfv1.WorkflowTemplate{})
	const fromTemplate = "spec: {workflowTemplateRef: {name: $POOL}}\n"
	// Argo's throttler leaves a workflow that it postpones in this phase.
	prompt, postponed := s.submit("", fromTemplate), s.submit("", fromTemplate+"status: {phase: Pending}")
	s.checkTemplateRun(prompt)
	s.checkTemplateRun(postponed)
	assert.NotContains(t, postponed.Labels, sharing.PoolLabel, "Argo skips workflowMetadata")
}

func TestSoakCronWorkflow(t *testing.T) {
	s := parallel(t)
	s.create(`
metadata: {name: $POOL}
spec:
  schedules: ["* * * * *"]
  concurrencyPolicy: Forbid
  stopStrategy: {expression: "cronworkflow.succeeded + cronworkflow.failed >= 1"}
  workflowSpec:
`+indent(2, templateSpec), &wfv1.CronWorkflow{})
	var started wfv1.WorkflowList
	s.eventually("the schedule fires", func(c *assert.CollectT) {
		assert.NoError(c, api.List(t.Context(), &started, client.InNamespace(s.namespace),
			client.MatchingLabels{"workflows.argoproj.io/cron-workflow": s.pool}))
		assert.NotEmpty(c, started.Items)
	})
	s.run("argo", "cron", "suspend", s.pool)
	s.runs = append(s.runs, &started.Items[0])
	s.checkTemplateRun(&started.Items[0])
}

func TestFailedJobGivesItsExitCodeAndLog(t *testing.T) {
	s := parallel(t)
	wf := s.submit(commonPool, oneStep(`entrypoint: seq 100 200; printf 'bad %s\n' batch >&2; exit 3`))
	node := s.awaitEnd(wf, wfv1.WorkflowFailed)[0]
	assert.Contains(t, node.Message, "exit code 3")
	// Ray writes its own line about the entrypoint once that has started, so it can come between these.
	assert.Regexp(t, `(?s)\n199\n200\n.*bad batch`, node.Message)
	assert.NotContains(t, node.Message, "\n150\n")

	r := s.records(wf)[0]
	s.run("kubectl", "wait", "--for=condition=Complete", "--timeout="+patience.String(), "job/"+r.Job)
	assert.Equal(t, r.Log, s.run("kubectl", "logs", "job/"+r.Job), "the submitter's log is the job's log")
}

func TestInvalidStepCreatesNothing(t *testing.T) {
	s := parallel(t)
	wf := s.submit(s.pool, oneStep("entrypoint: echo", "cluster: {workers: [{name: cpu, replica: 2}]}", "jobTimeout: soon"))
	message := s.awaitEnd(wf, wfv1.WorkflowFailed)[0].Message
	assert.Contains(t, message, `cluster.workers[0].replica: unknown field; did you mean "replicas"?`)
	assert.Contains(t, message, "jobTimeout: must be a duration")
	assert.Empty(t, s.records(wf))
	assert.Empty(t, s.clusters(client.MatchingLabels{sharing.PoolLabel: s.pool}))
}

func TestMissingImageIsNamedAndEndsInAnError(t *testing.T) {
	s := parallel(t)
	wf := s.submit(s.pool, oneStep("entrypoint: echo", "startTimeout: 45s", "cluster: {workers: [], image: 'lab.local/ray:2.54.0-missing'}"))
	s.awaitMessage(wf, "Pending waiting for cluster")
	message := s.awaitEnd(wf, wfv1.WorkflowError)[0].Message
	assert.Contains(t, message, "startTimeout (45s)")
	assert.Contains(t, message, "ImagePullBackOff")
}

// failsOnce fails the first time that it runs on a cluster's head, and counts its runs there.
const failsOnce = `echo run >>/dev/shm/$POOL-runs; runs=$(wc -l </dev/shm/$POOL-runs); echo "runs=$runs"; test $runs -gt 1`

func (s *scenario) checkFailedThenSucceeded(run client.Object) {
	records := s.records(run)
	require.Len(s, records, 2)
	var statuses []ray.Status
	for _, r := range records {
		statuses = append(statuses, s.job(r).Status)
		assert.Contains(s, r.Log, fmt.Sprintf("runs=%d\n", map[string]int{"Failed": 1, "Succeeded": 2}[r.Verdict.Phase]))
	}
	assert.ElementsMatch(s, []ray.Status{ray.Failed, ray.Succeeded}, statuses)
	assert.Len(s, s.jobs(records[0].Cluster, run), 2)
}

func TestSoakRetryStrategyRunsANewJobAndDisturbsNoOther(t *testing.T) {
	s := parallel(t)
	bystander := s.submit(commonPool, oneStep("entrypoint: "+untilOpened, "submitter: {mode: inline}"))
	other := s.awaitRunning(bystander)
	wf := s.submit(commonPool, oneStep("entrypoint: "+failsOnce)+"    retryStrategy: {limit: 1}")
	s.awaitEnd(wf, wfv1.WorkflowSucceeded)
	s.checkFailedThenSucceeded(wf)

	assert.Equal(t, []sharing.ClusterRef{other.Cluster}, s.clustersUsed(wf))
	assert.Equal(t, ray.Running, s.job(other).Status)
	s.open(other.Cluster)
	s.awaitEnd(bystander, wfv1.WorkflowSucceeded)
}

func TestArgoRetryRunsTheJobAnew(t *testing.T) {
	s := parallel(t)
	wf := s.submit(commonPool, `
spec:
  templates:
  - {name: main, steps: [[{name: train, template: job}]]}
  - name: job
    plugin:
      rayshare:
        entrypoint: `+failsOnce)
	s.awaitEnd(wf, wfv1.WorkflowFailed)
	s.run("argo", "retry", wf.Name)
	s.awaitEnd(wf, wfv1.WorkflowSucceeded)
	s.checkFailedThenSucceeded(wf)
}
