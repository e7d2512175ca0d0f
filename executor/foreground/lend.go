package foreground

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/rayshare/rayshare/executor"
	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/loan"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/internal/kube"
)

// Borrower runs a command, and returns its exit code. lost is closed if its step has ended meanwhile.
type Borrower func(loan engine.Loan, lost <-chan struct{}) (code int, err error)

// Lend holds a step's cluster for as long as borrow runs. ctx counts only until then.
// outside is set unless this process can reach Services.
func Lend(ctx context.Context, connection kube.Connection, outside bool, run engine.Run, step engine.Step, options engine.Options,
	progress func(engine.Status), borrow Borrower) (engine.Status, error) {
	lifetime, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	runner, err := executor.StartRunner(lifetime, connection.Config, run, options)
	if err != nil {
		return engine.Status{}, err
	}
	if status, running := follow(ctx, runner, step, engine.Running, progress); !running {
		return status, nil
	}
	lost, returned := make(chan struct{}), make(chan struct{})
	var watching sync.WaitGroup
	watching.Go(func() {
		for !runner.Run(step).Phase.Final() {
			select {
			case <-runner.Changed():
			case <-returned:
				return
			}
		}
		close(lost)
	})
	var code int
	lent, err := loanOf(lifetime, connection, outside, run, step, options)
	if err == nil {
		code, err = borrow(lent, lost)
	}
	close(returned)
	watching.Wait()
	if step.Cancel = "the command could not be started"; err == nil {
		step.Cancel, step.ExitCode = fmt.Sprintf("the command has exited with code %d", code), &code
	}
	ended, end := context.WithCancel(lifetime)
	end()
	status, _ := follow(ended, runner, step, "", func(engine.Status) {})
	return status, err
}

func loanOf(ctx context.Context, connection kube.Connection, outside bool, run engine.Run, step engine.Step,
	options engine.Options) (engine.Loan, error) {
	r, err := record.Read(ctx, options.Client, run.Namespace, step.Holder)
	if r == nil || r.Cluster == nil {
		return engine.Loan{}, cmp.Or(err, errors.New("the step's record is gone"))
	}
	if !outside {
		connection.Config = nil
	}
	return loan.Of(ctx, raycluster.NewManager(&options), r, connection.Config)
}
