package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/rayshare/rayshare/cmd/rayshare/internal/console"
	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/foreground"
	"github.com/rayshare/rayshare/sharing"
)

// guardedStep is the value of --guard.
type guardedStep struct {
	Run    engine.Run     `json:"run"`
	Holder sharing.Holder `json:"holder"`
}

// startGuard starts a second process that stops the step's job if this one is killed. A script may go on
// after "timeout -s KILL", and nothing in Kubernetes then shows that the job is no longer wanted. A heartbeat
// would, but an outage of the API server would pass for a kill. The guard waits for a pipe that only this process writes to.
func (f *runFlags) startGuard(ctx context.Context, step guardedStep) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(step)
	if err != nil {
		return nil, err
	}
	args := append([]string{"run", "--guard=" + string(text), "--lock-lifetime=" + f.lockLifetime.String()}, f.kubernetes.given()...)
	guard := exec.CommandContext(context.WithoutCancel(ctx), self, args...)
	guard.Stderr, guard.SysProcAttr = os.Stderr, console.OwnSession()
	if _, err := guard.StdinPipe(); err != nil {
		return nil, err
	}
	if err := guard.Start(); err != nil {
		return nil, err
	}
	return guard, nil
}

func dismiss(guard *exec.Cmd) {
	// Both fail only to say that the guard has ended.
	_ = guard.Process.Kill()
	_ = guard.Wait()
}

// guard runs in the second process. It stops the step's job once standard input ends.
func (f *runFlags) guard(command *cobra.Command) error {
	signal.Ignore(syscall.SIGPIPE)
	var step guardedStep
	if err := json.Unmarshal([]byte(f.guarded), &step); err != nil {
		return fmt.Errorf("--guard: %w", err)
	}
	if _, err := io.Copy(io.Discard, command.InOrStdin()); err != nil {
		return err
	}
	t, err := f.connect()
	if err != nil {
		return err
	}
	killed := engine.Step{Holder: step.Holder, Cancel: "rayshare was killed, so its job was stopped"}
	status, err := foreground.RunStep(command.Context(), t.Config, step.Run, killed, t.Options, func(engine.Status) {})
	if err == nil {
		command.PrintErrln("rayshare:", status.Message)
	}
	return err
}
