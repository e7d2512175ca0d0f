package main

import (
	"context"
	"io"
	"path"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/cmd/rayshare/internal/cli"
	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/inspect"
)

func newLogsCommand() *cobra.Command {
	var (
		kubernetes kubeFlags
		follow     bool
	)
	command := &cobra.Command{
		Use:   "logs RUN [STEP]",
		Short: "Print the logs of a run's jobs, also after their cluster is gone",
		Long: `Logs prints each job's log from Ray; or else the submitter's log; or else its last 64 KiB, from
the step's record. It says which on standard error. If a job has not started, it says what
the step waits for.

RUN is a Workflow, a PipelineRun, a TaskRun, or a run from a terminal as "status" names it. STEP is
the name of a step, a template or a task, an item of a matrix such as "fit(2)", or the ID of a job.`,
		Example: "  rayshare logs train-x7k2p\n  rayshare logs train-x7k2p evaluate -f",
		GroupID: peopleGroup,
		Args:    cobra.RangeArgs(1, 2),
		RunE: func(command *cobra.Command, args []string) error {
			t, err := kubernetes.connect()
			if err != nil {
				return err
			}
			core, err := corev1client.NewForConfig(t.Config)
			if err != nil {
				return err
			}
			logs := cli.Logs{Config: t.Config, Run: client.ObjectKey{Namespace: t.Namespace, Name: path.Base(args[0])}}
			if len(args) > 1 {
				logs.Step = args[1]
			}
			logs.Printer = inspect.LogPrinter{
				Options: t.Options, Follow: follow, Out: command.OutOrStdout(),
				Say: func(text string) { command.PrintErrln("rayshare:", text) },
				OpenContainerLog: func(ctx context.Context, namespace string, container engine.Container, follow bool) (io.ReadCloser, error) {
					return core.Pods(namespace).GetLogs(container.Pod, &corev1.PodLogOptions{Container: container.Name, Follow: follow}).Stream(ctx)
				},
			}
			return logs.Print(command.Context())
		},
	}
	kubernetes.addTo(command.Flags())
	command.Flags().BoolVarP(&follow, "follow", "f", false, "wait for jobs to start, and print until they end")
	return command
}
