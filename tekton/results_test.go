package tekton

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pipelinev1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/internal/testenv"
)

// replacePod gives the TaskRun another pod, since a pod's containers cannot be changed.
func (f *fixture) replacePod(spec corev1.PodSpec) {
	require.NoError(f, testenv.API.Delete(f.Context(), f.pod))
	f.pod.UID, f.pod.ResourceVersion, f.pod.Spec = "", "", spec
	require.NoError(f, testenv.API.Create(f.Context(), f.pod))
}

// stepContainer returns a step as Tekton wraps it: flags for its entrypoint, and then the step's own arguments.
func (f *fixture) stepContainer(name string, flags []string, args ...string) corev1.Container {
	return corev1.Container{
		Name: containerPrefix + name, Image: "any",
		Args: slices.Concat([]string{"-post_file", filepath.Join(f.root, name+".out")}, flags, []string{"-entrypoint", "/any", "--"}, args),
	}
}

func (f *fixture) write(path, text string) {
	require.NoError(f, os.MkdirAll(filepath.Dir(filepath.Join(f.root, path)), 0o750))
	require.NoError(f, os.WriteFile(filepath.Join(f.root, path), []byte(text), 0o600))
}

// podShape is what surrounds the step "train".
type podShape struct {
	inits, sidecars int
	// flags are for the entrypoint of train, and laterFlags for that of a later step, which exists if laterArg is set.
	flags, laterFlags []string
	laterArg          string
}

func (f *fixture) shape(shape podShape) {
	ours := f.stepContainer("train", append([]string{"-results", "n,blob,earlier,exit-code"}, shape.flags...), "run",
		"--step-action="+f.action.OutputsPath)
	spec := corev1.PodSpec{Containers: []corev1.Container{ours}}
	if shape.laterArg != "" {
		spec.Containers = append(spec.Containers, f.stepContainer("later", shape.laterFlags, shape.laterArg))
	}
	for i := range shape.inits {
		spec.InitContainers = append(spec.InitContainers, corev1.Container{Name: fmt.Sprint("init-", i), Image: "any"})
	}
	for i := range shape.sidecars {
		spec.Containers = append(spec.Containers, corev1.Container{Name: fmt.Sprint("sidecar-", i), Image: "any"})
	}
	f.replacePod(spec)
}

func TestRoomForResultsIsWorkedOutFromThePod(t *testing.T) {
	const (
		all, silent = "exit-code outputs", "^$"
		reference   = "$(steps.train.results.outputs)"
	)
	sidecarLogs := []string{"-result_from", "sidecar-logs"}
	for name, tc := range map[string]struct {
		pod podShape
		// blob is the size of the job's output "blob", and limit the chart's value.
		blob, limit int
		listed      string
		// earlier is the file in which an earlier step has left 2,000 bytes, and value that of a Task result.
		earlier, value string
		phase          engine.Phase
		message, files string
	}{
		"three containers": {pod: podShape{inits: 2}, blob: 3000, message: silent, files: all},
		"init containers": {pod: podShape{inits: 4}, blob: 3000, phase: engine.Failed, message: "each of the pod's 5 containers",
			files: "exit-code"},
		"sidecars":             {pod: podShape{sidecars: 4}, blob: 3000, phase: engine.Failed, message: "room for 2457", files: "exit-code"},
		"small outputs":        {pod: podShape{sidecars: 4}, blob: 2200, message: silent, files: all},
		"Tekton's own entries": {pod: podShape{sidecars: 4}, blob: 2330, phase: engine.Failed, message: "room for", files: "exit-code"},
		"an earlier Task result": {blob: 3000, earlier: "results/earlier", phase: engine.Failed, message: "earlier steps",
			files: "earlier exit-code"},
		"an undeclared file": {blob: 3000, earlier: "results/other", message: silent, files: "other " + all},
		"an earlier Task artifact": {blob: 3000, earlier: "artifacts/provenance.json", phase: engine.Failed, message: "earlier steps",
			files: "exit-code"},
		"only the listed fit": {pod: podShape{inits: 4}, blob: 3000, listed: "n", message: "is left out", files: "n exit-code"},
		"a Task result needs what would be left out": {
			pod: podShape{inits: 4}, blob: 3000, listed: "n", value: reference, phase: engine.Failed, message: "room for", files: "exit-code",
		},
		"a later step needs what would be left out": {
			pod: podShape{laterArg: reference}, blob: 5000, listed: "n", phase: engine.Failed, message: "room for", files: "exit-code",
		},
		"a later step reads the file, and reports the Task's results": {
			pod: podShape{inits: 4, laterArg: reference}, blob: 3000, listed: "n", message: "TaskRun's status", files: "n " + all,
		},
		"that step may be skipped": {
			pod:  podShape{inits: 4, laterArg: reference, laterFlags: []string{"--when_expressions", "[]"}},
			blob: 3000, listed: "n", phase: engine.Failed, message: "room for", files: "exit-code",
		},
		"no outputs and no room": {pod: podShape{sidecars: 99}, message: "TaskRun's status", files: all},
		"compression": {pod: podShape{inits: 4, flags: []string{"-compress_termination_message=true"}}, blob: 3000,
			message: silent, files: all},
		"sidecar logs": {pod: podShape{inits: 4, flags: sidecarLogs}, blob: 9000, limit: 10000, message: silent, files: all},
		"sidecar logs, past the chart's limit": {
			pod: podShape{flags: sidecarLogs}, blob: 9000, phase: engine.Failed, message: "tekton.resultsLimit", files: "exit-code",
		},
		"a raised limit without sidecar logs": {blob: 9000, limit: 10000, phase: engine.Failed, message: "room for 4096", files: "exit-code"},
		"a lowered limit":                     {blob: 600, limit: 500, phase: engine.Failed, message: "room for 500", files: "exit-code"},
		"a Task result with a step result's name": {
			blob: 1, listed: "exit-code", message: `step result "exit-code" is left out`, files: "exit-code outputs",
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, "x")
			f.shape(tc.pod)
			f.setStatus(func(status *pipelinev1.TaskRunStatus) {
				status.TaskSpec = &pipelinev1.TaskSpec{}
				if tc.value != "" {
					status.TaskSpec.Results = []pipelinev1.TaskResult{{Name: "whole", Value: pipelinev1.NewStructuredValues(tc.value)}}
				}
			})
			if tc.earlier != "" {
				f.write(tc.earlier, strings.Repeat("e", 2000))
			}
			if f.action.Results = []string{tc.listed}; tc.limit > 0 {
				f.action.ResultsLimit = tc.limit
			}
			outputs := engine.Outputs{BuiltIn: map[string]string{engine.OutputExitCode: "0"}}
			if tc.blob > 0 {
				outputs.Object = []byte(`{"n":7,"blob":"` + strings.Repeat("x", tc.blob) + `"}`)
			}
			status, err := f.task().WriteResults(t.Context(), testenv.API, f.action, engine.Status{Phase: engine.Succeeded, Outputs: outputs})
			require.NoError(t, err)
			assert.Equal(t, tc.phase == engine.Failed, status.Phase == engine.Failed, status.Message)
			assert.Regexp(t, tc.message, status.Message)
			if tc.phase == engine.Failed {
				tc.files += " ray-error"
			}
			assert.ElementsMatch(t, strings.Fields(tc.files), f.written())
		})
	}
}

func TestContainerThatIsAddedForDebuggingTakesRoom(t *testing.T) {
	f := newFixture(t, "x")
	f.shape(podShape{inits: 2})
	task := f.task()
	f.pod.Spec.EphemeralContainers = []corev1.EphemeralContainer{{EphemeralContainerCommon: corev1.EphemeralContainerCommon{Name: "debug",
		Image: "any"}}}
	require.NoError(t, testenv.API.SubResource("ephemeralcontainers").Update(t.Context(), f.pod))
	status, err := task.WriteResults(t.Context(), testenv.API, f.action, engine.Status{
		Phase: engine.Succeeded, Outputs: engine.Outputs{Object: []byte(`{"blob":"` + strings.Repeat("x", 3200) + `"}`)},
	})
	require.NoError(t, err)
	assert.Equal(t, engine.Failed, status.Phase)
	assert.Contains(t, status.Message, "4 containers")
}

// written returns the names of the Task's results, and then of the step's.
func (f *fixture) written() []string {
	var names []string
	for _, folder := range []string{"results", "steps/step-train/results"} {
		files, err := os.ReadDir(filepath.Join(f.root, folder))
		require.NoError(f, err)
		for _, file := range files {
			names = append(names, file.Name())
		}
	}
	return names
}
