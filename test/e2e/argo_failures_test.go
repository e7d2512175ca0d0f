//go:build e2e

package e2e

import (
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// inputsOf returns the input parameters that a workflow's node has got.
func inputsOf(tb testing.TB, wf *wfv1.Workflow, template string) map[string]string {
	node := wf.Status.Nodes.Find(func(node wfv1.NodeStatus) bool { return node.TemplateName == template })
	require.NotNil(tb, node, template)
	inputs := map[string]string{}
	for _, parameter := range node.Inputs.Parameters {
		inputs[parameter.Name] = parameter.Value.String()
	}
	return inputs
}

func TestLaterStepsAndTheExitHandlerReadWhatFailedStepsHave(t *testing.T) {
	s := parallel(t)
	wf := s.submit(commonPool, `
spec:
  onExit: exit
  templates:
  - name: main
    steps:
    - - {name: invalid, template: invalid, continueOn: {failed: true}}
    - - name: later
        template: later
        arguments: {parameters: [{name: score, value: "{{steps.invalid.outputs.parameters.score}}"}, {name: code, value: "{{steps.invalid.exitCode}}"}]}
    - - {name: evaluate, template: evaluate}
  - name: invalid
    plugin: {rayshare: {entrypoint: x, jobTimeout: soon}}
    outputs: {parameters: [{name: score, valueFrom: {supplied: {}}}]}
  - name: evaluate
    plugin: {rayshare: {entrypoint: "echo '{\"score\": 0.4}' >$RAYSHARE_OUTPUTS; exit 1", submitter: {mode: inline}}}
    outputs: {parameters: [{name: score, globalName: score, valueFrom: {supplied: {}}}]}
  - name: exit
    steps: [[{name: report, template: report, arguments: {parameters: [{name: score, value: "{{workflow.outputs.parameters.score}}"}]}}]]
  - {name: later, inputs: {parameters: [{name: score}, {name: code}]}, suspend: {duration: "0"}}
  - {name: report, inputs: {parameters: [{name: score}]}, suspend: {duration: "0"}}
`)
	s.awaitEnd(wf, wfv1.WorkflowFailed)
	assert.Contains(t, summary(wf), `It has no value for the outputs ["score"]`)
	assert.Equal(t, map[string]string{"score": "", "code": "1"}, inputsOf(t, wf, "later"))
	assert.Equal(t, map[string]string{"score": "0.4"}, inputsOf(t, wf, "report"))
}

func TestKilledDriverIsRetriedByItsExitCode(t *testing.T) {
	s := parallel(t)
	wf := s.submit(commonPool, oneStep(`entrypoint: "test {{retries}} = 1 || kill -9 $$"`, "submitter: {mode: inline}")+
		indent(4, `retryStrategy: {limit: 1, expression: 'lastRetry.exitCode == "137"'}`))
	nodes := s.awaitEnd(wf, wfv1.WorkflowSucceeded)
	require.Len(t, nodes, 2)
	assert.Regexp(t, "exit code 137 .* out of memory", nodes[0].Message)
}
