package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/argo"
	"github.com/rayshare/rayshare/executor"
)

// Logs prints the logs of a run's steps, one after the other in the order in which they began.
type Logs struct {
	Printer executor.LogPrinter
	Engines []executor.Engine
	Run     client.ObjectKey
	// Step, if set, picks steps by name or by job ID.
	Step string
}

// Print prints the logs. If it follows, it waits for further steps until the run ends, or until
// those that Step picks have been printed.
func (l Logs) Print(ctx context.Context) error {
	printed := map[string]bool{}
	var problems []error
	for {
		// Asked first, so that no step can begin unseen between the two questions.
		going := l.Printer.Follow && l.going(ctx)
		steps, err := executor.StoredSteps(ctx, l.Printer.Options.Client, l.Run.Namespace, l.Run.Name)
		if err != nil {
			return err
		}
		nodeNames := argo.NodeNames(ctx, l.Printer.Options.Client, l.Run)
		var names []string
		for _, step := range steps {
			name := cmp.Or(nodeNames[step.Holder.Step], step.Name)
			if names = append(names, name); !printed[step.Job] && l.picks(step, name) {
				printed[step.Job] = true
				problems = append(problems, l.printOne(ctx, step, name))
			}
		}
		switch {
		case ctx.Err() != nil:
			return nil //nolint:nilerr // Ctrl-C is how following ends
		case going && (l.Step == "" || len(printed) == 0):
			time.Sleep(time.Second)
		case len(steps) == 0:
			return fmt.Errorf("namespace %s has no Ray steps of a run called %s; records go with their run", l.Run.Namespace, l.Run.Name)
		case len(printed) == 0:
			slices.Sort(names)
			return fmt.Errorf("%s has no Ray step %q; it has: %s", l.Run.Name, l.Step, strings.Join(slices.Compact(names), ", "))
		default:
			return errors.Join(problems...)
		}
	}
}

func (l Logs) printOne(ctx context.Context, step executor.StoredStep, name string) error {
	printer := l.Printer
	printer.Say = func(text string) { l.Printer.Say(fmt.Sprintf("%s (%s): %s", name, step.Job, text)) }
	if err := printer.Print(ctx, step); err != nil {
		return fmt.Errorf("%s (%s): %w", name, step.Job, err)
	}
	return nil
}

// picks accepts what people see: an Argo node with or without its loop item, its template, a Tekton
// task or its step, or the job's ID.
func (l Logs) picks(step executor.StoredStep, name string) bool {
	plain, _, _ := strings.Cut(name, "(")
	task, own, _ := strings.Cut(step.Name, "/")
	return l.Step == "" || slices.Contains([]string{name, plain, step.Name, task, own, step.Job, step.Holder.Step}, l.Step)
}

func (l Logs) going(ctx context.Context) bool {
	for _, engine := range l.Engines {
		for _, kind := range engine.Kinds() {
			if l.Printer.Options.Client.Get(ctx, l.Run, kind.Run) == nil && kind.Finished(kind.Run).IsZero() {
				return true
			}
		}
	}
	return false
}
