//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// inlineJob returns a template's fields for a job without a submitter pod.
func inlineJob(entrypoint string) string {
	return "plugin: {rayshare: {submitter: {mode: inline}, entrypoint: '" + entrypoint + "'}}"
}

// stopWhenSuspended stops a workflow whose main template waits without a job.
func (s *scenario) stopWhenSuspended(wf *wfv1.Workflow) {
	s.Helper()
	s.awaitWorkflow(wf, "is suspended", func(c *assert.CollectT, current *wfv1.Workflow) {
		assert.True(c, current.Status.AnyActiveSuspendNode())
	})
	s.run("argo", "stop", wf.Name)
}

func TestStopAndAnExitHandlerThatRetries(t *testing.T) {
	s := parallel(t)
	const templates = `
  templates:
  - {name: main, suspend: {}}
  - {name: exit, steps: [[{name: tidy, template: tidy}]]}
  - {name: tidy, retryStrategy: {limit: 1}, `
	wrapped := s.submit(commonPool, "spec:\n  onExit: exit"+templates+inlineJob("echo tidied")+"}")
	direct := s.submit(commonPool, "spec:\n  onExit: tidy"+templates+inlineJob("echo tidied")+"}")
	byDefault := s.submit(commonPool, "spec:\n  onExit: exit\n  templateDefaults: {retryStrategy: {limit: 1}}"+
		strings.Replace(templates, "suspend: {}", inlineJob(untilOpened), 1)+inlineJob("echo tidied")+"}")
	s.stopWhenSuspended(wrapped)
	s.stopWhenSuspended(direct)
	s.awaitRunning(byDefault)
	s.run("argo", "stop", byDefault.Name)

	for _, wf := range []*wfv1.Workflow{wrapped, direct, byDefault} {
		s.awaitWorkflow(wf, "has run its exit handler", func(c *assert.CollectT, current *wfv1.Workflow) {
			assert.Equal(c, wfv1.WorkflowFailed, current.Status.Phase)
			assert.True(c, current.Status.Nodes[current.NodeID(wf.Name+".onExit")].Succeeded(), summary(current))
		})
		assert.Equal(t, "Stopped with strategy 'Stop'", wf.Status.Message)
		assert.Len(t, slices.DeleteFunc(s.records(wf), func(r record) bool { return !strings.Contains(r.Log, "tidied\n") }), 1)
	}
}

func TestStopEndsAWorkflowWhoseStepHasAnExitHookOnRay(t *testing.T) {
	s := parallel(t)
	withHook := func(step string) string {
		return `
spec:
  templates:
  - {name: main, steps: [[{name: a, template: a, hooks: {exit: {template: hook}}}]]}
  - {name: a, ` + step + `}
  - {name: hook, ` + inlineJob(untilOpened) + `}`
	}
	before, during := s.submit(commonPool, withHook("suspend: {}")), s.submit(commonPool, withHook("suspend: {duration: '1'}"))
	s.stopWhenSuspended(before)
	nodes := s.awaitEnd(before, wfv1.WorkflowFailed)
	require.Len(t, nodes, 1)
	assert.Equal(t, wfv1.NodeFailed, nodes[0].Phase)
	assert.Contains(t, nodes[0].Message, "the workflow's onExit")

	running := s.awaitRunning(during)
	s.run("argo", "stop", during.Name)
	s.open(running.Cluster)
	nodes = s.awaitEnd(during, wfv1.WorkflowSucceeded)
	require.Len(t, nodes, 1)
	assert.Equal(t, wfv1.NodeSucceeded, nodes[0].Phase, nodes[0].Message)
}
