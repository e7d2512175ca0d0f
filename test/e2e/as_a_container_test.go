//go:build e2e

package e2e

import (
	"archive/tar"
	"compress/gzip"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pipelinev1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"k8s.io/utils/ptr"
)

// These tests run the same programs in a container and on Ray, and compare what the engine then has.

const writesAll = "echo said so; echo 0.4 >score; echo weights >model"

// argoSides have what leads to a program's working directory, and the template's field that runs it.
var argoSides = []struct {
	prefix string
	runs   func(program string) string
}{
	{"/tmp/", func(program string) string {
		return fmt.Sprintf(`container: {image: "lab.local/busybox:1", workingDir: /tmp, command: [sh, -c, %q]}`, program)
	}},
	{"", func(program string) string { return fmt.Sprintf("plugin: {rayshare: {entrypoint: %q}}", program) }},
}

// argoOutcome is what Argo has of one attempt.
type argoOutcome struct {
	Phase                       wfv1.NodePhase
	ExitCode, Score, Model, Log string
}

func (s *scenario) argoOutcomes(wf *wfv1.Workflow) map[string]argoOutcome {
	outcomes := map[string]argoOutcome{}
	for _, node := range wf.Status.Nodes {
		if node.Type != wfv1.NodeTypePod && node.Type != wfv1.NodeTypePlugin {
			continue
		}
		outputs := ptr.Deref(node.Outputs, wfv1.Outputs{})
		outcome := argoOutcome{Phase: node.Phase, ExitCode: ptr.Deref(outputs.ExitCode, "")}
		for _, parameter := range outputs.Parameters {
			outcome.Score += string(ptr.Deref(parameter.Value, ""))
		}
		if model := outputs.GetArtifactByName("model"); model != nil && model.HasKey() {
			unzipped, err := gzip.NewReader(s.openStored(node, "model"))
			require.NoError(s, err)
			archive := tar.NewReader(unzipped)
			header, err := archive.Next()
			require.NoError(s, err)
			text, err := io.ReadAll(archive)
			require.NoError(s, err)
			outcome.Model = header.Name + ": " + string(text)
		}
		if log := outputs.GetArtifactByName("main-logs"); log != nil && log.HasKey() {
			// Each side adds lines of its own.
			outcome.Log = regexp.MustCompile(`(?m)^said .*$`).FindString(s.readStored(node, "main-logs"))
		}
		outcomes[node.DisplayName] = outcome
	}
	return outcomes
}

func argoProgram(name, prefix, runs, more string) string {
	return fmt.Sprintf(`
  - name: %s
    %s
    %s
    outputs:
      parameters: [{name: score, globalName: %[1]s, valueFrom: {path: %[4]sscore}}]
      artifacts: [{name: model, path: %[4]smodel}]`, name, runs, more, prefix)
}

const readsValue = `
  - {name: read, inputs: {parameters: [{name: value}]}, suspend: {duration: "0"}}`

func valuesRead(wf *wfv1.Workflow) map[string]string {
	read := map[string]string{}
	for _, node := range wf.Status.Nodes {
		if node.TemplateName == "read" && node.Inputs != nil {
			read[node.DisplayName] = node.Inputs.Parameters[0].Value.String()
		}
	}
	return read
}

func TestArgoHasTheSameOfARayStepAsOfAContainer(t *testing.T) {
	s := parallel(t)
	programs := [][3]string{
		{"succeeds", writesAll},
		{"fails", writesAll + "; exit 3"},
		{"killed", writesAll + `; test {{retries}} = 1 || timeout -s KILL 1 sleep 60`,
			`retryStrategy: {limit: 2, expression: 'lastRetry.exitCode == "137"'}`},
		{"forgets", "echo said so; echo 0.4 >score"},
	}
	var runs [2]*wfv1.Workflow
	for i, side := range argoSides {
		var steps, readers, handlers, templates string
		for _, p := range programs {
			steps += fmt.Sprintf("{name: %s, template: %[1]s, continueOn: {failed: true, error: true}},", p[0])
			templates += argoProgram(p[0], side.prefix, side.runs(p[1]), p[2])
			reader := `{name: %s-%s, template: read, arguments: {parameters: [{name: value, value: "%s"}]}},`
			readers += fmt.Sprintf(reader, "after", p[0], strings.ReplaceAll("{{steps.N.exitCode}} {{steps.N.outputs.parameters.score}}", "N", p[0]))
			handlers += fmt.Sprintf(reader, "exit", p[0], "{{workflow.outputs.parameters."+p[0]+"}}")
		}
		runs[i] = s.submit(commonPool,
			"spec:\n  archiveLogs: true\n  onExit: exit\n  templates:\n  - {name: main, steps: [["+steps+"], ["+readers+"]]}"+
				"\n  - {name: exit, steps: [["+handlers+"]]}"+readsValue+templates)
	}
	for _, wf := range runs {
		s.awaitEnd(wf, wfv1.WorkflowSucceeded)
	}
	container, ray := s.argoOutcomes(runs[0]), s.argoOutcomes(runs[1])
	assert.Equal(t, argoOutcome{wfv1.NodeFailed, "137", "0.4", "model: weights\n", "said so"}, container["killed(0)"])
	// The manual's table has this difference.
	assert.Equal(t, wfv1.NodeError, container["forgets"].Phase)
	container["forgets"] = argoOutcome{wfv1.NodeFailed, "1", container["forgets"].Score, container["forgets"].Model, container["forgets"].Log}
	read := valuesRead(runs[0])
	read["after-forgets"] = "1 0.4"
	assert.Equal(t, container, ray)
	assert.Equal(t, read, valuesRead(runs[1]))
}

func TestArgoHasTheSameOfAStepThatIsCutOff(t *testing.T) {
	t.Parallel()
	for _, stopped := range []bool{true, false} {
		t.Run(fmt.Sprint("stopped=", stopped), func(t *testing.T) {
			s := parallel(t)
			var outcomes [2]argoOutcome
			for i, side := range argoSides {
				var wf *wfv1.Workflow
				s.untilJobsBeatTheLimit(15*time.Second, func(limit time.Duration) bool {
					l, deadline := s.ledger(), fmt.Sprintf("activeDeadlineSeconds: %.0f", limit.Seconds())
					if stopped {
						deadline = ""
					}
					wf = s.submit(commonPool, "spec:\n  archiveLogs: true\n  onExit: exit\n  templates:\n  - {name: exit, suspend: {duration: '0'}}"+
						argoProgram("main", side.prefix, side.runs(writesAll+"; "+"wget -qO- "+l.url+"/write/ran/it; exec sleep 600"), deadline))
					if stopped {
						s.eventually("the program runs", func(c *assert.CollectT) { assert.Len(c, l.lines(), 1) })
						s.run("argo", "stop", wf.Name)
					}
					s.awaitEnd(wf, wfv1.WorkflowFailed)
					return len(l.lines()) == 1
				})
				assert.True(t, wf.Status.Nodes[wf.NodeID(wf.Name+".onExit")].Succeeded())
				outcomes[i] = s.argoOutcomes(wf)[wf.Name]
			}
			// The manual's table has these differences.
			if stopped {
				outcomes[0] = argoOutcome{Phase: outcomes[0].Phase}
			} else {
				outcomes[0].Score, outcomes[0].Model = "0.4", "model: weights\n"
			}
			assert.Equal(t, outcomes[0], outcomes[1])
		})
	}
}

func TestTektonHasTheSameOfARayStepAsOfAContainer(t *testing.T) {
	s := parallel(t)
	sides := []func(score, end string) string{
		func(score, end string) string {
			return fmt.Sprintf(`image: "lab.local/busybox:1", script: %q`,
				strings.ReplaceAll(score, "SCORE", "printf 0.4 >$(results.score.path)")+end)
		},
		func(score, end string) string {
			return fmt.Sprintf(`ref: {name: rayshare}, params: [{name: results, value: [score]}, {name: directory, value: /tekton/home}, {name: entrypoint, value: %q}]`,
				strings.ReplaceAll(score, "SCORE", `echo '{"score": 0.4}' >$RAYSHARE_OUTPUTS`)+end)
		},
	}
	var runs [2]*pipelinev1.PipelineRun
	for i, side := range sides {
		task := func(name, step string) string {
			return fmt.Sprintf("\n    - {name: %s, taskSpec: {results: [{name: score}], steps: [{name: work, %s}]}}", name, step)
		}
		runs[i] = s.pipelineRun(commonPool, "spec:\n  pipelineSpec:\n    tasks:"+
			task("succeeds", side("SCORE", ""))+task("fails", side("SCORE", "; exit 3"))+task("forgets", side("true", ""))+
			task("killed", "onError: continue, "+side("SCORE", "; timeout -s KILL 1 sleep 60; exit $?"))+`
    finally:
    - name: report
      params: [{name: seen, value: "$(tasks.succeeds.results.score) $(tasks.fails.results.score) $(tasks.killed.results.score) $(tasks.fails.status) $(tasks.status)"}]
      taskSpec: {params: [{name: seen}], results: [{name: score}], steps: [{name: work, image: "lab.local/busybox:1", script: "printf '$(params.seen)' >$(results.score.path)"}]}`)
	}
	outcomes := [2]map[string]string{{}, {}}
	for i, run := range runs {
		s.awaitReason(run, "Failed")
		for _, taskRun := range s.taskRunsOf(run) {
			step := taskRun.Status.Steps[0]
			outcomes[i][taskRun.Labels["tekton.dev/pipelineTask"]] = fmt.Sprint(taskRun.IsSuccessful(), " ", step.TerminationReason, " ",
				step.Terminated.ExitCode, " ", resultsOf(&taskRun))
		}
	}
	assert.Equal(t, "true Completed 0 map[score:0.4 0.4 0.4 Failed Failed]", outcomes[0]["report"])
	// The manual's table has this difference.
	assert.Equal(t, "true Completed 0 map[]", outcomes[0]["forgets"])
	outcomes[0]["forgets"] = "false Error 1 map[]"
	assert.Equal(t, outcomes[0], outcomes[1])
}
