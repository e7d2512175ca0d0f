// Command rayshare runs workflow steps on shared Ray clusters.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

// exitError ends the program with a code of its own. Without a cause, nothing is printed.
type exitError struct {
	code  int
	cause error
}

func (e *exitError) Error() string { return fmt.Sprint(e.cause) }

func main() { os.Exit(execute()) }

func execute() int {
	ctx, restoreSignals := signal.NotifyContext(context.Background(), endSignals()...)
	defer restoreSignals()
	// A second signal ends the program at once.
	context.AfterFunc(ctx, restoreSignals)

	root := newRootCommand()
	adaptToKubectl(root, os.Args)
	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	exit, found := errors.AsType[*exitError](err)
	if !found {
		exit = &exitError{code: 1, cause: err}
	}
	if exit.cause != nil {
		fmt.Fprintln(os.Stderr, "rayshare:", exit.cause)
	}
	return exit.code
}

// endSignals includes a closed terminal, unless nohup says otherwise.
func endSignals() []os.Signal {
	if signal.Ignored(syscall.SIGHUP) {
		return []os.Signal{os.Interrupt, syscall.SIGTERM}
	}
	return []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP}
}

const (
	peopleGroup  = "people"
	clusterGroup = "cluster"
)

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "rayshare",
		Short: "Run workflow steps on shared Ray clusters",
		Example: `  rayshare doctor -n research --smoke
  rayshare status -A
  rayshare logs train-x7k2p -f`,
		SilenceUsage:  true,
		SilenceErrors: true,
		PersistentPreRun: func(command *cobra.Command, _ []string) {
			if command.GroupID == clusterGroup {
				logTo(slog.NewJSONHandler(os.Stderr, nil))
			} else {
				logTo(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
			}
		},
	}
	root.AddGroup(&cobra.Group{ID: peopleGroup, Title: "Commands:"}, &cobra.Group{ID: clusterGroup, Title: "Commands that the chart runs:"})
	root.AddCommand(newRunCommand(), newExecCommand(), newValidateCommand(), newConvertCommand(), newStatusCommand(), newLogsCommand(),
		newDashboardCommand(),
		newShellCommand(), newExplainCommand(), newUsageCommand(), newReleaseCommand(), newNodeAgentCommand(),
		newSweepCommand(), newDoctorCommand(), newCleanupCommand(), newVersionCommand(), newPluginCommand(), newControllerCommand(),
		newSubmitCommand())
	root.SetHelpCommandGroupID(peopleGroup)
	root.SetCompletionCommandGroupID(peopleGroup)
	root.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		return fmt.Errorf("%w\nSee '%s --help'", err, command.CommandPath())
	})
	completeFlags(root)
	return root
}

func logTo(handler slog.Handler) {
	slog.SetDefault(slog.New(handler))
	ctrllog.SetLogger(logr.FromSlogHandler(handler))
	klog.SetSlogLogger(slog.Default())
}
