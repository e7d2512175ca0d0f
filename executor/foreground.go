package executor

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/rest"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/sharing"
)

// CancelTimeout is how long a process that is told to end waits for its jobs to stop. It is less
// than a pod's default grace period. The controller finishes what is left.
const CancelTimeout = 25 * time.Second

// RunStep drives one step to its end, and calls progress whenever it has something new to say.
// If ctx ends first, the step is cancelled.
func RunStep(ctx context.Context, config *rest.Config, run engine.Run, step engine.Step, options engine.Options,
	progress func(engine.Status)) (engine.Status, error) {
	lifetime, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	runner, err := StartRunner(lifetime, config, run, options)
	if err != nil {
		return engine.Status{}, err
	}
	interrupted := ctx.Done()
	var timedOut <-chan time.Time
	for said := (engine.Status{}); ; {
		status := runner.Run(step)
		if status.Phase.Final() {
			return status, nil
		}
		if status.Message != said.Message || status.Progress != said.Progress {
			said = status
			progress(status)
		}
		select {
		case <-runner.Changed():
		case <-interrupted:
			step.Cancel, interrupted, timedOut = "the step was interrupted", nil, time.After(CancelTimeout+status.Grace)
		case <-timedOut:
			return engine.Status{Phase: engine.Error,
				Message: "the step was interrupted, and its job could not be seen to stop; the controller keeps trying"}, nil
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
