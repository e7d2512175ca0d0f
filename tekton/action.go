package tekton

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/spec"
)

// The StepAction puts its params into these variables.
const (
	stepVariable       = "RAYSHARE_STEP"
	entrypointVariable = "RAYSHARE_ENTRYPOINT"
	containerPrefix    = "step-"
)

// Action is one use of the StepAction "rayshare".
type Action struct {
	// OutputsPath is the path of the step result "outputs": <root>/steps/<container>/results/outputs.
	// Nothing else tells a step its own name.
	OutputsPath string
	// Results lists the outputs to write as Task results.
	Results []string
	// ResultsLimit is the most bytes of results that the step writes. Its pod may leave less room.
	ResultsLimit int
}

func (a Action) stepFolder() string  { return filepath.Dir(filepath.Dir(a.OutputsPath)) }
func (a Action) stepsFolder() string { return filepath.Dir(a.stepFolder()) }

func (a Action) stepName() string {
	return strings.TrimPrefix(filepath.Base(a.stepFolder()), containerPrefix)
}

func (a Action) runsIn(step stepContainer) bool {
	return slices.ContainsFunc(step.Args, func(arg string) bool { return strings.HasSuffix(arg, "="+a.OutputsPath) })
}

// Step returns the step that the action's params describe.
//
// They are read from the pod's spec, and not from the environment: the kubelet turns $$ into $ and
// expands $(NAME) there, which would change the user's command.
func (a Action) Step(task *Task) (engine.Step, error) {
	steps := stepContainers(task.pod)
	index := slices.IndexFunc(steps, a.runsIn)
	if index < 0 {
		return engine.Step{}, fmt.Errorf("pod %s has no container for the step %s", task.pod.Name, a.stepName())
	}
	var texts [2]string
	for i, name := range []string{stepVariable, entrypointVariable} {
		for _, variable := range steps[index].Env {
			if variable.Name == name {
				texts[i] = variable.Value
			}
		}
		var err error
		if texts[i], err = a.fillInStepResults(texts[i]); err != nil {
			return engine.Step{}, err
		}
	}
	source := spec.Source{Text: []byte(texts[0]), Entrypoint: texts[1], LocalFiles: true}
	step := task.Step(steps[index].Name, a.stepName(), source)
	step.RequiredOutputs = a.resultKeys()
	step.Foreground = &engine.Foreground{Container: &engine.Container{Pod: task.pod.Name, Name: step.Holder.Step}}
	return step, nil
}

// stepResult matches $(steps.NAME.results.RESULT), with .KEY or [INDEX] after it or not.
var stepResult = regexp.MustCompile(`\$\(steps\.([\w-]+)\.results\.([\w-]+)(?:\.([^)]+)|\[(\d+)\])?\)`)

// fillInStepResults does for the text from the pod's spec what Tekton does for the environment.
func (a Action) fillInStepResults(text string) (string, error) {
	var problems []error
	text = stepResult.ReplaceAllStringFunc(text, func(reference string) string {
		parts := stepResult.FindStringSubmatch(reference)
		value, err := os.ReadFile(filepath.Join(a.stepsFolder(), containerPrefix+parts[1], "results", parts[2]))
		picked := string(value)
		if err == nil && parts[3]+parts[4] != "" {
			picked, err = pick(value, parts[3], parts[4])
		}
		if err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", reference, err))
		}
		return picked
	})
	return text, errors.Join(problems...)
}

// pick returns one key of an object result, or one item of an array result.
func pick(result []byte, key, index string) (string, error) {
	if key != "" {
		if value, found := (engine.Outputs{Object: result}).Lookup(key); found {
			return value, nil
		}
		return "", errors.New("the result is no JSON object with that key")
	}
	var items []string
	i, err := strconv.Atoi(index)
	if err != nil || json.Unmarshal(result, &items) != nil || i >= len(items) {
		return "", errors.New("the result is no array with that index")
	}
	return items[i], nil
}
