package main

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os/exec"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rayshare/rayshare/cmd/rayshare/internal/borrow"
	"github.com/rayshare/rayshare/cmd/rayshare/internal/console"
	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/engine/registry"
	"github.com/rayshare/rayshare/executor/foreground"
	"github.com/rayshare/rayshare/executor/spec"
)

func newExecCommand() *cobra.Command {
	var f runFlags
	command := &cobra.Command{
		Use:   "exec [-f STEP.yaml] [flags] -- COMMAND [ARGUMENT...]",
		Short: "Hold a cluster while a command runs here",
		Long: `Exec finds or starts a cluster, and runs the command with RAY_ADDRESS for Ray Client,
RAY_API_SERVER_ADDRESS for the Jobs API, and the token. The step, if any, says only which cluster.
When the command ends, its jobs are stopped, and the cluster is cleaned as after any run.

Signals go to the command, and the exit code is the command's; or 125 if the cluster was lost
or never started, 126 if the command could not be started, and 127 if there is no such command.`,
		Example: `  rayshare exec --label rayshare.dev/pool=experiments -- python script.py
  rayshare exec -f gpu.yaml -- ray job submit --working-dir . -- python train.py`,
		GroupID: peopleGroup,
		Args:    cobra.MinimumNArgs(1),
		RunE:    f.exec,
	}
	command.Flags().SetInterspersed(false)
	f.addShared(command.Flags())
	return command
}

func (f *runFlags) exec(command *cobra.Command, args []string) error {
	ctx, source := command.Context(), spec.Source{Text: []byte("{}")}
	var err error
	if f.file != "" {
		source, err = f.readSource(command.InOrStdin(), nil, false)
	}
	if source.Lends = true; err == nil {
		_, err = f.enterDirectory()
	}
	if err := cmp.Or(err, f.checkLabels()); err != nil {
		return err
	}
	child := exec.Command(args[0], args[1:]...) //nolint:noctx // it ends by signals alone
	if _, err := exec.LookPath(args[0]); errors.Is(err, fs.ErrPermission) {
		return &exitError{code: 126, cause: err}
	} else if err != nil {
		return &exitError{code: 127, cause: err}
	}
	child.Stdin, child.Stdout, child.Stderr = command.InOrStdin(), command.OutOrStdout(), command.ErrOrStderr()
	t, err := f.connect()
	if err != nil {
		return &exitError{code: engine.ExitInfrastructure, cause: err}
	}
	run, step, err := f.describe(ctx, &t, f.container(func(c registry.Container) bool { return c.Detect(t) }), source, nil)
	if err != nil {
		return err
	}
	step.Foreground = &engine.Foreground{Log: io.Discard}
	guard, err := f.startGuard(ctx, guardedStep{run, step.Holder})
	if err != nil {
		command.PrintErrln("rayshare: if this process is killed, the command's jobs go on for a while:", err)
	}
	say := console.NewNarrator(command.ErrOrStderr()).Say
	status, err := foreground.Lend(ctx, t.Connection, !t.InCluster, run, step, t.Options, say,
		func(loan engine.Loan, lost <-chan struct{}) (int, error) { return borrow.Run(child, loan, lost) })
	if guard != nil && status.Phase != engine.Error {
		dismiss(guard)
	}
	switch {
	case err != nil:
		return &exitError{code: engine.ExitInfrastructure, cause: err}
	case status.Phase == engine.Succeeded:
		return nil
	case status.ExitCode == nil || strings.Contains(status.Message, "\n"):
		say(status)
	}
	return &exitError{code: status.Code()}
}
