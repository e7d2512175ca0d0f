//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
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

func TestRayJobThatIsDeletedWhileItsPodStoresEndsTheStep(t *testing.T) {
	s := parallel(t)
	var uploads atomic.Int32
	port := s.serve(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		uploads.Add(1)
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}))
	wf := s.submit(commonPool, oneStep("entrypoint: echo weights >model")+
		indent(4, fmt.Sprintf(`outputs: {artifacts: [{name: model, path: model, http: {url: "http://%s:%d/model"}}]}`, nodeAddress, port)))
	s.eventually("the upload has begun", func(c *assert.CollectT) { assert.Positive(c, uploads.Load()) })
	s.run("kubectl", "delete", "rayjob", s.records(wf)[0].Job)
	assert.Contains(t, s.awaitEnd(wf, wfv1.WorkflowError)[0].Message, "whose pod stores them, was deleted")
}

func TestSoakImageWithoutWgetOrAVersionNeedsNoFurtherField(t *testing.T) {
	s := parallel(t)
	const pod = `{spec: {containers: [{name: ray, image: "$IMAGE", command: ["rm -f $(type -ap wget curl)"]}]}}`
	// KubeRay and rayshare go by rayVersion, which a spec leaves unset, and by no tag.
	log, _ := s.finish(s.terminal("", `entrypoint: "! which wget && ! which curl && echo neither"
cluster: {spec: {headGroupSpec: {rayStartParams: {object-store-memory: "100000000"}, template: `+pod+`},
  workerGroupSpecs: [{groupName: cpu, replicas: 1, minReplicas: 1, maxReplicas: 1, rayStartParams: {object-store-memory: "100000000"}, template: `+pod+`}]}}`), 0)
	assert.Contains(t, log, "neither\n")
}

func TestSoakDriverThatRunsOutOfMemoryIsRetriedWithMore(t *testing.T) {
	s := parallel(t)
	wf := s.submit("", oneStep(`entrypoint: python -c 'rows = b"x" * (2 << 30)'`, "submitter: {mode: inline}",
		`cluster: {workers: [], head: {resources: {limits: {memory: "{{=2 + 3 * asInt(retries)}}Gi"}}}}`)+
		indent(4, `retryStrategy: {limit: 1, expression: 'lastRetry.exitCode == "137"'}`))
	nodes := s.awaitEnd(wf, wfv1.WorkflowSucceeded)
	require.Len(t, nodes, 2)
	assert.Regexp(t, "(out of|low on) memory", nodes[0].Message)
}
