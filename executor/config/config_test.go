package config

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/executor/validate"
)

const anyJob = "entrypoint: python train.py\n"

// platform is the golden sample of the configuration's format.
func platform(tb testing.TB) Config {
	text, err := os.ReadFile("testdata/config-v1.yaml")
	require.NoError(tb, err)
	config, err := Parse(text)
	require.NoError(tb, err)
	return config
}

func effective(t *testing.T, config Config, step string) spec.Spec {
	t.Helper()
	merged, err := config.Effective(spec.Source{Text: []byte(step)})
	require.NoError(t, err)
	return merged
}

func assertYAML[T any](t *testing.T, expected string, actual T) {
	t.Helper()
	text, err := yaml.Marshal(actual)
	require.NoError(t, err)
	assert.YAMLEq(t, expected, string(text))
}

func TestBuiltInDefaults(t *testing.T) {
	assertYAML(t, `
entrypoint: x
startTimeout: 15m
cluster: {image: "rayproject/ray:2.54.0", workers: [{name: workers, replicas: 1}]}
sharing: {scope: labels, idleTimeout: 5m, keep: never, keepFor: 24h, leftovers: remove, keepPaths: [~/.cache]}
submitter: {mode: pod, resources: {requests: {cpu: 10m, memory: 64Mi}, limits: {memory: 128Mi}}}
`, effective(t, Config{}, `{entrypoint: x, cluster: {image: "rayproject/ray:2.54.0", workers: [{}]}}`))
}

func TestLaterSourcesWin(t *testing.T) {
	merged := effective(t, platform(t), `
entrypoint: x
profile: gpu
runtimeEnv: {pip: [jax], env_vars: {B: step}}
sharing: {labelKeys: [project]}
cluster:
  workers:
  - {name: extra, replicas: 0}
  - {name: gpu, resources: {limits: {memory: 32Gi}}}
`)
	assertYAML(t, "{pip: [jax], env_vars: {A: defaults, B: step}}", merged.RuntimeEnv)
	assertYAML(t, `
- {name: extra, replicas: 0}
- {name: gpu, replicas: 2, resources: {limits: {memory: 32Gi, nvidia.com/gpu: "1"}}}
- {name: cpu, replicas: 1}
`, merged.Cluster.Workers)
	assert.Equal(t, []string{"project", "team"}, merged.Sharing.LabelKeys, "a step cannot drop the platform's label keys")
	assert.Equal(t, "2h", merged.JobTimeout.String())
	assert.Equal(t, []string{"uv"},
		effective(t, platform(t), "{entrypoint: x, profile: gpu, runtimeEnv: {uv: [jax]}}").RuntimeEnv.Installers())
}

const wholeSpec = `spec: {headGroupSpec: {template: {spec: {containers: [{name: ray, image: "rayproject/ray:2.53.0"}]}}}}`

func TestClusterFormsReplaceEachOther(t *testing.T) {
	config := platform(t)
	assertYAML(t, wholeSpec, effective(t, config, "{entrypoint: x, profile: gpu, cluster: {"+wholeSpec+"}}").Cluster)
	assertYAML(t, `{image: "rayproject/ray:2.54.0"}`,
		effective(t, config, `{entrypoint: x, profile: whole, cluster: {image: "rayproject/ray:2.54.0"}}`).Cluster)
	assert.Empty(t, effective(t, config, "{entrypoint: x, profile: gpu, cluster: {workers: []}}").Cluster.Workers)

	merged, err := effective(t, config, "{entrypoint: x, profile: whole, cluster: {spec: {rayVersion: 2.55.0}}}").Cluster.RayClusterSpec()
	require.NoError(t, err)
	assert.Equal(t, []string{"2.55.0", "rayproject/ray:2.53.0"},
		[]string{merged.RayVersion, merged.HeadGroupSpec.Template.Spec.Containers[0].Image})
}

func TestTokenAuthenticationIsOnWhereRayHasIt(t *testing.T) {
	for cluster, token := range map[string]bool{
		`{image: "rayproject/ray:2.54.0-py311-gpu"}`:         true,
		`{image: "mirror.example/ray-ml:2.52.0.abc123-gpu"}`: true,
		`{image: "corp/trainer:7", rayVersion: 2.54.0}`:      true,
		`{image: "corp/trainer:2.1.0"}`:                      true,
		`{` + wholeSpec + `}`:                                true,
		// The profile's rayVersion describes the profile's image.
		`{image: "rayproject/ray:2.46.0"}`:             false,
		`{image: "rayproject/ray:2.54.0", auth: none}`: false,
	} {
		merged, err := effective(t, platform(t), "{entrypoint: x, cluster: "+cluster+"}").Cluster.RayClusterSpec()
		require.NoError(t, err)
		assert.Equal(t, token, merged.AuthOptions != nil, cluster)
	}
}

func TestHeadOffersNoCPUsIfThereAreWorkers(t *testing.T) {
	for cluster, cpus := range map[string]string{
		`{}`:              "",
		`{workers: [{}]}`: "0",
		`{workers: [{}], head: {rayStartParams: {num-cpus: 2}}}`: "2",
	} {
		merged, err := effective(t, platform(t), "{entrypoint: x, cluster: "+cluster+"}").Cluster.RayClusterSpec()
		require.NoError(t, err)
		assert.Equal(t, cpus, merged.HeadGroupSpec.RayStartParams["num-cpus"], cluster)
	}
}

func TestSubmitterDefaultsMakeWayForTheStep(t *testing.T) {
	for given, expected := range map[string]string{
		"{requests: {memory: 1Gi}}": "{requests: {cpu: 10m, memory: 1Gi}, limits: {memory: 1Gi}}",
		"{limits: {memory: 48Mi}}":  "{requests: {cpu: 10m, memory: 48Mi}, limits: {memory: 48Mi}}",
	} {
		assertYAML(t, expected, effective(t, platform(t), "{entrypoint: x, submitter: {resources: "+given+"}}").Submitter.Resources)
	}
}

func errorsIn(t *testing.T, config Config, source spec.Source) []string {
	t.Helper()
	_, err := config.Effective(source)
	var invalid *spec.InvalidError
	require.ErrorAs(t, err, &invalid)
	return invalid.Mistakes
}

func TestMistakesNameTheFieldAndTheFix(t *testing.T) {
	const image = `image: "rayproject/ray:2.54.0"`
	for step, mistake := range map[string]string{ //nolint:gosec // "auth: token" is no credential
		"entrypoint:\npython: >\n  import ray\n  # go\n  ray.init()": `python: has its lines joined`,
		"entrypoint: ' '":                     "entrypoint: is required",
		"entrypoint: [python, a.py]":          "entrypoint: must be text",
		"jobTimeOut: 1h":                      `jobTimeOut: unknown field; did you mean "jobTimeout"?`,
		"runtime_env: {}":                     `runtime_env: unknown field; did you mean "runtimeEnv"?`,
		"jobTimeout: 90":                      "jobTimeout: must be a duration with a unit",
		"startTimeout: 0s":                    "startTimeout: must be longer than zero",
		"profile: gpus":                       `profile: the ConfigMap rayshare has no profile "gpus"; did you mean "gpu"?`,
		"driver: {gpus: half}":                "driver.gpus: must be a number",
		"driver: {memory: 1GB}":               "driver.memory: must be a quantity",
		"runtimeEnv: {env_vars: {A=B: c}}":    "runtimeEnv.env_vars[A=B]: is not a valid name",
		"sharing: {scope: all}":               "sharing.scope: must be one of labels, run",
		"sharing: {labelKeys: ['a b']}":       `sharing.labelKeys: "a b" is not a label key`,
		"submitter: {mode: sidecar}":          "submitter.mode: must be one of pod, inline",
		"cluster: {auth: password}":           "cluster.auth: must be one of token, none",
		"cluster: {workers: [{}, {}]}":        "cluster.workers[1].name: is the name of another group",
		"cluster: {workers: [{name: a_b}]}":   "cluster.workers[0].name: must be letters, digits and dashes",
		"cluster: {workers: [{replicas: x}]}": "cluster.workers[0].replicas: must be a whole number",
		"python: print(1)":                    "python: excludes entrypoint",
		"runtimeEnv: {pip: [a], uv: [b]}":     "runtimeEnv: has pip and uv",
		"driver: {memory: 512m}":              "driver.memory: is less than 1Mi",
		"cluster: {head: {resources: {limits: {nvidia.com/gpu: 0.5}}}}": "must be a whole number",
		"cluster: {volumeMounts: [{name: data, mountPath: /data}]}":     "cluster.volumeMounts[0]: names a volume",
		"profile: gpu\ncluster: {workers: [{replicas: 4}]}":             "cluster.workers[0].name: is required",
		"prewarm: true":                     "prewarm: runs no job",
		"sharing: {maxClusters: 0}":         "sharing.maxClusters: must be at least 1",
		"sharing: {maxClusters: 2}":         "sharing.maxClusters: needs sharing.maxJobs",
		"sharing: {priority: 2}":            "and so needs sharing.maxJobs",
		"sharing: {priority: -1}":           "sharing.priority: orders the steps that wait",
		"sharing: {workersIdleTimeout: 0s}": "sharing.workersIdleTimeout: must be longer than zero",
		"sharing: {maxJobs: 0}":             "sharing.maxJobs: must be at least 1",
		"sharing: {keepFor: always}": "sharing.keepFor: must be a duration with a unit, " +
			"such as 90s, 1h30m or 2d, or forever",
		"runtimeEnv: {working_dir: ./src}":                                       "runtimeEnv.working_dir: is a local path",
		"runtimeEnv: {pip: requirements.txt}":                                    "runtimeEnv.pip: is a local path",
		"cluster: {workers: [{maxReplicas: 4}]}":                                 "cluster.autoscaling: must be true",
		"cluster: {existing: standing}\nsharing: {idleTimeout: 1m}":              "sharing: does not apply to cluster.existing",
		"cluster: {autoscaling: true, workers: [{replicas: 5, maxReplicas: 4}]}": "cluster.workers[0].replicas: must be between",
		"cluster: {spec: {}}": "cluster.spec.headGroupSpec.template.spec.containers: " +
			"must have Ray's container",
		"cluster: {" + image + ", " + wholeSpec + "}":                          "cluster: has both the short form",
		`cluster: {image: "rayproject/ray:2.40.0", auth: token}`:               "cluster.auth: token needs Ray 2.52.0 or later",
		"cluster: {head: {resources: {limits: {gpu: 1}}}}":                     "cluster.head.resources.limits[gpu]: is not a resource",
		"cluster: {head: {resources: {requests: {cpu: 2}, limits: {cpu: 1}}}}": "cluster.head.resources.requests[cpu]: is above the limit of 1",
		"submitter: {podTemplate: {spec: {containers: [{command: [sh]}]}}}": "submitter.podTemplate.spec.containers[0]: " +
			"must not set image, command or args",
		"submitter: {podTemplate: {spec: {tolerations: [{kee: " +
			"a}]}}}": `submitter.podTemplate.spec.tolerations[0].kee: unknown field; did you mean "key"?`,
	} {
		if !strings.HasPrefix(step, "entrypoint") {
			step += "\nentrypoint: x"
		}
		mistakes := errorsIn(t, platform(t), spec.Source{Text: []byte(step)})
		require.Len(t, mistakes, 1, step)
		assert.Contains(t, mistakes[0], mistake)
	}
}

func TestAllMistakesAreListedAtOnce(t *testing.T) {
	var paths []string
	step := `{entrypoint: x, colour: red, driver: {cpus: -1}, cluster: {image: "corp/app:7", rayVersion: 2.1.0}}`
	for _, mistake := range errorsIn(t, Config{}, spec.Source{Text: []byte(step)}) {
		path, _, _ := strings.Cut(mistake, ":")
		paths = append(paths, path)
	}
	assert.Equal(t, []string{"colour", "driver.cpus", "cluster.rayVersion"}, paths)
}

func TestBrokenConfigNamesItsMistake(t *testing.T) {
	for text, mistake := range map[string]string{
		"profiles: {gpu: {cluster: {imagee: x}}}": `profiles[gpu].cluster.imagee: unknown field; did you mean "image"?`,
		"profiles: {a: {profile: b}}":             "profiles[a].profile: a profile cannot name another",
		"{version: 2, novelty: true}":             "version: must be 1",
		"defaults: [":                             "not valid YAML",
	} {
		_, err := Parse([]byte(text))
		require.ErrorContains(t, err, "invalid config.yaml in the ConfigMap rayshare: "+mistake)
	}
}

func TestValidateBlamesTheConfigForItsOwnValues(t *testing.T) {
	require.NoError(t, platform(t).Validate())
	config, err := Parse([]byte("{defaults: {sharing: {keep: onfailure}}, profiles: {a: {submitter: {mode: Pod}}}}"))
	require.NoError(t, err)
	assert.Regexp(t, `^invalid config.yaml:\n- defaults.sharing.keep: .*\n- profiles\[a\].submitter.mode: .*$`, config.Validate().Error())
}

func TestDurations(t *testing.T) {
	for text, expected := range map[string]time.Duration{
		"90s": 90 * time.Second, "1h30m": 90 * time.Minute, "1h 30m": 90 * time.Minute, "2d": 48 * time.Hour,
		"1.5d": 36 * time.Hour, "1d12h": 36 * time.Hour, "0": 0, "10m": 10 * time.Minute, "10h": 10 * time.Hour,
	} {
		var d, again spec.Duration
		require.NoError(t, json.Unmarshal([]byte(`"`+text+`"`), &d), text)
		assert.Equal(t, expected, time.Duration(d), text)
		require.NoError(t, json.Unmarshal([]byte(`"`+d.String()+`"`), &again), d.String())
		assert.Equal(t, d, again)
	}
	for _, text := range []string{`"5"`, `5`, `"-1s"`, `"1d-1h"`, `""`, `"d"`, `"99999999d"`, `true`} {
		assert.Error(t, new(spec.Duration).UnmarshalJSON([]byte(text)), text)
	}
}

func FuzzEffective(f *testing.F) {
	f.Add("entrypoint: x\nprofile: gpu\ncluster: {workers: [{name: gpu, replicas: '3'}, null]}", false)
	f.Add(`{"entrypoint": "x", "runtimeEnv": "pip: [a]", "driver": {"gpus": "0.5"}}`, true)
	f.Add("a: &a {<<: *a}\ncluster: {"+wholeSpec+"}", false)
	config := platform(f)
	f.Fuzz(func(t *testing.T, text string, fromEngine bool) {
		merged, err := config.Effective(spec.Source{Text: []byte(text), FromEngine: fromEngine})
		if err != nil {
			require.ErrorAs(t, err, new(*spec.InvalidError))
			return
		}
		// A step that is accepted can be frozen in a record, and asks for the same cluster afterwards.
		frozen, err := json.Marshal(merged)
		require.NoError(t, err)
		var thawed spec.Spec
		require.NoError(t, json.Unmarshal(frozen, &thawed))
		require.Empty(t, validate.Step(&thawed))
		again, err := json.Marshal(thawed)
		require.NoError(t, err)
		assert.JSONEq(t, string(frozen), string(again))
	})
}

func TestGroupOptionsGoOnTopOfTheClusters(t *testing.T) {
	merged, err := effective(t, platform(t), anyJob+`
cluster:
  autoscaling: true
  env: [{name: A, value: all}, {name: B, value: all}]
  labels: {a: all}
  tolerations: [{key: all}]
  serviceAccountName: all
  rayStartParams: {a: all}
  workers:
  - {name: gpu, minReplicas: 1, maxReplicas: 3, env: [{name: A, value: own}], labels: {b: own}, tolerations: [{key: own}], rayStartParams: {a: own}}
`).Cluster.RayClusterSpec()
	require.NoError(t, err)
	assertYAML(t, `
groupName: gpu
replicas: 1
minReplicas: 1
maxReplicas: 3
rayStartParams: {a: own}
scaleStrategy: {}
template:
  metadata: {labels: {a: all, b: own}}
  spec:
    serviceAccountName: all
    tolerations: [{key: all}, {key: own}]
    containers: [{name: ray-worker, image: "corp/ray-base:7", resources: {}, env: [{name: A, value: own}, {name: B, value: all}]}]
`, merged.WorkerGroupSpecs[0])
	assert.Equal(t, "all", merged.HeadGroupSpec.Template.Spec.Containers[0].Env[0].Value)
}

func TestWithoutACRDOnlyLikelySlipsInAWholeSpecAreMistakes(t *testing.T) {
	review := func(fields string) (Review, error) {
		return Config{}.Review(Draft{Source: spec.Source{Text: []byte(
			"{entrypoint: x, cluster: {spec: {headGroupSpec: {template: {spec: {containers: [{name: ray, image: a, resources: {limits: {cpu: " +
				"1}}}]}}}, " + fields + "}}}")}})
	}
	for fields, mistake := range map[string]string{"rayVerson: a": `did you mean "rayVersion"?`,
		"image: a": "cluster.spec.image: unknown field", "idleSuspend: true": "knows nothing of locks"} {
		_, err := review(fields)
		require.ErrorContains(t, err, mistake)
	}
	known, err := review("gcsFaultToleranceOptions: {activePassiveHeadOptions: {enabled: true}}")
	require.NoError(t, err)
	assert.Empty(t, known.Warnings)
	novel, err := review("teleport: true")
	require.NoError(t, err)
	assert.Contains(t, strings.Join(novel.Warnings, ""), "cluster.spec.teleport: is no field of KubeRay 1.8")
}

func TestClusterWithoutResourcesGetsAWarning(t *testing.T) {
	for cluster, warnings := range map[string]int{"{image: a}": 1, "{image: a, head: {resources: {limits: {cpu: 1}}}}": 0,
		"{existing: a}": 0, "{workers: []}": 0} {
		review, err := Config{}.Review(Draft{UnknownConfig: true, Source: spec.Source{Text: []byte("{entrypoint: x, cluster: " + cluster + "}")}})
		require.NoError(t, err)
		assert.Equal(t, warnings, strings.Count(strings.Join(review.Warnings, ""), "cluster.head.resources: is not given"), cluster)
	}
}

func TestSettingThatWouldDropNoWorkersGetsAWarning(t *testing.T) {
	for fields, warning := range map[string]string{
		"sharing: {workersIdleTimeout: 1m}":                             "^$",
		"sharing: {workersIdleTimeout: 5m}":                             `^sharing.workersIdleTimeout: has no effect, .*idleTimeout \(5m\)`,
		"sharing: {workersIdleTimeout: 1m}, queue: {name: a}":           "^sharing.workersIdleTimeout: has no effect in a queue",
		"sharing: {keep: always, keepWorkers: false}, queue: {name: a}": "^sharing.keepWorkers: has no effect in a queue",
	} {
		review, err := Config{}.Review(Draft{UnknownConfig: true,
			Source: spec.Source{Text: []byte("{entrypoint: x, cluster: {image: a, head: {resources: {limits: {cpu: 1}}}}, " + fields + "}")}})
		require.NoError(t, err)
		assert.Regexp(t, warning, strings.Join(review.Warnings, ""), fields)
	}
}
