package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/cmd/rayshare/internal/manifest"
)

func workflowWith(templates string) string {
	return "apiVersion: argoproj.io/v1alpha1\nkind: Workflow\nspec:\n  templates:\n" + templates + "\n"
}

// sized spares a cluster the warning that it has no resources.
const sized = "resources: {limits: {cpu: 1}}"

// onRay returns a step with further fields, whose cluster has the given version of Ray.
func onRay(version, fields string) string {
	return "entrypoint: x\ncluster: {image: 'rayproject/ray:" + version + "', head: {" + sized + "}}\n" + fields
}

func withGroup(group string) string {
	const pod = "template: {spec: {containers: [{name: ray, image: 'rayproject/ray:2.54.0', " + sized + "}]}}"
	return "{entrypoint: x, cluster: {spec: {headGroupSpec: {" + pod + "}, workerGroupSpecs: [{groupName: a, " + group + ", " + pod + "}]}}}"
}

func withPip(requirement string) string {
	return fmt.Sprintf("{entrypoint: x, runtimeEnv: {pip: [numpy, %q]}}", requirement)
}

// withArtifacts returns a workflow whose step has further fields, and so has its template.
func withArtifacts(step, template string) string {
	return workflowWith("  - {name: a, plugin: {rayshare: {entrypoint: x, " + step + "}}, " + template + "}")
}

func TestValidateKnowsFilesAndVariables(t *testing.T) {
	const code = "inputs: {artifacts: [{name: code, path: .}]}"
	for _, c := range [][2]string{
		{withArtifacts("", "inputs: {artifacts: [{name: in, path: /tmp/data}]}"),
			`inputs.artifacts[in].path: must be relative to the job's folder`},
		{withArtifacts("", "inputs: {artifacts: [{name: in}]}"), "inputs.artifacts[in].path: is required"},
		{withArtifacts("", "outputs: {artifacts: [{name: out, path: a/../../b}]}"), "outputs.artifacts[out].path: must stay within"},
		{withArtifacts("", "inputs: {artifacts: [{name: a, path: x}, {name: b, path: ./x/}]}"), "inputs.artifacts[b].path: is also that of a"},
		{withArtifacts("runtimeEnv: {working_dir: 's3://b/v1.zip'}", code), "and so does runtimeEnv.working_dir"},
		{withArtifacts("files: {byReference: [cod]}", code), `files.byReference[0]: the step has no artifact "cod"; did you mean "code"?`},
		{withArtifacts("files: {byReference: [a-b, a_b]}", "inputs: {artifacts: [{name: a-b}, {name: a_b}]}"),
			"would share $RAYSHARE_ARTIFACT_A_B"},
		{withArtifacts("files: {outputs: [a]}", code), "files.outputs: is for rayshare run"},
		{withArtifacts("passEnv: [A]", code), "passEnv: is for rayshare run"},
		{onRay("2.54.0", "files: {outputs: [/tmp/model]}"), "files.outputs[0]: must be relative"},
		{onRay("2.54.0", "files: {outputs: ['*.ckpt']}"), "files.outputs[0]: takes no wildcard"},
		{onRay("2.54.0", "passEnv: [TOKEN=hunter2]"), "passEnv[0]: must be a name"},
		{onRay("2.54.0", "env: [{name: my.token, value: hunter2}]"), "env[0].name: must be a name"},
		{onRay("2.54.0", "env: [{name: A, value: hunter2}]\nruntimeEnv: {env_vars: {A: b}}"), "A is also in runtimeEnv.env_vars"},
		{onRay("2.54.0", "env: [{name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]"), "put the variable under cluster.env"},
		{onRay("2.54.0", "env: [{name: A, valueFrom: {secretKeyRef: {name: s}}}]"), "env[0].valueFrom.secretKeyRef.key: must be"},
		{withArtifacts("", "outputs: {parameters: [{name: p, valueFrom: {path: /tmp/p}}]}"),
			`outputs.parameters[p].valueFrom.path: must be relative`},
		{withArtifacts("", "outputs: {artifacts: [{name: a, path: a, plugin: {name: own}}]}"), `outputs.artifacts[a]: has the field plugin`},
		{withArtifacts("env: [{name: A, value: '{{inputs.parameters.a}}'}, {name: B, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]",
			code), "put the variable under cluster.env"},
		{withArtifacts("", "outputs: {artifacts: [{name: out, path: a, s3: {key: 'x/{{pod.name}}'}}]}"), "write $(pod.name)"},
		{onRay("2.54.0", "envFrom: [{prefix: A}]"), "envFrom[0]: must have either"},
	} {
		stdout, _, err := call(t, newValidateCommand(), c[0], "-")
		assert.Error(t, err, c[0])
		assert.Contains(t, stdout, c[1])
		assert.NotContains(t, stdout, "hunter2")
	}
	stdout, _, err := call(t, newValidateCommand(),
		withArtifacts("", code+", serviceAccountName: team, tolerations: [], podSpecPatch: x, sidecars: [{name: s}], "+
			"outputs: {parameters: [{name: p, valueFrom: {jqFilter: .p}}, {name: q, valueFrom: {path: q.txt}}]}"), "-")
	require.NoError(t, err, stdout)
	assert.Equal(t, []string{"podSpecPatch: does not", "sidecars: does not", "outputs.parameters[p].valueFrom: does not"},
		regexp.MustCompile(`\S+: does not`).FindAllString(stdout, -1))
}

func TestValidateRefusesWhatCannotWork(t *testing.T) {
	for text, expected := range map[string]string{
		workflowWith("  - {name: a, rayshare: {entrypoint: x}}"):                        "rayshare: must stand below plugin",
		workflowWith("  - {name: a, steps: [[{inline: {rayshare: {entrypoint: x}}}]]}"): "rayshare: must stand below plugin",
		workflowWith("  - {name: a, plugins: {rayshare: {entrypoint: x}}}"):             `plugins: did you mean "plugin"?`,
		workflowWith("  - {name: a, plugin: {entrypoint: x}}"):                          "the step's fields go below rayshare",
		workflowWith("  - {name: a, plugin: {}}"): "plugin: is empty, so no plugin will run it; " +
			"with Hera",
		onRay("2.54.0", "image: a"): "image: unknown field; use cluster.image",
		onRay("2.54.0", "args: [a]"): "args: unknown field; " +
			"write the whole shell line as entrypoint",
		onRay("2.54.0", "runtimeEnv: {pip: {pakages: "+
			"[a]}}"): `runtimeEnv.pip.pakages: unknown field; did you mean "packages"?`,
		onRay("2.54.0", "runtimeEnv: {uv: {uv_check: true}}"):                              "runtimeEnv.uv.packages: is required",
		onRay("2.54.0", "runtimeEnv: {pip: {packages: [a], pip_check: maybe}}"):            "runtimeEnv.pip.pip_check: must be true or false",
		onRay("2.54.0", "runtimeEnv: {pip: [{torch: 2}]}"):                                 "runtimeEnv.pip[0]: must be text",
		onRay("2.54.0", "runtimeEnv: {pip: true}"):                                         "runtimeEnv.pip: must be a list",
		onRay("2.54.0", `runtimeEnv: {pip: '["numpy"'}`):                                   "runtimeEnv.pip: not valid YAML",
		onRay("2.54.0", "runtimeEnv: {conda: [numpy]}"):                                    "runtimeEnv.conda: must be",
		onRay("2.54.0", "runtimeEnv: {working_dir: 'http://files.example/a.zip'}"):         "runtimeEnv.working_dir: has a scheme",
		onRay("2.54.0", "runtimeEnv: {working_dir: 'https://files.example/team/app.git'}"): "runtimeEnv.working_dir: must name a .zip",
		onRay("2.54.0", "runtimeEnv: {py_modules: ['s3://b/a.whl', 's3://b/folder/']}"):    "runtimeEnv.py_modules[1]: must name a .zip or .whl",
		onRay("2.54.0", "runtimeEnv: {pip: {packages: [a], pip_chek: true}}"):              "runtimeEnv.pip.pip_chek: is unknown to Ray 2.54",
		onRay("2.54.0", "driver: {memory: '1e999'}"):                                       "driver.memory: must be a quantity",
		withPip("-e ."):                "runtimeEnv.pip[1]: names a relative path",
		withPip("-r requirements.txt"): "runtimeEnv.pip[1]: names a relative path",
	} {
		stdout, _, err := call(t, newValidateCommand(), text, "-")
		assert.Error(t, err, text)
		assert.Contains(t, stdout, expected)
		assert.NotContains(t, stdout, "warning")
	}
}

func TestValidateWarnsOfWhatMayBeMeant(t *testing.T) {
	const (
		token     = "{name: RAY_AUTH_TOKEN, value: s3cret}" //nolint:gosec // made up, for a warning
		image     = "image: 'rayproject/ray:2.54.0', head: {" + sized + "}"
		tidy      = "  - {name: tidy, plugin: {rayshare: {entrypoint: x}}}\n"
		reference = "apiVersion: argoproj.io/v1alpha1\nkind: Workflow\nspec: {workflowTemplateRef: {name: a}}\n"
	)
	for text, expected := range map[string]string{
		onRay("2.99.0", "runtimeEnv: {working_dir: "+
			"'http://files.example/v1.zip'}"): "runtimeEnv.working_dir: has a scheme",
		onRay("2.54.0", "runtimeEnv: {working_dir: "+
			"no-such-folder}"): "runtimeEnv.working_dir: stat no-such-folder",
		onRay("2.54.0", "runtimeEnv: {pip: no-such.txt}"): "runtimeEnv.pip: open no-such.txt",
		onRay("2.99.0", "runtimeEnv: {pip: {packages: [a], pip_chek: "+
			"true}}"): `runtimeEnv.pip.pip_chek: is unknown to Ray 2.54; did you mean "pip_check"?`,
		onRay("2.54.0", "runtimeEnv: {image_uri: app, pip: "+
			"[a]}"): "runtimeEnv.image_uri: goes only with env_vars and config",
		onRay("2.54.0", "submitter: {resources: {requests: {cpu: "+
			"10M}}}"): "submitter.resources.requests[cpu]: is 10000000 CPUs",
		"{entrypoint: x, cluster: {head: {resources: {limits: {cpu: " +
			"500M}}}}}": "cluster.head.resources.limits[cpu]: is 500000000 CPUs",
		"{entrypoint: x, cluster: {workers: [{replicas: 1, minReplicas: " +
			"2}]}}": "cluster.workers[0].replicas: is below minReplicas",
		withGroup("replicas: 1, minReplicas: " +
			"2"): "workerGroupSpecs[0].replicas: is below minReplicas",
		withGroup("replicas: 3, maxReplicas: " +
			"2"): "workerGroupSpecs[0].replicas: is above maxReplicas",
		"{entrypoint: x, cluster: {" + image + ", env: [" + token +
			"]}}": "cluster.env[0]: replaces the token",
		strings.Replace(withGroup("replicas: 1"), "ray, ", "ray, env: ["+token+"], ",
			1): "headGroupSpec.template.spec.containers[0].env[0]: replaces the token",
		"{entrypoint: x, cluster: {" + image +
			", env: [{name: RAY_AUTH_MODE, value: x}]}}": "cluster.env[0]: overrides cluster.auth",
		"{entrypoint: x, cluster: {" + image + ", auth: none, env: [{name: RAY_AUTH_MODE, value: token}, " + token +
			"]}}": "cluster.env[0]: makes Ray ask for a token",
		"{entrypoint: x, cluster: {labels: {rayshare.dev/pool: " +
			"a}}}": "cluster.labels[rayshare.dev/pool]: has no effect here",

		"{entrypoint: x, cluster: {image: a}}": "cluster.head.resources: is not given",
		"python: import ray\n  ray.init()":     "python: has its lines joined",
		"python: 'import ray\n  ray.init()'":   "python: has its lines joined",
		workflowWith("  - plugin:\n      rayshare:\n        python:\n          import ray\n          ray.init()"): "python: has its lines joined",
		workflowWith("  - {plugin: {rayshare: {entrypoint: x}}, jobTimeout: 1h}"):                                 "jobTimeout: is ignored",
		workflowWith("  - {plugin: {rayshare: {entrypoint: x}}, metadata: {labels: {rayshare.dev/pool: " +
			"a}}}"): "labels[rayshare.dev/pool]: has no effect here",
		reference + "metadata: {labels: {rayshare.io/pool: " +
			"a}}": `labels[rayshare.io/pool]: did you mean "rayshare.dev/pool"?`,
		reference + "metadata: {annotations: {rayshare.dev/pool: " +
			"a}}": "annotations[rayshare.dev/pool]: has no effect here",
		"{apiVersion: tekton.dev/v1, kind: PipelineRun, metadata: {labels: {rayshare.dev/pools: " +
			"a}}}": `did you mean "rayshare.dev/pool"?`,
		"{kind: ConfigMap, metadata: {name: rayshare}, data: {config.yaml: '', limits.yaml: " +
			"''}}": "data[limits.yaml]: is ignored",
		"defaults: {jobTimeout: 1h}\n---\nlimits: {maxWorkers: 1}": "is a second configuration",

		onRay("2.54.0", "runtimeEnv: {env_vars: {RAYSHARE_OUTPUTS: "+
			"/a}}"): "env_vars[RAYSHARE_OUTPUTS]: replaces the path",
		"profiles: {a: {cluster: {head: {resources: {limits: {cpu: " +
			"2M}}}}}}": "profiles[a].cluster.head.resources.limits[cpu]: is 2000000 CPUs",
		"{apiVersion: argoproj.io/v1alpha1, kind: CronWorkflow, metadata: {labels: {rayshare.dev/pool: " +
			"a}}}": "put it under spec.workflowMetadata",
		workflowWith(tidy + "  - {name: b, steps: [[{template: tidy}]]}\n  - dag: {tasks: [{name: c, hooks: {exit: {template: " +
			"b}}}]}"): "the exit hook of c has a Ray step",
	} {
		stdout, _, err := call(t, newValidateCommand(), text, "-")
		assert.NoError(t, err, stdout)
		assert.Contains(t, stdout, expected)
		assert.Equal(t, 1, strings.Count(stdout, ": warning: "), text+"\n"+stdout)
		assert.NotContains(t, stdout, "s3cret")
	}
}

func TestValidateIsQuietAboutWhatWorks(t *testing.T) {
	const commit = "0123456789abcdef0123456789abcdef01234567"
	for _, text := range []string{
		withPip("tool @ git+https://git.example/tool@" + commit),
		withPip("https://files.example/tool-1.0-py3-none-any.whl#sha256=" + commit),
		withPip("--extra-index-url https://files.example/simple"),
		withPip("ray[data]>=2.5 ; python_version < '3.13' # see https://docs.example/a"),
		withPip("tool @ git+https://git.example/tool@v1.2"),
		"{entrypoint: x, sharing: {scope: step}, runtimeEnv: {pip: [/a/b-1-py3-none-any.whl]}}",
		"{entrypoint: x, sharing: {scope: run}, runtimeEnv: {working_dir: 's3://b/a.zip'}}",
		"{entrypoint: x, runtimeEnv: {working_dir: 's3://b/a-1.4.zip', py_modules: ['s3://b/" + commit + ".zip']}}",
		workflowWith("  - plugin: {rayshare: {entrypoint: x, runtimeEnv: {working_dir: 's3://b/a.zip'}}}"),
		workflowWith("  - {name: a, retryStrategy: {}, plugin: {rayshare: {entrypoint: x}}}\n  - {name: b, steps: [[{template: " +
			"a}]]}\n  onExit: b"),
		onRay("2.54.0", "runtimeEnv: {working_dir: 'https://files.example/a.zip?signature=b', pip: {packages: /app/requirements.txt}}"),
		onRay("2.54.0", "runtimeEnv: {working_dir: ., conda: base}"),
		"{entrypoint: x, cluster: {image: 'rayproject/ray:2.54.0', head: {" + sized +
			"}, auth: none, env: [{name: RAY_AUTH_MODE, value: token}, " +
			"{name: RAY_AUTH_TOKEN, valueFrom: {secretKeyRef: {name: a, key: b}}}]}}",
		onRay("2.58.0", "runtimeEnv: {working_dir: 'local:///app'}"),
		"{apiVersion: tekton.dev/v1, kind: Task, spec: {steps: [{ref: {name: rayshare}, params: [{name: entrypoint, value: x}, {name: " +
			"directory, value: /src}]}]}}",
		"python: print('é', 1) # one line\n\n\njobTimeout: 1h",
		"python: \"print(1,\\t\\\"a\\\")\"\r\njobTimeout: 1h",
		"entrypoint: python a.py\n  --epochs 3",
		workflowWith("  - plugin: {rayshare: {entrypoint: x, runtimeEnv: {working_dir: 's3://{{item}}', pip: {packages: '{{item}}'}}}}"),
		workflowWith("  - plugin: {rayshare: {entrypoint: x, runtimeEnv: {pip: [a, '{{item}}']}}}") +
			"metadata: {labels: {rayshare: a, rayshare.dev/pool: b}}",
		"{apiVersion: tekton.dev/v1, kind: Task, spec: {steps: [{ref: {name: rayshare}, params: [{name: step, value: '{python: x, runtimeEnv: " +
			"{working_dir: /src}}'}]}]}}",
	} {
		stdout, _, err := call(t, newValidateCommand(), text, "-")
		assert.NoError(t, err, stdout)
		assert.Contains(t, stdout, ": ok")
		assert.NotContains(t, stdout, "warning")
	}
}

func TestWarningsAreInTheJSON(t *testing.T) {
	stdout, _, err := call(t, newValidateCommand(), "{entrypoint: x, cluster: {image: a}}", "-", "-o", "json")
	require.NoError(t, err)
	var findings []struct{ Warnings, Mistakes []string }
	require.NoError(t, json.Unmarshal([]byte(stdout), &findings))
	assert.Len(t, findings[0].Warnings, 1)
	assert.Empty(t, findings[0].Mistakes)
}

func TestNoPartOfTheConfigIsIgnored(t *testing.T) {
	const configMap = "{kind: ConfigMap, metadata: {name: rayshare}, data: {config.yaml: 'limits: {maxWorkers: %d}'}}\n---\n"
	for _, text := range []string{
		"defaults: {jobTimeout: 1h}\n---\nlimits: {maxWorkers: 1}",
		"version: 1\n---\nlimits: {maxWorkers: 1}",
		"defaults: {jobTimeout: 1h}\n---\nlimts: {maxWorkers: 1}",
		fmt.Sprintf(configMap+configMap, 1, 2),
	} {
		_, err := manifest.ReadConfig([]byte(text))
		assert.ErrorContains(t, err, "a second configuration", text)
	}
	// The chart renders the same ConfigMap for each namespace, among other objects.
	config, err := manifest.ReadConfig(fmt.Appendf(nil, configMap+configMap+"kind: Role", 1, 1))
	require.NoError(t, err)
	assert.EqualValues(t, 1, *config.Limits.MaxWorkers)
}

func TestConfigWithAWrongStandbyIsRefused(t *testing.T) {
	_, err := manifest.ReadConfig([]byte("profiles: {default: {cluster: {image: ray}}}\nstandby: [{schedule: '0 8 * * 1-5'}]"))
	assert.ErrorContains(t, err, "standby[0].schedule: names moments")
}

func TestEmptyListHasNoSteps(t *testing.T) {
	_, stderr, err := call(t, newValidateCommand(), "{apiVersion: v1, kind: List, items: []}", "-")
	require.NoError(t, err)
	assert.Contains(t, stderr, "has no rayshare steps")
}

func TestOversizedFilesAreRefused(t *testing.T) {
	aliases := func(name string) string { return "[" + strings.Repeat("*"+name+",", 100) + "]" }
	bomb := "{a: &a " + strings.Repeat("x", 1000) + ", b: &b " + aliases("a") + ", c: %s}"
	small := fmt.Sprintf(bomb, "[*b, *b, *b, *b, *b, *b, *b, *b, *b, *b]")
	for name, c := range map[string]struct{ text, expected string }{
		"long":                 {"entrypoint: x\n#" + strings.Repeat("x", 33<<20), "is larger than 32 MiB"},
		"dense":                {"kind: A\nx: [" + strings.Repeat("1,", 2_000_001) + "]", "has more than 2000000 values"},
		"aliases":              {"kind: A\nx: " + fmt.Sprintf(bomb, aliases("b")), "once its aliases are expanded"},
		"aliases in documents": {strings.Repeat("---\nkind: A\nx: "+small+"\n", 10), "once its aliases are expanded"},
	} {
		file := filepath.Join(t.TempDir(), "file.yaml")
		require.NoError(t, os.WriteFile(file, []byte(c.text), 0o600))
		stdout, _, err := call(t, newValidateCommand(), "", file)
		assert.Error(t, err, name)
		assert.Contains(t, stdout, c.expected, name)
		_, _, err = call(t, newConvertCommand(), c.text, "-")
		assert.ErrorContains(t, err, c.expected, name)
	}
	// Here the aliases are in text, and only show as each step is read.
	stdout, _, err := call(t, newValidateCommand(), strings.Repeat("---\nentrypoint: x\nruntimeEnv: 'nsight: "+small+"'\n", 100), "-")
	require.Error(t, err)
	assert.Contains(t, stdout, "-: the file is too large or too deep once its aliases are expanded")
}

func TestLongListOfWorkflowsPasses(t *testing.T) {
	workflow, err := os.ReadFile("../../examples/argo/shared-pi.yaml")
	require.NoError(t, err)
	status := "status:\n  nodes:\n" + strings.Repeat("  - {id: a, name: b, phase: Succeeded, type: Plugin, progress: 1/1}\n", 25)
	item := "-\n  " + strings.ReplaceAll(string(workflow)+status, "\n", "\n  ") + "\n"
	one, _, err := call(t, newValidateCommand(), "kind: List\nitems:\n"+item, "-")
	require.NoError(t, err)
	all, _, err := call(t, newValidateCommand(), "kind: List\nitems:\n"+strings.Repeat(item, 3000), "-")
	require.NoError(t, err)
	assert.Equal(t, 3000*strings.Count(one, ": ok"), strings.Count(all, ": ok"))
}
