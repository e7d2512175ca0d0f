//go:build e2e

package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// frontEnd starts a run whose one step has these lines.
type frontEnd func(s *scenario, pool string, lines ...string) client.Object

func argoPod(s *scenario, pool string, lines ...string) client.Object {
	return s.submit(pool, oneStep(lines...))
}

func argoInline(s *scenario, pool string, lines ...string) client.Object {
	return s.submit(pool, oneStep(append(lines, "submitter: {mode: inline}")...))
}

func tektonAction(s *scenario, pool string, lines ...string) client.Object {
	return s.taskRun(pool, oneTask(lines...))
}

// tektonSidecar runs the sidecar example with another step, under a name with dots and capitals.
func tektonSidecar(s *scenario, pool string, lines ...string) client.Object {
	step, err := json.Marshal(s.expand(strings.Join(lines, "\n")))
	require.NoError(s, err)
	manifest := s.example("tekton/sidecar.yaml")
	quoted := strings.ReplaceAll(string(step), "'", `'\''`)
	return s.taskRun(pool, strings.NewReplacer(`{"entrypoint": "echo hello from Ray"}`, quoted, `"greet"`, `"Train.V2"`).Replace(manifest))
}

var everyFrontEnd = map[string]frontEnd{"Argo, pod": argoPod, "Argo, inline": argoInline, "Tekton, StepAction": tektonAction,
	"Tekton, sidecar": tektonSidecar}

func forEach(t *testing.T, frontEnds map[string]frontEnd, test func(s *scenario, start frontEnd)) {
	t.Parallel()
	for name, start := range frontEnds {
		t.Run(name, func(t *testing.T) { test(parallel(t), start) })
	}
}

// said returns what a run has told its user.
func (s *scenario) said(run client.Object) string {
	if _, isWorkflow := run.(*wfv1.Workflow); isWorkflow {
		var current wfv1.Workflow
		assert.NoError(s, api.Get(s.Context(), s.key(run.GetName()), &current))
		return summary(&current)
	}
	return s.stepLogs(run)
}

func (s *scenario) awaitSaid(run client.Object, text string) {
	s.Helper()
	s.eventually(run.GetName()+" says "+text, func(c *assert.CollectT) { assert.Contains(c, s.said(run), text) })
}

// succeeds waits until a run of either engine has succeeded, and returns its first record.
func (s *scenario) succeeds(run client.Object) record {
	s.Helper()
	s.awaitSuccess(run)
	return s.records(run)[0]
}

func (s *scenario) awaitSuccess(run client.Object) {
	s.Helper()
	if wf, isWorkflow := run.(*wfv1.Workflow); isWorkflow {
		s.awaitEnd(wf, wfv1.WorkflowSucceeded)
	} else {
		s.awaitReason(run, "Succeeded")
	}
}

// fails waits until a run of either engine has failed, and returns what it said.
func (s *scenario) fails(run client.Object) string {
	s.Helper()
	if wf, isWorkflow := run.(*wfv1.Workflow); isWorkflow {
		s.awaitEnd(wf, wfv1.WorkflowFailed)
	} else {
		s.awaitReason(run, "Failed")
	}
	return s.said(run)
}

// ends waits until a Workflow or a TaskRun has ended and its one record has a verdict.
func (s *scenario) ends(run client.Object) (succeeded bool, r record) {
	s.Helper()
	succeeded = s.awaitOutcome(run)
	s.eventually("the record of "+run.GetName()+" has a verdict", func(c *assert.CollectT) {
		records := s.records(run)
		require.Len(c, records, 1)
		require.NotNil(c, records[0].Verdict)
		r = records[0]
	})
	return succeeded, r
}

func (s *scenario) awaitOutcome(run client.Object) (succeeded bool) {
	s.Helper()
	if wf, isWorkflow := run.(*wfv1.Workflow); isWorkflow {
		s.awaitWorkflow(wf, "ends", func(c *assert.CollectT, current *wfv1.Workflow) {
			assert.True(c, current.Status.Phase.Completed(), summary(current))
		})
		return wf.Status.Phase == wfv1.WorkflowSucceeded
	}
	s.eventually(run.GetName()+" ends", func(c *assert.CollectT) {
		taskRun := s.taskRunsOf(run)[0]
		succeeded = taskRun.IsSuccessful()
		assert.True(c, taskRun.IsDone())
	})
	return succeeded
}
