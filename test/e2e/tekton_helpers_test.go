//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pipelinev1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func (s *scenario) example(path string) string {
	text, err := os.ReadFile(filepath.Join("../../examples", path))
	require.NoError(s, err)
	return string(text)
}

func (s *scenario) taskRun(pool, manifest string) *pipelinev1.TaskRun {
	s.Helper()
	run := &pipelinev1.TaskRun{}
	s.decode(manifest, run)
	if run.Spec.ServiceAccountName == "" {
		run.Spec.ServiceAccountName = "workflow"
	}
	s.start(run, pool)
	return run
}

func (s *scenario) pipelineRun(pool, manifest string) *pipelinev1.PipelineRun {
	s.Helper()
	run := &pipelinev1.PipelineRun{}
	s.decode(manifest, run)
	run.Spec.TaskRunTemplate.ServiceAccountName = "workflow"
	s.start(run, pool)
	return run
}

// rayTask returns the fields that make a TaskRun, or a pipeline's task, run a step with the chart's Task.
func rayTask(lines ...string) string {
	return "taskRef: {name: rayshare}\nparams:\n- name: step\n  value: |\n" + indent(4, lines...)
}

func oneTask(lines ...string) string { return "spec:\n" + indent(2, rayTask(lines...)) }

func onePipelineTask(lines ...string) string {
	return "spec:\n  pipelineSpec:\n    tasks:\n    - name: train\n" + indent(6, rayTask(lines...))
}

// taskRunsOf returns a PipelineRun's TaskRuns, or the TaskRun itself.
func (s *scenario) taskRunsOf(run client.Object) []pipelinev1.TaskRun {
	if taskRun, lone := run.(*pipelinev1.TaskRun); lone {
		current := pipelinev1.TaskRun{}
		assert.NoError(s, api.Get(s.Context(), s.key(taskRun.Name), &current))
		return []pipelinev1.TaskRun{current}
	}
	var list pipelinev1.TaskRunList
	assert.NoError(s, api.List(s.Context(), &list, client.InNamespace(s.namespace),
		client.MatchingLabels{"tekton.dev/pipelineRun": run.GetName()}))
	return list.Items
}

// stepLogs returns what the run's containers have printed, as kubectl logs shows it.
func (s *scenario) stepLogs(run client.Object) string {
	var logs strings.Builder
	for _, taskRun := range s.taskRunsOf(run) {
		// A pod that is gone has no log, which is for the caller to mind.
		output, _ := s.command("kubectl", "logs", "--all-containers", taskRun.Status.PodName).CombinedOutput()
		logs.Write(output)
	}
	return logs.String()
}

// awaitReason waits until a TaskRun or a PipelineRun has ended, for the given reason.
func (s *scenario) awaitReason(run client.Object, reason string) {
	s.Helper()
	var status, actual, message string
	s.eventually(run.GetName()+" ends", func(c *assert.CollectT) {
		require.NoError(c, api.Get(s.Context(), s.key(run.GetName()), run))
		switch run := run.(type) {
		case *pipelinev1.TaskRun:
			require.True(c, run.IsDone())
			status, actual, message = string(run.Status.Conditions[0].Status), run.Status.Conditions[0].Reason, run.Status.Conditions[0].Message
		case *pipelinev1.PipelineRun:
			require.True(c, run.IsDone())
			status, actual, message = string(run.Status.Conditions[0].Status), run.Status.Conditions[0].Reason, run.Status.Conditions[0].Message
		}
	})
	// Tekton has many reasons for a step's failure.
	if actual != reason && (reason != "Failed" || status != "False") {
		require.Fail(s, fmt.Sprintf("%s ended as %s, not %s: %s", run.GetName(), actual, reason, message), s.stepLogs(run))
	}
}

func resultsOf(taskRun *pipelinev1.TaskRun) map[string]string {
	results := map[string]string{}
	for _, result := range taskRun.Status.Results {
		results[result.Name] = result.Value.StringVal
	}
	return results
}
