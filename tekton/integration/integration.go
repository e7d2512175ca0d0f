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

	"github.com/rayshare/rayshare/executor"
	"github.com/rayshare/rayshare/internal/engines"
	"github.com/rayshare/rayshare/tekton"
)

// stepMarker exists in the containers of a task's steps.
const stepMarker = "/tekton/bin/entrypoint"

func init() {
	scheme := runtime.NewSchemeBuilder(pipelinev1.AddToScheme, addStepAction)
	engines.Register(engines.Integration{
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

func plugin(flags *pflag.FlagSet) engines.Plugin { return engines.Plugin{Serve: newPod(flags).serve} }

func container(flags *pflag.FlagSet) engines.Container {
	p := newPod(flags)
	flags.StringVar(&p.action.OutputsPath, "step-action", "", `for the StepAction: the path of its result "outputs"`)
	flags.IntVar(&p.action.ResultsLimit, "results-limit", tekton.DefaultResultsLimit, "for the StepAction: the bytes of results that Tekton takes")
	flags.Lookup("step-action").Hidden, flags.Lookup("results-limit").Hidden = true, true
	return p
}

func (p *pod) serve(ctx context.Context, host engines.Host, server executor.Server, listener net.Listener) error {
	if _, _, err := p.Identify(ctx, host); err != nil {
		// A sidecar that exits leaves its callers with a refused connection and no reason.
		reply := executor.Status{Phase: executor.Error, Message: err.Error()}.Reply()
		server.Execute = func(context.Context, executor.Call) (executor.Reply, error) { return reply, nil }
		slog.Error("the sidecar cannot run steps", "error", err)
		return server.Serve(ctx, listener)
	}
	lifetime, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	sidecar, err := tekton.StartSidecar(lifetime, host.Config, p.task, host.Options)
	if err != nil {
		return err
	}
	server.Execute = sidecar.Execute
	return errors.Join(server.Serve(ctx, listener), sidecar.Stop(lifetime))
}

func (p *pod) PassesStep() bool { return p.action.OutputsPath != "" }

func (p *pod) Detect(host engines.Host) bool {
	_, err := os.Stat(stepMarker)
	return err == nil && host.InCluster
}

func (p *pod) Identify(ctx context.Context, host engines.Host) (_ executor.Run, _ executor.Engine, err error) {
	if p.name == "" {
		p.name, err = os.Hostname()
	}
	if err == nil {
		p.task, err = tekton.Identify(ctx, host.Client, client.ObjectKey{Namespace: host.Namespace, Name: p.name})
	}
	if err != nil {
		return executor.Run{}, nil, err
	}
	return p.task.Run, p.task.Engine(), nil
}

func (p *pod) Step(name string, source executor.Source, args []string) (executor.Step, error) {
	if !p.PassesStep() {
		return p.task.Step(p.task.ScriptID(), name, source), nil
	}
	p.action.Results = args
	step, err := p.action.Step(p.task)
	return step, errors.Join(err, p.action.Check(p.task))
}

func (p *pod) Finish(ctx context.Context, host engines.Host, status executor.Status) (executor.Status, error) {
	if !p.PassesStep() {
		return status, nil
	}
	return p.task.WriteResults(ctx, host.Client, p.action, status)
}
