package tekton

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	pipelinev1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/sharing"
)

var errNoTaskRun = errors.New("this pod belongs to no TaskRun")

// Task is the attempt of a TaskRun whose pod this process runs in.
type Task struct {
	// Run is the PipelineRun, or else the TaskRun.
	Run engine.Run

	pod       *corev1.Pod
	taskRun   *pipelinev1.TaskRun
	runLabels map[string]string
	attempt   int
	over      bool
}

// Identify finds the task from its pod, so that no author has to pass identities around.
func Identify(ctx context.Context, c client.Reader, pod client.ObjectKey) (*Task, error) {
	var task *Task
	err := kube.Persist(ctx, func(ctx context.Context) (err error) {
		task, err = identify(ctx, c, pod)
		return err
	})
	if apierrors.IsForbidden(err) {
		return nil, fmt.Errorf("a permission is missing: %w; list the TaskRun's account under tekton.serviceAccounts in rayshare's chart", err)
	}
	return task, err
}

func identify(ctx context.Context, c client.Reader, pod client.ObjectKey) (*Task, error) {
	t := &Task{pod: &corev1.Pod{}, taskRun: &pipelinev1.TaskRun{}}
	if err := c.Get(ctx, pod, t.pod); err != nil {
		return nil, err
	}
	owner := metav1.GetControllerOf(t.pod)
	if owner == nil || owner.Kind != taskRunKind {
		return nil, kube.Permanent(errNoTaskRun)
	}
	if err := c.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: owner.Name}, t.taskRun); err != nil {
		return nil, err
	}
	t.Run = engine.Run{APIVersion: pipelinev1.SchemeGroupVersion.String(), Kind: taskRunKind, Namespace: pod.Namespace, Name: owner.Name,
		UID: owner.UID}
	t.runLabels = t.taskRun.Labels
	// Retries keep the TaskRun's UID. A pod that is listed among them belongs to an attempt that is over.
	retries := t.taskRun.Status.RetriesStatus
	t.attempt = slices.IndexFunc(retries, func(retry pipelinev1.TaskRunStatus) bool { return retry.PodName == pod.Name })
	if t.over = t.attempt >= 0 || t.taskRun.UID != owner.UID || taskRunOver(t.taskRun); t.attempt < 0 {
		t.attempt = len(retries)
	}
	if parent := parentOf(t.taskRun); parent != nil {
		pipelineRun, alive, err := readPipelineRun(ctx, c, pod.Namespace, parent.Name, parent.UID)
		if err != nil {
			return nil, err
		}
		t.Run.Kind, t.Run.Name, t.Run.UID = pipelineRunKind, parent.Name, parent.UID
		t.runLabels, t.over = pipelineRun.Labels, t.over || !alive
	}
	return t, nil
}

func (t *Task) attemptName() string { return strconv.Itoa(t.attempt) }

// Step returns a step of this task. id must be unique within the task. If it is the name of the
// step's container, the job is stopped as soon as that container has exited.
func (t *Task) Step(id, name string, source spec.Source) engine.Step {
	if task := t.taskRun.Labels[pipeline.PipelineTaskLabelKey]; task != "" {
		name = task + "/" + name
	}
	step := engine.Step{
		Holder: sharing.Holder{
			Engine: Engine{}.Name(), Kind: taskRunKind, Name: t.taskRun.Name, UID: t.taskRun.UID, Attempt: t.attemptName(), Step: id,
		},
		Name: name, Source: source, RunLabels: t.runLabels,
		Identity: engine.Identity{Name: string(t.taskRun.UID) + " " + id, Attempt: t.attempt},
	}
	if container, _, inScript := parseScriptID(id); inScript {
		step.Identity.Name = string(t.taskRun.UID) + " " + container + " " + engine.Call(name, source)
	}
	if t.over {
		step.Cancel = "the run has ended"
	}
	return step
}
