package argo

import (
	"strconv"
	"strings"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/sharing"
)

func TestDeclaredOutputsAreFilled(t *testing.T) {
	status := engine.Status{Phase: engine.Succeeded, Outputs: engine.Outputs{
		BuiltIn: map[string]string{engine.OutputCluster: "c"}, Object: []byte(`{"name":"a \"b\"","shards":[1,2],"lr":1e-05}`),
	}}
	declared := []wfv1.Parameter{
		{Name: "name", GlobalName: "model"}, {Name: "shards"}, {Name: "lr"}, {Name: "ray-cluster"},
		{Name: "optional", ValueFrom: &wfv1.ValueFrom{Default: wfv1.AnyStringPtr("")}},
	}
	result := resultOf(status, declared)
	require.Equal(t, wfv1.NodeSucceeded, result.Phase)
	var values []string
	for _, parameter := range result.Outputs.Parameters {
		values = append(values, parameter.Value.String())
	}
	assert.Equal(t, []string{`a "b"`, "[1,2]", "1e-05", "c", ""}, values)
	assert.Equal(t, "model", result.Outputs.Parameters[0].GlobalName)

	template := pluginTemplate(inlineStep)
	template.Outputs.Parameters = declared
	step, _ := stepOf(&wfv1.Workflow{}, sharing.Holder{}, &template)
	assert.Equal(t, []string{"name", "shards", "lr", "ray-cluster"}, step.RequiredOutputs)
}

func TestStepThatHasNotSucceededLeavesNothingToWaitFor(t *testing.T) {
	for phase, code := range map[engine.Phase]string{engine.Failed: "1", engine.Error: "125"} {
		result := resultOf(engine.Status{Phase: phase, Outputs: engine.Outputs{Object: []byte(`{"score":0.4}`)}},
			[]wfv1.Parameter{{Name: "score"}, {Name: "model"}})
		assert.Equal(t, []wfv1.Parameter{{Name: "score", Value: wfv1.AnyStringPtr("0.4")}, {Name: "model", Value: wfv1.AnyStringPtr("")}},
			result.Outputs.Parameters)
		assert.Equal(t, code, *result.Outputs.ExitCode)
		assert.Contains(t, result.Message, `no value for the outputs ["model"]`)
	}
}

func TestTheShorterLimitCounts(t *testing.T) {
	assert.Zero(t, timeoutOf(&wfv1.Template{}))
	assert.Equal(t, 90*time.Second, timeoutOf(&wfv1.Template{Timeout: "2m", ActiveDeadlineSeconds: new(intstr.FromString("90"))}))
	assert.Equal(t, time.Minute, timeoutOf(&wfv1.Template{Timeout: "1m", ActiveDeadlineSeconds: new(intstr.FromInt32(90))}))
}

var plenty = room{message: 1 << 10, finals: finalBudget}

func TestLargeResultsGoInSeveralBatches(t *testing.T) {
	taskSet := &wfv1.WorkflowTaskSet{Spec: wfv1.WorkflowTaskSetSpec{Tasks: map[string]wfv1.Template{}}}
	nodes := map[sharing.Holder]*node{}
	large := engine.Outputs{Object: []byte(`{"a":"` + strings.Repeat("x", finalBudget/2) + `"}`)}
	for i := range 10 {
		taskSet.Spec.Tasks[strconv.Itoa(i)] = wfv1.Template{}
		nodes[sharing.Holder{Step: strconv.Itoa(i)}] = &node{listed: true, status: engine.Status{Phase: engine.Succeeded, Outputs: large}}
	}
	assert.Len(t, planBatch(taskSet, nodes, plenty, time.Now()).results, 2)
}

func TestStatusThatArgoRemovedIsNotWrittenBackAtOnce(t *testing.T) {
	taskSet := &wfv1.WorkflowTaskSet{Spec: wfv1.WorkflowTaskSetSpec{Tasks: map[string]wfv1.Template{"a": {}}}}
	nodes := map[sharing.Holder]*node{{Step: "a"}: {listed: true, written: engine.Running, status: engine.Status{Phase: engine.Running}}}
	first := planBatch(taskSet, nodes, plenty, time.Now())
	assert.Empty(t, first.results)
	assert.Len(t, planBatch(taskSet, nodes, plenty, first.later).results, 1)
}
