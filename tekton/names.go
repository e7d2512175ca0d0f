package tekton

import (
	"regexp"
	"strings"

	"github.com/rayshare/rayshare/executor/inspect"
)

// matrixItem matches the end of the name that Tekton gives the TaskRun for an item of a matrix.
var matrixItem = regexp.MustCompile(`-(\d+)$`)

// StepName returns a step's name. An item of a matrix has its index after the task, as in "fit(2)/ray".
func StepName(step inspect.StoredStep) string {
	task, own, inPipeline := strings.Cut(step.Name, "/")
	taskRun := step.Holder.Name
	item := matrixItem.FindStringSubmatch(taskRun)
	if step.Run.Kind != pipelineRunKind || !inPipeline || item == nil {
		return step.Name
	}
	// The task's own name may end in a number.
	if strings.HasSuffix(taskRun, "-"+task) && !strings.HasSuffix(taskRun, "-"+task+item[0]) {
		return step.Name
	}
	return task + "(" + item[1] + ")/" + own
}
