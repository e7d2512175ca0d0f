// Package foreground takes one step to its end, for a process that has nothing else to do.
package foreground

import (
	"cmp"
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/rest"

	"github.com/rayshare/rayshare/executor"
	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/sharing"
)

// RunStep drives one step to its end, and calls progress whenever it has something new to say.
// If ctx ends first, the step is cancelled.
func RunStep(ctx context.Context, config *rest.Config, run engine.Run, step engine.Step, options engine.Options,
	progress func(engine.Status)) (engine.Status, error) {
	lifetime, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	runner, err := executor.StartRunner(lifetime, config, run, options)
	if err != nil {
		return engine.Status{}, err
	}
	status, _ := follow(ctx, runner, step, "", progress)
	return status, nil
}

// follow returns once the step has ended, or reports that it has reached a phase.
func follow(ctx context.Context, runner *executor.Runner, step engine.Step, until engine.Phase,
	progress func(engine.Status)) (engine.Status, bool) {
	interrupted := ctx.Done()
	var timedOut <-chan time.Time
	for said := (engine.Status{}); ; {
		status := runner.Run(step)
		if reached := until != "" && status.Phase == until && step.Cancel == ""; reached || status.Phase.Final() {
			return status, reached
		}
		if status.Message != said.Message || status.Progress != said.Progress {
			said = status
			progress(status)
		}
		select {
		case <-runner.Changed():
		case <-interrupted:
			step.Cancel, interrupted, timedOut = cmp.Or(step.Cancel,
				"the step was interrupted"), nil, time.After(executor.CancelTimeout+status.Grace)
		case <-timedOut:
			return engine.Status{Phase: engine.Error, Message: step.Cancel +
				", and its job could not be seen to stop; the controller keeps trying"}, false
		}
	}
}

// TerminalRun returns a new run that has no object in Kubernetes, and the holder of its one step.
func TerminalRun(namespace string) (engine.Run, sharing.Holder) {
	uid := uuid.NewUUID()
	run := engine.Run{Kind: "Terminal", Namespace: namespace, Name: "run-" + string(uid[:8]), UID: uid}
	return run, sharing.Holder{Engine: record.TerminalEngine, Kind: run.Kind, Name: run.Name, UID: uid, Attempt: "0", Step: "run"}
}

// ThroughAPIServer returns an Options.Route for processes outside the Kubernetes cluster.
func ThroughAPIServer(config *rest.Config) (engine.Route, error) {
	return raycluster.ThroughAPIServer(config)
}
