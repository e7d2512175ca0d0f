package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/rayshare/rayshare/cmd/rayshare/internal/console"
	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/engine/registry"
	"github.com/rayshare/rayshare/executor/foreground"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/strict"
	"github.com/rayshare/rayshare/internal/submitter"
)

type runFlags struct {
	stepFlags
	file, entrypoint, guarded string
	directory, outputs        string
	labels                    map[string]string
	containers                []registry.Container
}

func newRunCommand() *cobra.Command {
	var f runFlags
	command := &cobra.Command{
		Use:   "run -f STEP.yaml",
		Short: "Run one step to its end, and print its job's log",
		Long: `Run finds or starts the step's cluster, submits the job, and prints its log on standard output.
What it waits for goes to standard error. SIGTERM and Ctrl-C stop the job, and so does a pipe that has closed.

The exit code is the job's own; 1 if the step failed without one (it is invalid, timed out or
was stopped); or 125 if the cluster was lost or never started, so that another try may help.`,
		Example: `  rayshare run -f step.yaml --label rayshare.dev/pool=experiments
  echo 'entrypoint: python -V' | rayshare run -f -`,
		GroupID: peopleGroup,
		RunE: func(command *cobra.Command, args []string) error {
			if f.guarded != "" {
				return f.guard(command)
			}
			return f.run(command, args)
		},
	}
	flags := command.Flags()
	f.addShared(flags)
	flags.StringVar(&f.entrypoint, "entrypoint", "", "the step's entrypoint, given apart from its YAML")
	flags.StringVar(&f.outputs, "outputs", "", "file to write the job's values to, as a JSON object; it is emptied at the start")
	flags.StringVar(&f.guarded, "guard", "", "for run itself: the step to stop once standard input ends")
	flags.Lookup("guard").Hidden = true
	return command
}

// addShared adds the flags that run and exec have in common.
func (f *runFlags) addShared(flags *pflag.FlagSet) {
	f.addTo(flags)
	flags.StringVarP(&f.file, "filename", "f", "", "file with the step, or - for standard input")
	flags.StringToStringVar(&f.labels, "label", nil,
		"a label of the run, as key=value, to share a cluster by; may be repeated, and goes before an engine's")
	flags.StringVar(&f.directory, "directory", "",
		"the working directory, from which the step's local paths count and into which files.outputs go")
	for _, engine := range registry.All() {
		if engine.Container != nil {
			f.containers = append(f.containers, engine.Container(flags))
		}
	}
}

// container returns the engine's container that suits, or nil.
func (f *runFlags) container(suits func(registry.Container) bool) registry.Container {
	if i := slices.IndexFunc(f.containers, suits); i >= 0 {
		return f.containers[i]
	}
	return nil
}

func (f *runFlags) run(command *cobra.Command, args []string) error {
	ctx, container := command.Context(), f.container(registry.Container.PassesStep)
	source, err := f.readSource(command.InOrStdin(), args, container != nil)
	if err != nil {
		return err
	}
	t, err := f.connect()
	if err != nil {
		return &exitError{code: engine.ExitInfrastructure, cause: err}
	}
	outputs, err := f.enterDirectory()
	if err != nil {
		return err
	}
	if container == nil {
		container = f.container(func(c registry.Container) bool { return c.Detect(t) })
	}
	run, step, err := f.describe(ctx, &t, container, source, args)
	if err != nil {
		return err
	}
	// Ctrl-C also ends the reader of a pipe. That must not kill this process before it has stopped the job.
	signal.Ignore(syscall.SIGPIPE)
	ctx, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	log := &submitter.Output{To: command.OutOrStdout(), Closed: func() { interrupt(syscall.EPIPE) }}
	var guard *exec.Cmd
	step.Foreground = cmp.Or(step.Foreground, &engine.Foreground{})
	switch step.Foreground.Log = log; {
	case run.Ownerless():
	case container.PassesStep():
		defer log.Drain()
	default:
		if guard, err = f.startGuard(ctx, guardedStep{run, step.Holder}); err != nil {
			command.PrintErrln("rayshare: if this process is killed, its job goes on until the script's step ends:", err)
		}
	}
	say := console.NewNarrator(command.ErrOrStderr()).Say
	status, err := foreground.RunStep(ctx, t.Config, run, step, t.Options, say)
	// An interrupted step is an Error if its job was not seen to stop. The guard then keeps trying.
	if guard != nil && (ctx.Err() == nil || status.Phase != engine.Error) {
		dismiss(guard)
	}
	if err == nil && container != nil {
		status, err = container.Finish(ctx, t, status)
	}
	if err == nil && outputs != nil {
		_, err = fmt.Fprintln(outputs, status.Outputs.JSON())
		err = errors.Join(err, outputs.Close())
	}
	if err != nil {
		return &exitError{code: engine.ExitInfrastructure, cause: err}
	}
	if say(status); status.Phase == engine.Succeeded {
		return nil
	}
	if errors.Is(context.Cause(ctx), syscall.EPIPE) && status.ExitCode == nil && status.Phase == engine.Failed {
		return &exitError{code: engine.SignalCode(syscall.SIGPIPE)}
	}
	return &exitError{code: status.Code()}
}

// enterDirectory returns the file for --outputs, or nil. That is emptied at once, so that nobody takes an earlier run's
// values for this one's, and no job runs whose values have nowhere to go.
func (f *runFlags) enterDirectory() (outputs *os.File, err error) {
	if f.outputs != "" {
		if outputs, err = os.Create(f.outputs); err != nil {
			return nil, fmt.Errorf("--outputs: %w", err)
		}
	}
	if f.directory != "" {
		if err := os.Chdir(f.directory); err != nil {
			return nil, fmt.Errorf("--directory: %w", err)
		}
	}
	return outputs, nil
}

func (f *runFlags) readSource(stdin io.Reader, args []string, fromEngine bool) (source spec.Source, err error) {
	source.Entrypoint, source.LocalFiles = f.entrypoint, true
	switch {
	case fromEngine:
	case len(args) > 0:
		err = fmt.Errorf("run takes no arguments; did you mean -f %s?", args[0])
	case f.file == "" && f.entrypoint == "":
		err = errors.New("give the step with -f FILE, or with -f - on standard input")
	case f.file != "":
		source.Text, err = readInput(f.file, stdin)
	}
	return source, errors.Join(err, f.checkLabels())
}

func (f *runFlags) checkLabels() error {
	return metav1validation.ValidateLabels(f.labels, field.NewPath("--label")).ToAggregate()
}

func readInput(path string, stdin io.Reader) ([]byte, error) {
	if path == "-" {
		return strict.FileLimit.Read(stdin)
	}
	return strict.FileLimit.ReadFile(path)
}

// describe returns the run that this process is part of, and its step. In an engine's container, it sets the host's Engine.
func (f *runFlags) describe(ctx context.Context, t *registry.Host, container registry.Container, source spec.Source,
	args []string) (run engine.Run, step engine.Step, err error) {
	name := strings.TrimSuffix(filepath.Base(f.file), filepath.Ext(f.file))
	if f.file == "" || f.file == "-" {
		name = "run"
	}
	if container != nil {
		run, t.Options.Engine, err = container.Identify(ctx, *t)
	}
	switch {
	case errors.Is(err, registry.ErrStandalone):
		slog.Warn("it shares only by --label, and its job may outlast a container that is killed", "why", err)
		fallthrough
	case container == nil:
		run, holder := foreground.TerminalRun(t.Namespace)
		return run, engine.Step{Holder: holder, Name: name, Identity: engine.Identity{Name: engine.Call(name, source)}, Source: source,
			RunLabels: f.labels}, nil
	case err != nil:
		return run, step, &exitError{code: engine.ExitInfrastructure, cause: err}
	}
	step, err = container.Step(name, source, args)
	step.RunLabels = labels.Merge(step.RunLabels, f.labels)
	return run, step, err
}
