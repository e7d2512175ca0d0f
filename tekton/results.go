package tekton

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"

	pipelinev1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"

	"github.com/rayshare/rayshare/executor"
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
// step ends with: a success becomes a failure if Tekton has no room.
func (a Action) WriteResults(status executor.Status) (executor.Status, error) {
	builtIn := map[string]string{}
	for name, value := range status.Outputs.BuiltIn {
		builtIn[filepath.Join(filepath.Dir(a.OutputsPath), name)] = value
	}
	listed := maps.Clone(builtIn)
	for _, key := range a.resultKeys() {
		if value, found := status.Outputs.Lookup(key); found {
			listed[filepath.Join(filepath.Dir(a.stepsFolder()), "results", key)] = value
		}
	}
	files := maps.Clone(listed)
	files[a.OutputsPath] = status.Outputs.JSON()

	switch size := encodedSize(files); {
	case size <= a.ResultsLimit:
	case len(a.resultKeys()) > 0 && encodedSize(listed) <= a.ResultsLimit:
		files = listed
		status.Message += "\nThe step result \"outputs\" is left out, because Tekton has room only for the listed results."
	default:
		files, status.Phase = builtIn, executor.Failed
		status.Message = fmt.Sprintf("the job's outputs take %d bytes as results, and Tekton has room for %d; "+
			"write less, or list only the keys that you need under results\n%s", size, a.ResultsLimit, status.Message)
	}
	for path, value := range files {
		if err := os.WriteFile(path, []byte(value), 0o644); err != nil { //nolint:gosec // later steps may run as other users
			return status, fmt.Errorf("writing a result: %w", err)
		}
	}
	return status, nil
}

// encodedSize returns how much of the termination message the results take.
func encodedSize(files map[string]string) int {
	const entryOverhead = len(`{"key":"","value":,"type":1},`)
	size := 0
	for path, value := range files {
		quoted, _ := json.Marshal(value) //nolint:errchkjson // text always encodes
		size += entryOverhead + len(filepath.Base(path)) + len(quoted)
	}
	return size
}
