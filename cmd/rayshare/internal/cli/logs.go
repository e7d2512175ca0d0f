package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine/registry"
	"github.com/rayshare/rayshare/executor/inspect"
)

// runPoll is how often following asks whether the run has ended.
const runPoll = time.Second

// Logs prints the logs of a run's steps, one after the other in the order in which they began.
type Logs struct {
	Printer inspect.LogPrinter
	// Config is for watching records.
	Config *rest.Config
	Run    client.ObjectKey
	// Step, if set, picks steps by name or by job ID.
	Step string
}

// logSession is one call of Print.
type logSession struct {
	Logs
	// names has the name of each step that has been seen, by its job.
	names    map[string]string
	printed  int
	problems []error
}

// Print prints the logs. If it follows, it waits for further steps until the run ends, or until
// those that Step picks have been printed.
func (l Logs) Print(ctx context.Context) error {
	s := &logSession{Logs: l, names: map[string]string{}}
	switch err := s.printRun(ctx); {
	case ctx.Err() != nil:
		return nil //nolint:nilerr // Ctrl-C is how following ends
	case err != nil:
		return errors.Join(append(s.problems, err)...)
	case len(s.names) == 0:
		return fmt.Errorf("namespace %s has no Ray steps of a run called %s; records go with their run", l.Run.Namespace, l.Run.Name)
	case s.printed == 0:
		names := slices.Compact(slices.Sorted(maps.Values(s.names)))
		return fmt.Errorf("%s has no Ray step %q; it has: %s", l.Run.Name, l.Step, strings.Join(names, ", "))
	}
	return errors.Join(s.problems...)
}

func (s *logSession) printRun(ctx context.Context) error {
	runs := findRuns(ctx, s.Printer.Options.Client, s.Run)
	if _, err := s.printStored(ctx, runs); err != nil || !s.Printer.Follow {
		return err
	}
	if i := slices.IndexFunc(runs, func(r run) bool { return !r.finished() }); i >= 0 {
		if err := s.follow(ctx, runs[i]); err != nil {
			return err
		}
	}
	// The watch may be behind, and further steps that are picked may begin while others are printed.
	for {
		if printed, err := s.printStored(ctx, runs); !printed || err != nil {
			return err
		}
	}
}

// printStored lists the steps, and reports whether it has printed any.
func (s *logSession) printStored(ctx context.Context, runs []run) (bool, error) {
	steps, err := storedSteps(ctx, s.Printer.Options.Client, s.Run, runs)
	return s.printNew(ctx, steps), err
}

// follow prints steps as their records appear, until the run ends or Step has picked one.
func (s *logSession) follow(ctx context.Context, r run) error {
	done := func() bool { return s.Step != "" && s.printed > 0 }
	if done() {
		return nil
	}
	if len(s.names) == 0 {
		s.Printer.Say("waiting for the run's first Ray step")
	}
	watching, stop := context.WithCancel(ctx)
	defer stop()
	watch, err := r.watchSteps(watching, s.Config, sets.KeySet(s.names))
	if err != nil {
		return err
	}
	reader := s.Printer.Options.Client
	return wait.PollUntilContextCancel(ctx, runPoll, false, func(ctx context.Context) (bool, error) {
		s.printNew(ctx, watch.next(ctx, reader))
		return done() || r.ended(ctx, reader), nil
	})
}

// printNew prints the steps that are picked and have not been seen before, and reports whether there were any.
func (s *logSession) printNew(ctx context.Context, steps []inspect.StoredStep) bool {
	steps = slices.DeleteFunc(steps, func(step inspect.StoredStep) bool {
		_, seen := s.names[step.Job]
		return seen
	})
	if len(steps) == 0 {
		return false
	}
	slices.SortFunc(steps, func(a, b inspect.StoredStep) int { return a.Created.Compare(b.Created) })
	before, nodeNames := s.printed, registry.NodeNames(ctx, s.Printer.Options.Client, s.Run)
	for _, step := range steps {
		name := cmp.Or(nodeNames[step.Holder.Step], registry.StepName(step))
		if s.names[step.Job] = name; s.picks(step, name) && ctx.Err() == nil {
			s.printed++
			s.problems = append(s.problems, s.printOne(ctx, step, name))
		}
	}
	return s.printed > before
}

func (l Logs) printOne(ctx context.Context, step inspect.StoredStep, name string) error {
	printer := l.Printer
	printer.Say = func(text string) { l.Printer.Say(fmt.Sprintf("%s (%s): %s", name, step.Job, text)) }
	if err := printer.Print(ctx, step); err != nil {
		return fmt.Errorf("%s (%s): %w", name, step.Job, err)
	}
	return nil
}

// picks accepts what people see: an Argo node with or without its loop item, its template, a Tekton
// task with or without its matrix item, its TaskRun or its step, or the job's ID.
func (l Logs) picks(step inspect.StoredStep, name string) bool {
	plain, _, _ := strings.Cut(name, "(")
	task, own, _ := strings.Cut(step.Name, "/")
	names := []string{name, plain, step.Name, task, own, step.Job, step.Holder.Step}
	if step.Holder.Name != step.Run.Name {
		names = append(names, strings.TrimSuffix(name, "/"+own), step.Holder.Name)
	}
	return l.Step == "" || slices.Contains(names, l.Step)
}
