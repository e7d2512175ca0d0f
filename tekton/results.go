package tekton

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	pipelinev1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"github.com/tektoncd/pipeline/pkg/result"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
)

// DefaultResultsLimit leaves room in a container's 4 KB termination message for Tekton's own entries.
const DefaultResultsLimit = 3800

var resultName = regexp.MustCompile(pipelinev1.ResultNameFormat)

// resultKeys accepts "a, b" in one item too.
func (a Action) resultKeys() []string {
	return strings.FieldsFunc(strings.Join(a.Results, ","), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// Check finds mistakes in the param "results" before the job runs for nothing.
func (a Action) Check(task *Task) error {
	spec := task.taskRun.Status.TaskSpec
	for _, key := range a.resultKeys() {
		if !resultName.MatchString(key) {
			return fmt.Errorf("results: %q cannot be the name of a Tekton result; use letters, digits, - and _", key)
		}
		// Tekton drops a result that is not declared, without a word.
		if spec != nil && !slices.ContainsFunc(spec.Results, func(declared pipelinev1.TaskResult) bool { return declared.Name == key }) {
			return fmt.Errorf("results: the Task declares no result %q; add it to the Task's results", key)
		}
	}
	return nil
}

// WriteResults writes the step's outputs where Tekton collects them. It returns the status that the
// step ends with: a success becomes a failure if Tekton would lose a result that something needs.
func (t *Task) WriteResults(ctx context.Context, reader client.Reader, action Action, status engine.Status) (engine.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	// "kubectl debug" may have added a container while the job ran. The pod as first read is the next best.
	pod := &corev1.Pod{}
	if reader.Get(ctx, client.ObjectKeyFromObject(t.pod), pod) != nil || pod.UID != t.pod.UID {
		pod = t.pod
	}
	steps := stepContainers(pod)
	index := slices.IndexFunc(steps, action.runsIn)
	if index < 0 {
		return status, fmt.Errorf("pod %s has no container for the step %s", pod.Name, action.stepName())
	}
	writer := resultWriter{Action: action, pod: pod, own: steps[index], later: steps[index+1:]}
	if spec := t.taskRun.Status.TaskSpec; spec != nil {
		writer.declared = spec.Results
	}
	return writer.write(status)
}

// WriteResults is Task.WriteResults for a step that is alone in its pod.
func (a Action) WriteResults(status engine.Status) (engine.Status, error) {
	return resultWriter{Action: a, pod: &corev1.Pod{Spec: corev1.PodSpec{Containers: make([]corev1.Container, 1)}}}.write(status)
}

const outputsResult, errorResult = "outputs", "ray-error"

// results are the Task results and the step results that a step writes, by name.
type results struct{ task, step map[string]string }

// resultWriter knows what shares the room for a step's results, and what reads them.
type resultWriter struct {
	Action
	pod      *corev1.Pod
	own      stepContainer
	later    []stepContainer
	declared []pipelinev1.TaskResult
}

func (w resultWriter) taskFolder() string {
	return filepath.Join(filepath.Dir(w.stepsFolder()), "results")
}

func (w resultWriter) write(status engine.Status) (engine.Status, error) {
	chosen, note, err := w.choose(status.Outputs)
	if status.Message += note; err != nil {
		chosen = results{step: maps.Clone(status.Outputs.BuiltIn)}
		status.Message = err.Error() + "\n" + status.Message
		if status.Phase == engine.Succeeded {
			status.Phase = engine.Failed
		}
	}
	w.addMessage(chosen, status)
	for folder, values := range map[string]map[string]string{w.taskFolder(): chosen.task, filepath.Dir(w.OutputsPath): chosen.step} {
		for name, value := range values {
			//nolint:gosec // later steps may run as other users
			if err := os.WriteFile(filepath.Join(folder, name), []byte(value), 0o644); err != nil {
				return status, fmt.Errorf("writing a result: %w", err)
			}
		}
	}
	return status, nil
}

// addMessage puts the cause of a failure into the TaskRun's status, unless that would cost another result.
func (w resultWriter) addMessage(r results, status engine.Status) {
	if _, taken := w.taskResults(r)[errorResult]; taken || status.Phase == engine.Succeeded || r.step == nil {
		return
	}
	first, _, _ := strings.Cut(status.Message, "\n")
	if r.step[errorResult] = fmt.Sprintf("%.400s", first); w.checkSize(r, messageRoom(w.pod)) != nil {
		delete(r.step, errorResult)
	}
}

// choose returns the results to write, and lines for the step's message about those that will not arrive.
func (w resultWriter) choose(outputs engine.Outputs) (results, string, error) {
	all := results{task: map[string]string{}, step: map[string]string{outputsResult: outputs.JSON()}}
	maps.Copy(all.step, outputs.BuiltIn)
	for _, key := range w.resultKeys() {
		if value, found := outputs.Lookup(key); found {
			all.task[key] = value
		}
	}
	note, err := w.dropNamesakes(all)
	if err != nil {
		return all, "", err
	}
	tooLarge := w.checkSize(all, messageRoom(w.pod))
	if tooLarge == nil {
		return all, note, nil
	}
	listed := results{task: all.task, step: maps.Clone(all.step)}
	delete(listed.step, outputsResult)
	readLater := w.readLater(outputsResult)
	if len(w.resultKeys()) > 0 && !readLater && !w.takenByTask(outputsResult) && w.checkSize(listed, messageRoom(w.pod)) == nil {
		return listed, note + "\nThe step result \"outputs\" is left out, because Tekton has room only for the listed results.", nil
	}
	// Later steps read the files, so for them it does no harm if the kubelet cuts the message.
	if (readLater || len(outputs.Object) == 0) && w.messageIsSpare(all) && w.checkSize(all, maxMessage) == nil {
		return all, note + fmt.Sprintf("\nThis step's results will be missing from the TaskRun's status, "+
			"because Tekton has room for %d bytes from each of "+
			"the pod's %d containers. Later steps still get them.", messageRoom(w.pod), containerCount(w.pod)), nil
	}
	return all, "", tooLarge
}

// dropNamesakes takes out of r the step results that have the name of a Task result. Of two results with one
// name in a step's message, Tekton keeps only the step result.
func (w resultWriter) dropNamesakes(r results) (note string, err error) {
	if w.fromSidecarLogs() || w.reportedLater() {
		return "", nil
	}
	for _, name := range slices.Sorted(maps.Keys(w.taskResults(r))) {
		if _, taken := r.step[name]; !taken {
			continue
		}
		if w.readLater(name) || w.takenByTask(name) {
			return "", fmt.Errorf("the Task result %q has the name of one of this step's results, and Tekton would drop it; "+
				"give it another name", name)
		}
		delete(r.step, name)
		note += fmt.Sprintf("\nThe step result %q is left out, because Tekton would drop the Task result of that name for it.", name)
	}
	return note, nil
}

// checkSize says why r does not fit, if the step's termination message may have room bytes.
func (w resultWriter) checkSize(r results, room int) error {
	const advice = "write less, or list only the keys that you need under results"
	compress := slices.Contains(w.own.flags(), "-compress_termination_message=true")
	own := slices.Concat(entries(result.TaskRunResultType, r.task), entries(result.StepResultType, r.step))
	whole := slices.Concat(entries(result.TaskRunResultType, w.taskResults(r)), entries(result.StepResultType, r.step), tektonsEntries,
		w.artifacts())
	if size := messageSize(whole, compress); size > room && !w.fromSidecarLogs() {
		var share, earlier string
		if room < maxMessage {
			share = fmt.Sprintf(" from each of the pod's %d containers, init containers and sidecars included", containerCount(w.pod))
		}
		if len(whole) > len(own)+len(tektonsEntries) {
			earlier = ", with the Task results and artifacts of earlier steps"
		}
		return fmt.Errorf("the job's outputs take %d bytes as results%s, and Tekton has room for %d%s; %s", size, earlier, room, share, advice)
	}
	if size := messageSize(own, false); size > w.ResultsLimit {
		return fmt.Errorf("the job's outputs take %d bytes as results, and Tekton has room for %d, "+
			"by tekton.resultsLimit in rayshare's chart; %s", size, w.ResultsLimit, advice)
	}
	return nil
}

func (w resultWriter) fromSidecarLogs() bool { return w.own.flag("-result_from") == "sidecar-logs" }

// taskResults returns the Task results in the step's message: each step reports all that exist at its end.
func (w resultWriter) taskResults(r results) map[string]string {
	values := map[string]string{}
	for name := range strings.SplitSeq(w.own.flag("-results"), ",") {
		if value, err := os.ReadFile(filepath.Join(w.taskFolder(), name)); err == nil {
			values[name] = string(value)
		}
	}
	maps.Copy(values, r.task)
	return values
}

// artifacts returns the entry for the Task's artifacts, which each step reports too.
func (w resultWriter) artifacts() []result.RunResult {
	path := filepath.Join(filepath.Dir(w.stepsFolder()), "artifacts", "provenance.json")
	value, err := os.ReadFile(path)
	if err != nil {
		return nil
	}
	return []result.RunResult{{Key: path, Value: string(value), ResultType: result.TaskRunArtifactsResultType}}
}

// messageIsSpare reports whether the Task gets all its results even if this step's message is lost.
func (w resultWriter) messageIsSpare(r results) bool {
	return (len(r.task) == 0 || w.reportedLater()) && !slices.ContainsFunc(slices.Collect(maps.Keys(r.step)), w.takenByTask)
}

// reportedLater reports whether a later step will put the Task's results into its own message.
func (w resultWriter) reportedLater() bool {
	return slices.ContainsFunc(w.later, func(step stepContainer) bool { return !step.conditional() })
}

func (w resultWriter) reference(stepResult string) string {
	return "$(steps." + w.stepName() + ".results." + stepResult
}

func (w resultWriter) readLater(stepResult string) bool {
	return slices.ContainsFunc(w.later, func(step stepContainer) bool { return step.mentions(w.reference(stepResult)) })
}

// takenByTask reports whether a Task result has a step result as its value. Tekton takes that from the step's message.
func (w resultWriter) takenByTask(stepResult string) bool {
	return slices.ContainsFunc(w.declared, func(declared pipelinev1.TaskResult) bool {
		return declared.Value != nil && strings.Contains(declared.Value.StringVal, w.reference(stepResult))
	})
}
