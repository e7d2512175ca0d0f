package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/cmd/rayshare/internal/manifest"
	"github.com/rayshare/rayshare/executor/engine"
)

// call returns a command's standard output and standard error.
func call(t *testing.T, command *cobra.Command, stdin string, args ...string) (string, string, error) {
	var stdout, stderr bytes.Buffer
	command.SilenceErrors, command.SilenceUsage = true, true
	command.SetIn(strings.NewReader(stdin))
	command.SetOut(&stdout)
	command.SetErr(&stderr)
	command.SetArgs(args)
	err := command.ExecuteContext(t.Context())
	return stdout.String(), stderr.String(), err
}

const exampleConfig = "../../examples/platform/config.yaml"

func TestEveryExampleIsValid(t *testing.T) {
	for _, folder := range []string{"argo", "tekton", "steps"} {
		files, err := filepath.Glob("../../examples/" + folder + "/*.yaml")
		require.NoError(t, err)
		for _, config := range []string{"", exampleConfig} {
			stdout, _, err := call(t, newValidateCommand(), "", append(files, "--config="+config)...)
			require.NoError(t, err, stdout)
			assert.GreaterOrEqual(t, strings.Count(stdout, ": ok"), len(files))
			assert.NotContains(t, stdout, "warning")
		}
	}
}

// The files without a step are validated by TestPlatformExamplesAreValid and by the tests of convert, and Hera's in the lab.
func TestNoExampleEscapesTheTests(t *testing.T) {
	sources, err := filepath.Glob("../../test/e2e/*_test.go")
	require.NoError(t, err)
	var tests []byte
	for _, source := range sources {
		text, err := os.ReadFile(source)
		require.NoError(t, err)
		tests = append(tests, text...)
	}
	examples := os.DirFS("../../examples")
	require.NoError(t, fs.WalkDir(examples, ".", func(path string, entry fs.DirEntry, err error) error {
		// The pipelines run what is in code.
		if err == nil && !entry.IsDir() && path != "code/train.py" {
			assert.True(t, bytes.Contains(tests, []byte(`"`+path+`"`)), "no end-to-end test runs %s", path)
			assert.Regexp(t, `^((argo|tekton|steps|platform)/[^/]+|convert/rayjob)\.yaml$|^hera/`, path, "nothing validates it")
		}
		return err
	}))
}

func TestValidatePrintsTheEffectiveStep(t *testing.T) {
	stdout, _, err := call(t, newValidateCommand(), "\uFEFFentrypoint: x\r\nprofile: gpu-small\r\n---\r\npython: y\r\n", "-", "--config",
		exampleConfig, "-o", "json")
	require.NoError(t, err)
	var findings []manifest.Finding
	require.NoError(t, json.Unmarshal([]byte(stdout), &findings))
	require.Len(t, findings, 2)
	assert.Equal(t, "rayproject/ray:2.54.0-gpu", findings[0].Step.Cluster.Image)
	assert.Equal(t, "48h", findings[1].Step.JobTimeout.String())
}

func TestValidateJudgesAllButParameters(t *testing.T) {
	const workflow = `apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: w}
spec:
  templates:
  - name: good
    plugin:
      rayshare: &step
        entrypoint: "{{inputs.parameters.command}}"
        jobTimeout: "{{workflow.parameters.hours}}h"
        cluster: {image: "{{workflow.parameters.image}}", head: {resources: {limits: {cpu: 1}}}, workers: [{replicas: "{{inputs.parameters.n}}"}]}
  - name: bad
    plugin:
      rayshare:
        <<: *step
        runtimeEnv: {env_vars: {SEED: 007}}
        sharing: {kep: always}
---
apiVersion: tekton.dev/v1
kind: Task
metadata: {name: t}
spec:
  steps:
  - {name: good, ref: {name: rayshare}, params: [{name: step, value: $(params.step)}]}
  - {name: bad, ref: {name: rayshare}, params: [{name: entrypoint, value: x}, {name: step, value: "driver: {gpus: some, cpus: $(params.n)}"}]}
`
	stdout, _, err := call(t, newValidateCommand(), workflow, "-")
	require.ErrorAs(t, err, new(*exitError))
	assert.Equal(t, `-:6: Workflow w, good: ok, apart from the parameters in cluster.image, cluster.workers[0].replicas, entrypoint, jobTimeout
-:12: Workflow w, bad: runtimeEnv.env_vars[SEED]: will be read as a number or a boolean, which changes its spelling; put quotes around it
-:12: Workflow w, bad: sharing.kep: unknown field; did you mean "keep"?
-:24: Task t, good: ok, apart from the parameters in the whole step
-:25: Task t, bad: driver.gpus: must be a number, such as 1 or 0.5
`, stdout)
}

func TestValidateIsNeitherBlindedNorAlarmedByParameters(t *testing.T) {
	argo := func(plugin string) string {
		return "{apiVersion: argoproj.io/v1alpha1, kind: Workflow, spec: {templates: [{plugin: " + plugin + "}]}}"
	}
	tekton := func(param, text string) string {
		return fmt.Sprintf("{apiVersion: tekton.dev/v1, kind: TaskRun, spec: {taskRef: {name: rayshare}, params: [{name: %s, value: %q}]}}",
			param, text)
	}
	for manifest, expected := range map[string]string{
		argo(`{rayshare: {entrypoint: x, cluster: {labels: {a: "{{x}}"}, workers: [{replicas: 400}]}}}`): "limits.maxWorkers",
		argo(`{rayshare: {entrypoint: x, runtimeEnv: "env_var: {A: {{x}}}"}}`):                           `did you mean "env_vars"?`,
		argo(`{rayshare: {entrypoint: x, cluster: {labels: {"{{key}}": a}}}}`):                           ": ok",
		argo(`{rayShare: {entrypoint: x}}`):                                                              `did you mean "rayshare"?`,
		tekton("step", "entrypoint: x\nruntimeEnv: {pip: [$(params.p[0])]}"):                             ": ok",
		tekton("step", "jobTimout: 1h\n$(params.more)\n"):                                                `did you mean "jobTimeout"?`,
		tekton("steps", "entrypoint: x"):                                                                 `the param steps would be ignored`,
		"defaults: {sharing: {keep: onfailure}}":                                                         "defaults.sharing.keep: must be one of",
		"{kind: ConfigMap, metadata: {name: rayshare}, data: {config.yml: ''}}":                          "must have the key config.yaml",
	} {
		stdout, _, err := call(t, newValidateCommand(), manifest, "-", "--config", exampleConfig)
		assert.Contains(t, stdout, expected)
		assert.Equal(t, 1, strings.Count(stdout, "\n"), stdout)
		assert.Equal(t, expected == ": ok", err == nil, stdout)
	}
}

func TestConvertRewritesOnlyTheTemplatesThatCreateRayJobs(t *testing.T) {
	stdout, warnings, err := call(t, newConvertCommand(), `apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
spec:
  templates:
  - {name: other, container: {image: busybox}} # stays
  - name: resource
    outputs: {parameters: [{name: id, valueFrom: {jsonPath: '{.status.jobId}'}}]}
    resource:
      action: create
      successCondition: status.jobStatus == SUCCEEDED
      manifest: |
        apiVersion: ray.io/v1
        kind: RayJob
        metadata: {labels: {kueue.x-k8s.io/queue-name: research}}
        spec:
          entrypoint: python a.py {{inputs.parameters.args}}
          entrypointNumGpus: {{inputs.parameters.gpus}}
          ttlSecondsAfterFinished: 60
          shutdownAfterJobFinishes: true
          jobId: mine
          rayClusterSpec:
            headGroupSpec: {template: {spec: {containers: [{name: ray, image: "corp/app:1"}]}}}
  - name: community
    plugin:
      ray:
        kind: RayJob
        spec: {entrypoint: python b.py, runtimeEnv: "env_vars: {A: 007}", clusterSelector: {ray.io/cluster: standing}}
`, "-")
	require.NoError(t, err)
	assert.Contains(t, stdout, "# stays")
	assert.YAMLEq(t, `apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
spec:
  templates:
  - {name: other, container: {image: busybox}}
  - name: resource
    outputs: {parameters: [{name: id, valueFrom: {supplied: {}}}]}
    plugin:
      rayshare:
        entrypoint: python a.py {{inputs.parameters.args}}
        driver: {gpus: "{{inputs.parameters.gpus}}"}
        sharing: {keep: always, keepFor: 60s}
        queue: {name: research}
        cluster:
          spec: {headGroupSpec: {template: {spec: {containers: [{name: ray, image: "corp/app:1"}]}}}}
  - name: community
    plugin:
      rayshare: {entrypoint: python b.py, runtimeEnv: "env_vars: {A: 007}", cluster: {existing: standing}}
`, stdout)
	for _, warning := range []string{"spec.jobId: is dropped", "outputs.parameters[id]"} {
		assert.Contains(t, warnings, warning)
	}
	assert.Equal(t, 2, strings.Count(warnings, "\n"), warnings)
	stdout, _, err = call(t, newValidateCommand(), stdout, "-")
	require.NoError(t, err, stdout)

	_, _, err = call(t, newConvertCommand(), "", "../../examples/argo/hello.yaml")
	require.ErrorContains(t, err, "there is no RayJob")
}

func TestExitCodes(t *testing.T) {
	for expected, status := range map[int]engine.Status{
		3:   {Phase: engine.Failed, ExitCode: new(3)},
		137: {Phase: engine.Failed, ExitCode: new(-9)},
		1:   {Phase: engine.Failed, ExitCode: new(0)},
		125: {Phase: engine.Error, ExitCode: new(0)},
	} {
		assert.Equal(t, expected, status.Code())
	}
}
