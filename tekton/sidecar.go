package tekton

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/rayshare/rayshare/executor"
	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/server"
	"github.com/rayshare/rayshare/executor/spec"
)

// Sidecar runs the steps that a task's containers ask for with template.execute.
type Sidecar struct {
	task   *Task
	runner *executor.Runner
	// texts holds each step's JSON by its name.
	texts sync.Map
}

// StartSidecar returns a sidecar that works until ctx ends. If options names no image for
// submitter pods, it is the sidecar's own.
func StartSidecar(ctx context.Context, config *rest.Config, task *Task, options engine.Options) (*Sidecar, error) {
	if options.Image.Name == "" {
		options.Image = ownImage(task.pod)
	}
	options.Engine = task.Engine()
	runner, err := executor.StartRunner(ctx, config, task.Run, options)
	return &Sidecar{task: task, runner: runner}, err
}

func ownImage(pod *corev1.Pod) engine.Image {
	var image engine.Image
	// Tekton may run sidecars as init containers.
	for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		words := slices.Concat(container.Command, container.Args)
		if i := slices.Index(words, "plugin"); i == 0 || i == 1 && path.Base(words[0]) == "rayshare" {
			image.Name, image.PullPolicy = container.Image, container.ImagePullPolicy
		}
	}
	for _, secret := range pod.Spec.ImagePullSecrets {
		image.PullSecrets = append(image.PullSecrets, secret.Name)
	}
	return image
}

// Execute starts the step that the call names, unless it has, and answers with its status.
func (s *Sidecar) Execute(ctx context.Context, call server.Call) (engine.Reply, error) {
	if call.Name == "" {
		return engine.Reply{}, fmt.Errorf("%w: template.name is required; it tells this step from the task's others", server.ErrBadCall)
	}
	var text bytes.Buffer
	if err := json.Compact(&text, call.Step); err != nil {
		return engine.Reply{}, fmt.Errorf("%w: %w", server.ErrBadCall, err)
	}
	if first, _ := s.texts.LoadOrStore(call.Name, text.String()); first != text.String() {
		return engine.Reply{}, fmt.Errorf("%w: template.name %q has been used for another step; give each step its own",
			server.ErrBadCall, call.Name)
	}
	status, err := s.runner.Await(ctx, s.task.Step("sidecar/"+call.Name, call.Name, spec.Source{Text: call.Step}))
	return status.Reply(), err
}

// Stop ends the steps that nobody has waited for.
func (s *Sidecar) Stop(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, executor.CancelTimeout)
	defer cancel()
	if err := s.runner.CancelAll(ctx, "the task has ended"); err != nil {
		return fmt.Errorf("a job could not be seen to stop, and the controller keeps trying: %w", err)
	}
	return nil
}
