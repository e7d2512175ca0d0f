//go:build e2e

package e2e

import (
	"strings"
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const measuring = `outputs: {parameters: [{name: accuracy, valueFrom: {supplied: {}}}]}, `

var writesAccuracy = inlineJob(`echo {\"accuracy\":0.9} >$RAYSHARE_OUTPUTS`)

func TestSoakMemoizeNeedsArgosPermissionAndThenSparesTheJob(t *testing.T) {
	s := parallel(t)
	run := func() (*wfv1.Workflow, wfv1.NodeStatus) {
		wf := s.submit(commonPool,
			"spec: {templates: [{name: main, memoize: {key: a, cache: {configMap: {name: $POOL}}}, "+measuring+writesAccuracy+"}]}")
		return wf, s.awaitEnd(wf, wfv1.WorkflowSucceeded)[0]
	}
	meta := metav1.ObjectMeta{Namespace: "argo", Name: s.pool}
	run()
	assert.Contains(t, s.doctorSays(), "a step with memoize runs every time")

	s.run("kubectl", "create", "role", s.pool, "--namespace=argo", "--verb=create,update", "--resource=configmaps")
	s.run("kubectl", "create", "rolebinding", s.pool, "--namespace=argo", "--role="+s.pool, "--serviceaccount=argo:argo")
	s.Cleanup(func() { s.run("kubectl", "delete", "role,rolebinding", s.pool, "--namespace=argo") })
	s.Cleanup(func() {
		assert.NoError(t, client.IgnoreNotFound(api.Delete(s.Context(), &corev1.ConfigMap{ObjectMeta: meta})))
	})
	second, _ := run()
	assert.Len(t, s.records(second), 1, "Argo could not store the first result")
	assert.Contains(t, s.doctorSays(), "may store results")

	third, node := run()
	assert.Empty(t, s.records(third))
	assert.True(t, node.MemoizationStatus.Hit)
	assert.Equal(t, "0.9", node.Outputs.Parameters[0].Value.String())
}

// doctorSays ignores the exit code: other tests may have broken something on purpose.
func (s *scenario) doctorSays() string {
	output, _ := s.command("rayshare", "doctor").CombinedOutput()
	return string(output)
}

func TestMemoizedResubmitRunsOnlyTheStepThatFailed(t *testing.T) {
	s := parallel(t)
	first := s.submit(commonPool, `
spec:
  templates:
  - name: main
    steps:
    - [{name: measure, template: measure}]
    - [{name: report, template: report, arguments: {parameters: [{name: accuracy, value: "{{steps.measure.outputs.parameters.accuracy}}"}]}}]
  - {name: measure, `+measuring+writesAccuracy+`}
  - {name: report, inputs: {parameters: [{name: accuracy}]}, `+inlineJob("echo accuracy={{inputs.parameters.accuracy}}; "+failsOnce)+`}`)
	s.awaitEnd(first, wfv1.WorkflowFailed)
	second := &wfv1.Workflow{}
	name, _ := s.finish(s.command("argo", "resubmit", "--memoized", "-o", "name", first.Name), 0)
	require.NoError(t, api.Get(t.Context(), s.key(strings.TrimSpace(name)), second))
	s.runs = append(s.runs, second)

	nodes := s.awaitEnd(second, wfv1.WorkflowSucceeded)
	assert.Equal(t, "not run again: the job succeeded in workflow "+first.Name, nodes[0].Message)
	records := s.records(second)
	require.Len(t, records, 1)
	assert.Contains(t, records[0].Log, "accuracy=0.9")
}
