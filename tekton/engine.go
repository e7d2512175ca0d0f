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
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/sharing"
)

const (
	taskRunKind     = pipeline.TaskRunControllerName
	pipelineRunKind = pipeline.PipelineRunControllerName
)

var (
	pipelineRunState = kube.Projection{Kind: pipelinev1.SchemeGroupVersion.WithKind(pipelineRunKind), Fields: kube.Fields{
		"status": {"conditions": {"type": nil, "status": nil}, "completionTime": nil},
	}}
	taskRunState = kube.Projection{Kind: pipelinev1.SchemeGroupVersion.WithKind(taskRunKind), Fields: kube.Fields{
		"spec": {"status": nil},
		"status": {
			"conditions": {"type": nil, "status": nil}, "completionTime": nil,
			"steps": {"container": nil, "terminated": {}}, "retriesStatus": {},
		},
	}}
)

// Engine is Tekton as the janitor sees it.
type Engine struct{}

var _ engine.Engine = Engine{}

// Name implements engine.Engine.
func (Engine) Name() string { return "tekton" }

// Alive implements engine.Engine.
func (Engine) Alive(ctx context.Context, reader client.Reader, namespace string, holder sharing.Holder) (bool, error) {
	if holder.Kind == pipelineRunKind {
		_, alive, err := readPipelineRun(ctx, reader, namespace, holder.Name, holder.UID)
		return alive, err
	}
	var taskRun pipelinev1.TaskRun
	if err := taskRunState.Get(ctx, reader, client.ObjectKey{Namespace: namespace, Name: holder.Name}, &taskRun); err != nil {
		return false, client.IgnoreNotFound(err)
	}
	exited := slices.ContainsFunc(taskRun.Status.Steps, func(step pipelinev1.StepState) bool {
		return step.Container == containerOf(holder) && step.Terminated != nil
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

// Kinds implements engine.Engine.
func (Engine) Kinds() []engine.RunKind {
	return []engine.RunKind{
		{Run: pipelineRunState.New(), Steps: taskRunState.New(), Finished: pipelineRunFinished, Trim: trim},
		{Run: taskRunState.New(), Finished: taskRunFinished, Trim: trim},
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

// readPipelineRun returns a PipelineRun's metadata and state, and whether it is still going.
func readPipelineRun(ctx context.Context, reader client.Reader, namespace, name string, uid types.UID) (*pipelinev1.PipelineRun,
	bool, error) {
	run := &pipelinev1.PipelineRun{}
	if err := pipelineRunState.Get(ctx, reader, client.ObjectKey{Namespace: namespace, Name: name}, run); err != nil {
		return run, false, client.IgnoreNotFound(err)
	}
	return run, run.UID == uid && run.DeletionTimestamp == nil && !run.IsDone(), nil
}

func pipelineRunFinished(object client.Object) time.Time {
	var run pipelinev1.PipelineRun
	if pipelineRunState.Decode(object, &run) != nil || !run.IsDone() {
		return time.Time{}
	}
	return cmp.Or(run.Status.CompletionTime, &run.CreationTimestamp).Time
}

func taskRunFinished(object client.Object) time.Time {
	var run pipelinev1.TaskRun
	if taskRunState.Decode(object, &run) != nil || !run.IsDone() {
		return time.Time{}
	}
	return cmp.Or(run.Status.CompletionTime, &run.CreationTimestamp).Time
}

func trim(object client.Object) {
	if object.GetObjectKind().GroupVersionKind() == pipelineRunState.Kind {
		pipelineRunState.Trim(object)
	} else {
		taskRunState.Trim(object)
	}
}
