// Package integration registers Tekton with rayshare's commands.
package integration

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"

	"github.com/spf13/pflag"
	pipelinev1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/engine/registry"
	"github.com/rayshare/rayshare/executor/server"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/tekton"
)

// stepMarker exists in the containers of a task's steps.
const stepMarker = "/tekton/bin/entrypoint"

func init() {
	scheme := runtime.NewSchemeBuilder(pipelinev1.AddToScheme, addStepAction)
	registry.Register(registry.Integration{
		Title: "Tekton", Engine: tekton.Engine{}, AddToScheme: scheme.AddToScheme, Plugin: plugin, Container: container,
		StepName: tekton.StepName, Manifests: manifests, Doctor: doctor,
	})
}

// pod is the task's pod that this process runs in.
type pod struct {
	name   string
	task   *tekton.Task
	action tekton.Action
}

func newPod(flags *pflag.FlagSet) *pod {
	p := &pod{}
	flags.StringVar(&p.name, "pod", "", "in a Tekton task, the name of this pod (default: the host name)")
	return p
}

func plugin(flags *pflag.FlagSet) registry.Plugin { return registry.Plugin{Serve: newPod(flags).serve} }

func container(flags *pflag.FlagSet) registry.Container {
	p := newPod(flags)
	flags.StringVar(&p.action.OutputsPath, "step-action", "", `for the StepAction: the path of its result "outputs"`)
	flags.IntVar(&p.action.ResultsLimit, "results-limit", tekton.DefaultResultsLimit,
		"for the StepAction: the bytes of results that Tekton takes")
	flags.Lookup("step-action").Hidden, flags.Lookup("results-limit").Hidden = true, true
	return p
}

func (p *pod) serve(ctx context.Context, host registry.Host, calls server.Server, listener net.Listener) error {
	if _, _, err := p.Identify(ctx, host); err != nil {
		// A sidecar that exits leaves its callers with a refused connection and no reason.
		reply := engine.Status{Phase: engine.Error, Message: err.Error()}.Reply()
		calls.Execute = func(context.Context, server.Call) (engine.Reply, error) { return reply, nil }
		slog.Error("the sidecar cannot run steps", "error", err)
		return calls.Serve(ctx, listener)
	}
	lifetime, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	sidecar, err := tekton.StartSidecar(lifetime, host.Config, p.task, host.Options)
	if err != nil {
		return err
	}
	calls.Execute = sidecar.Execute
	return errors.Join(calls.Serve(ctx, listener), sidecar.Stop(lifetime))
}

func (p *pod) PassesStep() bool { return p.action.OutputsPath != "" }

func (p *pod) Detect(host registry.Host) bool {
	_, err := os.Stat(stepMarker)
	return err == nil && host.InCluster
}

func (p *pod) Identify(ctx context.Context, host registry.Host) (_ engine.Run, _ engine.Engine, err error) {
	if p.name == "" {
		p.name, err = os.Hostname()
	}
	if err == nil {
		p.task, err = tekton.Identify(ctx, host.Client, client.ObjectKey{Namespace: host.Namespace, Name: p.name})
	}
	if err != nil {
		return engine.Run{}, nil, err
	}
	return p.task.Run, p.task.Engine(), nil
}

func (p *pod) Step(name string, source spec.Source, args []string) (engine.Step, error) {
	if !p.PassesStep() {
		return p.task.Step(p.task.ScriptID(), name, source), nil
	}
	p.action.Results = args
	step, err := p.action.Step(p.task)
	return step, errors.Join(err, p.action.Check(p.task))
}

func (p *pod) Finish(ctx context.Context, host registry.Host, status engine.Status) (engine.Status, error) {
	if !p.PassesStep() {
		return status, nil
	}
	return p.task.WriteResults(ctx, host.Client, p.action, status)
}
