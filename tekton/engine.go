// Package tekton translates between Tekton and steps: the StepAction and the sidecar in a TaskRun's
// pod, and for the controller, when a PipelineRun, a TaskRun or one of its steps is over.
package tekton

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	pipelinev1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor"
	"github.com/rayshare/rayshare/sharing"
)

const (
	taskRunKind     = pipeline.TaskRunControllerName
	pipelineRunKind = pipeline.PipelineRunControllerName
)

// Engine is Tekton as the janitor sees it.
type Engine struct{}

var _ executor.Engine = Engine{}

// Name implements executor.Engine.
func (Engine) Name() string { return "tekton" }

// Alive implements executor.Engine.
func (Engine) Alive(ctx context.Context, reader client.Reader, namespace string, holder sharing.Holder) (bool, error) {
	if holder.Kind == pipelineRunKind {
		_, alive, err := readPipelineRun(ctx, reader, namespace, holder.Name, holder.UID)
		return alive, err
	}
	var taskRun pipelinev1.TaskRun
	if err := reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: holder.Name}, &taskRun); err != nil {
		return false, client.IgnoreNotFound(err)
	}
	exited := slices.ContainsFunc(taskRun.Status.Steps, func(step pipelinev1.StepState) bool {
		return step.Container == holder.Step && step.Terminated != nil
	})
	retried := holder.Step != "" && holder.Attempt != strconv.Itoa(len(taskRun.Status.RetriesStatus))
	if taskRun.UID != holder.UID || taskRunOver(&taskRun) || exited || retried {
		return false, nil
	}
	// While the finalizer holds a deleted PipelineRun, its TaskRuns know nothing of that.
	if parent := parentOf(&taskRun); parent != nil {
		_, alive, err := readPipelineRun(ctx, reader, namespace, parent.Name, parent.UID)
		return alive, err
	}
	return true, nil
}

// Kinds implements executor.Engine.
func (Engine) Kinds() []executor.RunKind {
	return []executor.RunKind{
		{Run: &pipelinev1.PipelineRun{}, Steps: &pipelinev1.TaskRun{}, Finished: finished, Trim: trim},
		{Run: &pipelinev1.TaskRun{}, Finished: finished, Trim: trim},
	}
}

func taskRunOver(taskRun *pipelinev1.TaskRun) bool {
	return taskRun.DeletionTimestamp != nil || taskRun.IsDone() || taskRun.IsCancelled()
}

func parentOf(taskRun *pipelinev1.TaskRun) *metav1.OwnerReference {
	if owner := metav1.GetControllerOf(taskRun); owner != nil && owner.Kind == pipelineRunKind {
		return owner
	}
	return nil
}

// readPipelineRun returns a PipelineRun, and whether it is still going.
func readPipelineRun(ctx context.Context, reader client.Reader, namespace, name string, uid types.UID) (*pipelinev1.PipelineRun, bool, error) {
	run := &pipelinev1.PipelineRun{}
	if err := reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, run); err != nil {
		return run, false, client.IgnoreNotFound(err)
	}
	return run, run.UID == uid && run.DeletionTimestamp == nil && !run.IsDone(), nil
}

func finished(object client.Object) time.Time {
	var done bool
	var at *metav1.Time
	switch run := object.(type) {
	case *pipelinev1.PipelineRun:
		done, at = run.IsDone(), run.Status.CompletionTime
	case *pipelinev1.TaskRun:
		done, at = run.IsDone(), run.Status.CompletionTime
	}
	if !done {
		return time.Time{}
	}
	return cmp.Or(ptr.Deref(at, metav1.Time{}).Time, object.GetCreationTimestamp().Time)
}

func trim(object client.Object) {
	switch run := object.(type) {
	case *pipelinev1.PipelineRun:
		run.Spec = pipelinev1.PipelineRunSpec{}
		run.Status.PipelineRunStatusFields = pipelinev1.PipelineRunStatusFields{CompletionTime: run.Status.CompletionTime}
	case *pipelinev1.TaskRun:
		run.Spec = pipelinev1.TaskRunSpec{Status: run.Spec.Status}
		run.Status.TaskRunStatusFields = pipelinev1.TaskRunStatusFields{
			CompletionTime: run.Status.CompletionTime, Steps: run.Status.Steps,
			RetriesStatus: make(pipelinev1.RetriesStatus, len(run.Status.RetriesStatus)),
		}
	}
}
