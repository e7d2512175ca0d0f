package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/cmd/rayshare/internal/cli"
	"github.com/rayshare/rayshare/executor/inspect"
)

// findHead takes the arguments RUN [STEP].
func (f *kubeFlags) findHead(ctx context.Context, args []string) (inspect.Head, inspect.StoredStep, error) {
	t, err := f.connect()
	if err != nil {
		return inspect.Head{}, inspect.StoredStep{}, err
	}
	return cli.FindHead(ctx, t.Options, client.ObjectKey{Namespace: t.Namespace, Name: path.Base(args[0])}, append(slices.Clip(args), "")[1])
}

func newDashboardCommand() *cobra.Command {
	var kubernetes kubeFlags
	var port uint16
	command := &cobra.Command{
		Use:     "dashboard RUN [STEP]",
		Short:   "Serve the dashboard of a run's cluster on this machine, with no token to enter",
		Example: "  rayshare dashboard train-x7k2p",
		GroupID: peopleGroup,
		Args:    cobra.RangeArgs(1, 2),
		RunE: func(command *cobra.Command, args []string) error {
			ctx := command.Context()
			head, step, err := kubernetes.findHead(ctx, args)
			if err != nil {
				return err
			}
			proxy, err := cli.DashboardProxy(head)
			if err != nil {
				return err
			}
			listener, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprint("127.0.0.1:", port))
			if err != nil {
				return fmt.Errorf("%w; pick another --port, or 0 for any", err)
			}
			server := &http.Server{Handler: proxy, ReadHeaderTimeout: time.Minute}
			context.AfterFunc(ctx, func() { _ = server.Close() })
			command.PrintErrf("rayshare: the dashboard of cluster %s, until Ctrl-C:\n", step.Cluster.Name)
			if _, err := fmt.Fprintf(command.OutOrStdout(), "http://%s/#/jobs/%s\n", listener.Addr(), step.Job); err != nil {
				return err
			}
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				return err
			}
			return nil
		},
	}
	kubernetes.addTo(command.Flags())
	command.Flags().Uint16Var(&port, "port", 8265, "port on the loopback address, or 0 for any")
	return command
}

func newShellCommand() *cobra.Command {
	var kubernetes kubeFlags
	command := &cobra.Command{
		Use:     "shell RUN [STEP] [-- COMMAND...]",
		Short:   "Open a shell on the head of a run's cluster, through kubectl",
		Example: "  rayshare shell train-x7k2p\n  rayshare shell train-x7k2p -- ray status",
		GroupID: peopleGroup,
		RunE: func(command *cobra.Command, args []string) error {
			program := []string{"bash"}
			if dash := command.ArgsLenAtDash(); dash >= 0 {
				args, program = args[:dash], args[dash:]
			}
			if err := cobra.RangeArgs(1, 2)(command, args); err != nil {
				return err
			}
			head, step, err := kubernetes.findHead(command.Context(), args)
			if err != nil {
				return err
			}
			// Ctrl-C is for the shell.
			kubectl := exec.CommandContext(context.WithoutCancel(command.Context()), "kubectl",
				slices.Concat([]string{"exec"}, kubernetes.given(), []string{
					"--namespace=" + step.Cluster.Namespace, head.Pod, "--container=" +
						head.Container, "--stdin", fmt.Sprint("--tty=", term.IsTerminal(int(os.Stdin.Fd()))), "--",
				}, program)...)
			kubectl.Stdin, kubectl.Stdout, kubectl.Stderr = command.InOrStdin(), command.OutOrStdout(), command.ErrOrStderr()
			err = kubectl.Run()
			if exit, found := errors.AsType[*exec.ExitError](err); found {
				return &exitError{code: exit.ExitCode()}
			}
			return err
		},
	}
	kubernetes.addTo(command.Flags())
	return command
}

func newExplainCommand() *cobra.Command {
	var kubernetes kubeFlags
	command := &cobra.Command{
		Use:     "explain RUN [RUN]",
		Short:   "Say why a run has failed or waits, or why the steps of two did not share a cluster",
		Example: "  rayshare explain train-x7k2p\n  rayshare explain train-x7k2p train-9fd4q",
		GroupID: peopleGroup,
		Args:    cobra.RangeArgs(1, 2),
		RunE: func(command *cobra.Command, args []string) error {
			t, err := kubernetes.connect()
			if err != nil {
				return err
			}
			key := func(name string) client.ObjectKey {
				return client.ObjectKey{Namespace: t.Namespace, Name: path.Base(name)}
			}
			if len(args) == 1 {
				return cli.ExplainRun(command.Context(), t.Options, command.OutOrStdout(), key(args[0]))
			}
			return cli.Explain(command.Context(), t.Client, command.OutOrStdout(), key(args[0]), key(args[1]))
		},
	}
	kubernetes.addTo(command.Flags())
	return command
}
