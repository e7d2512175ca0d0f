package main

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	selector   = "clusterSelector: {ray.io/cluster: standing}"
	headOnly   = "{headGroupSpec: {template: {spec: {containers: [{name: ray, image: 'rayproject/ray:2.54.0'}]}}}}"
	rayJobHead = "apiVersion: ray.io/v1\nkind: RayJob\n"
)

func rayJobWith(fields string) string { return rayJobHead + "spec: {" + fields + "}\n" }

// converted returns the result of convert, which must be valid, and its warnings.
func converted(t *testing.T, text string) (string, string) {
	t.Helper()
	stdout, warnings, err := call(t, newConvertCommand(), text, "-")
	require.NoError(t, err)
	findings, _, err := call(t, newValidateCommand(), stdout, "-")
	assert.NoError(t, err, findings)
	return stdout, warnings
}

func TestConvertDealsWithTheOldPluginsOutputs(t *testing.T) {
	stdout, warnings := converted(t,
		workflowWith(`  - {name: main, steps: [[{name: a, template: job}], [{name: b, template: c, when: "{{steps.a.outputs.parameters.ray-job-status}} == x"}]]}
  - name: job
    plugin: {ray: {spec: {entrypoint: x, `+selector+`}}}
    outputs:
      parameters:
      - {name: ray-job-id, valueFrom: {supplied: {}}}
      - {name: ray-job-message, valueFrom: {supplied: {}}}
      - {name: ray-job-status, valueFrom: {supplied: {}}}
      - {name: constant, value: a}`))
	assert.NotContains(t, stdout, "ray-job-message")
	for _, name := range []string{"ray-job-id", "ray-job-status", "constant"} {
		assert.Contains(t, stdout, "name: "+name)
	}
	assert.Contains(t, warnings, "outputs.parameters[ray-job-message]: is dropped")
	assert.Contains(t, warnings, "outputs.parameters[ray-job-status]: was filled in by the plugin")
	assert.Equal(t, 2, strings.Count(warnings, "\n"), warnings)
}

func TestConvertLosesNoClusterInSilence(t *testing.T) {
	for _, key := range []string{"clusterSpec", "rayclusterSpec"} {
		stdout, warnings := converted(t, rayJobWith("entrypoint: x, shutdownAfterJobFinishes: true, "+key+": "+headOnly))
		assert.YAMLEq(t, "{entrypoint: x, cluster: {spec: "+headOnly+"}}", stdout)
		assert.Contains(t, warnings, "spec."+key+": is taken for rayClusterSpec")
	}
	_, warnings := converted(t, rayJobWith("entrypoint: x, ray: "+headOnly+", runtimeEnvYaml: a"))
	assert.Contains(t, warnings, "the step names no cluster")
	assert.Contains(t, warnings, `did you mean "runtimeEnvYAML"?`)
}

func TestConvertWarnsOfTheSubmittersVariables(t *testing.T) {
	job := func(fields string) string { return "{entrypoint: x, " + selector + ", " + fields + "}" }
	const variable = `runtimeEnvYAML: "env_vars: {A: $TOKEN}"`
	for _, text := range []string{rayJobHead + "spec: " + job(variable), workflowWith("  - plugin: {ray: {spec: " + job(variable) + "}}")} {
		_, warnings := converted(t, text)
		assert.Contains(t, warnings, "spec.runtimeEnvYAML: $TOKEN came from the submitter pod")
	}
	for _, fields := range []string{variable + ", submissionMode: HTTPMode", `runtimeEnvYAML: "env_vars: {A: b} # not $TOKEN"`} {
		_, warnings := converted(t, rayJobHead+"spec: "+job(fields))
		assert.Empty(t, warnings)
	}
}

func TestConvertDropsWhatBelongedToTheSubmittersImage(t *testing.T) {
	stdout, warnings := converted(t, rayJobWith("entrypoint: x, "+selector+
		", submitterPodTemplate: {spec: {containers: [{name: a, image: b, imagePullPolicy: Never, workingDir: /app}]}}"))
	assert.YAMLEq(t, "{entrypoint: x, cluster: {existing: standing}}", stdout)
	assert.Contains(t, warnings, "containers[0].imagePullPolicy: is dropped")
}

func TestConvertKeepsRetryingALostCluster(t *testing.T) {
	const template = "  - plugin: {ray: {spec: {entrypoint: x, " + selector + "}}}\n"
	stdout, warnings := converted(t, workflowWith(template+"    retryStrategy: {limit: 2}"))
	assert.Contains(t, stdout, "{limit: 2, retryPolicy: Always}")
	assert.Contains(t, warnings, "retryStrategy: got retryPolicy: Always")
	for text, warned := range map[string]bool{
		"    retryStrategy: {retryPolicy: OnFailure}":                                                true,
		"  retryStrategy: {limit: 2}":                                                                true,
		"  templateDefaults: {retryStrategy: {limit: 2}}":                                            true,
		"    retryStrategy: {expression: 'true'}":                                                    false,
		"    retryStrategy: {limit: 2}\n  templateDefaults: {retryStrategy: {retryPolicy: OnError}}": false,
	} {
		stdout, warnings := converted(t, workflowWith(template+text))
		assert.NotContains(t, stdout, "Always")
		assert.Equal(t, warned, strings.Contains(warnings, "no longer retries a lost cluster"), text)
	}
}

func TestConvertWarnsOnlyOfShellSyntaxThatTheSubmitterRan(t *testing.T) {
	for entrypoint, warned := range map[string]bool{
		`python -c "import ray; print(1 < 2)"`: false,
		`bash -c 'cd /app && echo $HOME'`:      false,
		"python a.py \\\n  --lr 1\n":           false,
		"python -c '\nimport ray\n'":           false,
		"A=1 python a.py {{= a > 1 ? b : c}}":  false,
		"cd /app && python a.py":               true,
		"python a.py > log":                    true,
		"python a.py\npython b.py":             true,
		`python a.py "$TOKEN"`:                 true,
		"python a.py `date`":                   true,
	} {
		_, warnings := converted(t, rayJobWith(fmt.Sprintf("entrypoint: %q, %s", entrypoint, selector)))
		assert.Equal(t, warned, strings.Contains(warnings, "spec.entrypoint"), entrypoint)
	}
	_, warnings := converted(t, rayJobWith("entrypoint: a && b, submissionMode: HTTPMode, "+selector))
	assert.Empty(t, warnings)
}

func TestConvertDropsWhatAnExistingClusterExcludes(t *testing.T) {
	stdout, warnings := converted(t, "metadata: {labels: {kueue.x-k8s.io/queue-name: a}}\n"+
		rayJobWith("entrypoint: x, ttlSecondsAfterFinished: 60, rayClusterSpec: "+headOnly+", "+selector))
	assert.YAMLEq(t, "{entrypoint: x, cluster: {existing: standing}}", stdout)
	assert.Equal(t, 3, strings.Count(warnings, "is dropped, since clusterSelector"), warnings)
}

func TestConvertPutsARayJobsMetadataOnItsCluster(t *testing.T) {
	stdout, warnings := converted(t,
		"metadata: {labels: {volcano.sh/queue-name: a, rayshare.dev/pool: b}, annotations: {ray.io/ft-enabled: 'true'}}\n"+
			rayJobWith("entrypoint: x, shutdownAfterJobFinishes: true, rayClusterSpec: "+headOnly))
	assert.YAMLEq(t, "{entrypoint: x, cluster: {spec: "+headOnly+", metadata: {labels: {volcano.sh/queue-name: a}, annotations: "+
		"{ray.io/ft-enabled: 'true'}}}}", stdout)
	assert.Contains(t, warnings, "metadata.labels[rayshare.dev/pool]: is dropped, since rayshare sets it; put it on the run")
}

func TestConvertDropsTheLabelsOfDeploymentTools(t *testing.T) {
	stdout, warnings := converted(t, "metadata: {labels: {app.kubernetes.io/instance: a, team: b}, annotations: "+
		"{argocd.argoproj.io/tracking-id: a, meta.helm.sh/release-name: a}}\n"+
		rayJobWith("entrypoint: x, shutdownAfterJobFinishes: true, rayClusterSpec: "+headOnly))
	assert.YAMLEq(t, "{entrypoint: x, cluster: {spec: "+headOnly+", metadata: {labels: {team: b}}}}", stdout)
	assert.Equal(t, 3, strings.Count(warnings, "for its own"))
}

func TestConvertTakesAnyLineEnd(t *testing.T) {
	text := "# about it\n" + rayJobWith("entrypoint: x, "+selector)
	expected, _ := converted(t, text)
	for _, end := range []string{"\r", "\r\n"} {
		stdout, _ := converted(t, strings.ReplaceAll(text, "\n", end))
		assert.Equal(t, expected, stdout)
	}
}

func TestConvertSaysWhyItLeavesARayJob(t *testing.T) {
	manifest := "kind: ConfigMap\n---\n" + rayJobWith("entrypoint: x, "+selector)
	_, warnings, err := call(t, newConvertCommand(), workflowWith(fmt.Sprintf("  - resource: {action: create, manifest: %q}", manifest)), "-")
	assert.ErrorContains(t, err, "no RayJob here can be converted")
	assert.Contains(t, warnings, "give the RayJob a template of its own")
}

func TestConvertKeepsComments(t *testing.T) {
	const rayJob = `# c01

# c02
apiVersion: ray.io/v1 # c03
kind: RayJob
metadata:
  name: a # c04
spec: # c05
  # about the entrypoint
  entrypoint: x # c06
  # c07
  shutdownAfterJobFinishes: true # c08
  activeDeadlineSeconds: 60 # c09
  runtimeEnvYAML: | # c10
    # c11
    pip: [a] # c12
  # c13
  rayClusterSpec: # c14
    # c15
    headGroupSpec: ` + "{template: {spec: {containers: [{name: ray, image: 'rayproject/ray:2.54.0'}]}}}" + ` # c16
    # c17
  # c18

# c19
`
	indented := func(spaces int) string {
		return strings.ReplaceAll("\n"+rayJob, "\n", "\n"+strings.Repeat(" ", spaces))
	}
	for _, text := range []string{
		"# c20\n---\n" + rayJob + "---\n# c21\n",
		"# c20\nkind: List # c21\nitems:\n-" + indented(2),
		"# c20\n\n" + workflowWith("  - name: a\n    # c21\n    resource: # c22\n      action: create # c23\n      manifest: |"+indented(8)),
		workflowWith("  - name: a\n    # c20\n    plugin:\n      # c21\n      ray:" + indented(8)),
	} {
		stdout, _ := converted(t, text)
		for _, comment := range regexp.MustCompile(`# c\d\d`).FindAllString(text, -1) {
			assert.Equal(t, 1, strings.Count(stdout, comment), "%s in\n%s", comment, stdout)
		}
		assert.Regexp(t, `# about the entrypoint\n *entrypoint: x # c06\n`, stdout)
	}
}
