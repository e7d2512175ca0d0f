package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/rayshare/rayshare/executor"
	"github.com/rayshare/rayshare/internal/lib/strict"
	"github.com/rayshare/rayshare/tekton"
)

const (
	// exitInfrastructure is what container runtimes use for their own failures, so jobs rarely do.
	exitInfrastructure = 125
	// tektonStepMarker exists in the containers of a task's steps.
	tektonStepMarker = "/tekton/bin/entrypoint"
)

type runFlags struct {
	stepFlags
	file, entrypoint string
	labels           map[string]string
	action           tekton.Action
	guarded          string
	// task is set in a Tekton step.
	task *tekton.Task
}

func newRunCommand() *cobra.Command {
	var f runFlags
	command := &cobra.Command{
		Use:   "run -f STEP.yaml",
		Short: "Run one step to its end, and print its job's log",
		Long: `Run finds or starts the step's cluster, submits the job, and prints its log on standard output.
What it waits for goes to standard error. SIGTERM and Ctrl-C stop the job.

The exit code is the job's own; 1 if the step failed without one (it is invalid, timed out or
was stopped); or 125 if the cluster was lost or never started, so that another try may help.`,
		Example: `  rayshare run -f step.yaml --label rayshare.dev/pool=experiments
  echo 'entrypoint: python -V' | rayshare run -f -`,
		GroupID: peopleGroup,
		RunE: func(command *cobra.Command, args []string) error {
			if f.guarded != "" {
				return f.guard(command)
			}
			f.action.Results = args
			return f.run(command)
		},
	}
	flags := command.Flags()
	f.addTo(flags)
	flags.StringVarP(&f.file, "filename", "f", "", "file with the step, or - for standard input")
	flags.StringVar(&f.entrypoint, "entrypoint", "", "the step's entrypoint, given apart from its YAML")
	flags.StringToStringVar(&f.labels, "label", nil, "a label of the run, as key=value, to share a cluster by; may be repeated")
	flags.StringVar(&f.action.OutputsPath, "step-action", "", `for the StepAction: the path of its result "outputs"`)
	flags.IntVar(&f.action.ResultsLimit, "results-limit", tekton.DefaultResultsLimit, "for the StepAction: the bytes of results that Tekton takes")
	flags.StringVar(&f.guarded, "guard", "", "for run itself: the step to stop once standard input ends")
	for _, name := range []string{"step-action", "results-limit", "guard"} {
		flags.Lookup(name).Hidden = true
	}
	return command
}

func (f *runFlags) isAction() bool { return f.action.OutputsPath != "" }

func (f *runFlags) run(command *cobra.Command) error {
	source, err := f.readSource(command.InOrStdin())
	if err != nil {
		return err
	}
	t, err := f.connect()
	if err != nil {
		return &exitError{code: exitInfrastructure, cause: err}
	}
	run, step, err := f.describe(command.Context(), t, source)
	if err != nil {
		return err
	}
	// Ctrl-C also ends the reader of a pipe. That must not kill this process before it has stopped the job.
	signal.Ignore(syscall.SIGPIPE)
	log := &jobLog{out: command.OutOrStdout()}
	if step.JobLog = log; f.isAction() {
		defer log.drain()
	}
	say := func(status executor.Status) { command.PrintErrln("rayshare:", status.Message) }
	if f.task != nil {
		t.options.Engine = f.task.Engine()
	}
	var guard *exec.Cmd
	if f.task != nil && !f.isAction() {
		if guard, err = f.startGuard(command.Context(), guardedStep{run, step.Holder}); err != nil {
			command.PrintErrln("rayshare: if this process is killed, its job goes on until the script's step ends:", err)
		}
	}
	status, err := executor.RunStep(command.Context(), t.Config, run, step, t.options, say)
	// An interrupted step is an Error if its job was not seen to stop. The guard then keeps trying.
	if guard != nil && (command.Context().Err() == nil || status.Phase != executor.Error) {
		dismiss(guard)
	}
	if err == nil && f.isAction() {
		status, err = f.task.WriteResults(command.Context(), t.Client, f.action, status)
	}
	if err != nil {
		return &exitError{code: exitInfrastructure, cause: err}
	}
	if say(status); status.Phase == executor.Succeeded {
		return nil
	}
	return &exitError{code: exitCodeOf(status)}
}

func (f *runFlags) readSource(stdin io.Reader) (source executor.Source, err error) {
	source.Entrypoint, source.LocalFiles = f.entrypoint, true
	switch {
	case f.isAction():
	case len(f.action.Results) > 0:
		err = fmt.Errorf("run takes no arguments; did you mean -f %s?", f.action.Results[0])
	case f.file == "" && f.entrypoint == "":
		err = errors.New("give the step with -f FILE, or with -f - on standard input")
	case f.file != "":
		source.Text, err = readInput(f.file, stdin)
	}
	if errs := metav1validation.ValidateLabels(f.labels, field.NewPath("--label")); len(errs) > 0 {
		err = errors.Join(err, errs.ToAggregate())
	}
	return source, err
}

func readInput(path string, stdin io.Reader) ([]byte, error) {
	if path == "-" {
		return strict.FileLimit.Read(stdin)
	}
	return strict.FileLimit.ReadFile(path)
}

// describe returns the run that this process is part of, and its step.
func (f *runFlags) describe(ctx context.Context, t target, source executor.Source) (executor.Run, executor.Step, error) {
	name := strings.TrimSuffix(filepath.Base(f.file), filepath.Ext(f.file))
	if f.file == "" || f.file == "-" {
		name = "run"
	}
	if !f.isAction() && !inTektonStep(t) {
		run, holder := executor.TerminalRun(t.namespace)
		return run, executor.Step{Holder: holder, Name: name, Source: source, RunLabels: f.labels}, nil
	}
	if len(f.labels) > 0 {
		return executor.Run{}, executor.Step{}, errors.New("--label is for runs outside Tekton; here, put the labels on the PipelineRun or TaskRun")
	}
	task, err := f.identify(ctx, t)
	if err != nil {
		return executor.Run{}, executor.Step{}, &exitError{code: exitInfrastructure, cause: err}
	}
	if f.task = task; !f.isAction() {
		return task.Run, task.Step(task.ScriptID(), name, source), nil
	}
	step, err := f.action.Step(task)
	return task.Run, step, errors.Join(err, f.action.Check(task))
}

func inTektonStep(t target) bool {
	_, err := os.Stat(tektonStepMarker)
	return err == nil && inCluster(t.Config)
}

func exitCodeOf(status executor.Status) int {
	switch code := status.ExitCode; {
	case status.Phase == executor.Error:
		return exitInfrastructure
	case code == nil || *code == 0:
		return 1
	case *code < 0:
		// Ray gives the negated number of the signal that ended the job; shells add 128.
		return 128 - *code
	default:
		return *code
	}
}
