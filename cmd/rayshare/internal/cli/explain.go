package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/engine/registry"
	"github.com/rayshare/rayshare/executor/inspect"
)

// stepsOf returns the steps of a run that a name picks, or with "" all of them, oldest first.
func stepsOf(ctx context.Context, c client.Client, run client.ObjectKey, name string) ([]inspect.StoredStep, error) {
	steps, err := storedSteps(ctx, c, run, findRuns(ctx, c, run))
	if err != nil {
		return nil, err
	}
	if len(steps) == 0 {
		return nil, fmt.Errorf("namespace %s has no Ray steps of a run called %s; records go with their run", run.Namespace, run.Name)
	}
	nodeNames := registry.NodeNames(ctx, c, run)
	if steps = slices.DeleteFunc(steps, func(step inspect.StoredStep) bool {
		return !Logs{Step: name}.picks(step, cmp.Or(nodeNames[step.Holder.Step], registry.StepName(step)))
	}); len(steps) == 0 {
		return nil, fmt.Errorf("%s has no Ray step %q", run.Name, name)
	}
	return steps, nil
}

// ExplainRun says why each of a run's steps that has not succeeded has failed, or what it waits for.
func ExplainRun(ctx context.Context, options engine.Options, out io.Writer, run client.ObjectKey) error {
	steps, err := stepsOf(ctx, options.Client, run, "")
	if err != nil {
		return err
	}
	reasons, nodeNames, succeeded := inspect.NewWaitReasons(options), registry.NodeNames(ctx, options.Client, run), 0
	var text strings.Builder
	for _, step := range steps {
		why := step.Message + step.LastLines
		switch step.Phase {
		case engine.Succeeded:
			succeeded++
			continue
		case engine.Pending:
			why = reasons.OfStep(ctx, step)
		case engine.Running:
			why = reasons.OfJob(ctx, step)
		case engine.Failed, engine.Error:
		}
		fmt.Fprintf(&text, "%s: %s: %s\n", cmp.Or(nodeNames[step.Holder.Step], registry.StepName(step)), step.Phase,
			strings.ReplaceAll(why, "\n", "\n  "))
	}
	_, err = fmt.Fprintf(out, "%s%d of its %d Ray steps have succeeded.\n", &text, succeeded, len(steps))
	return err
}

// Explain says why the steps of two runs, or of one with itself, did not share a cluster.
// It takes one step for each cluster that a run has asked for.
func Explain(ctx context.Context, c client.Client, out io.Writer, first, second client.ObjectKey) error {
	var sides [2][]inspect.StoredStep
	for i, run := range []client.ObjectKey{first, second} {
		steps, err := stepsOf(ctx, c, run, "")
		if err != nil {
			return err
		}
		for _, step := range steps {
			if !slices.ContainsFunc(sides[i], func(other inspect.StoredStep) bool { return other.KeyHash == step.KeyHash }) &&
				len(sides[i]) < mostExplained {
				sides[i] = append(sides[i], step)
			}
		}
	}
	for i, a := range sides[0] {
		for k, b := range sides[1] {
			if first == second && k <= i && len(sides[0]) > 1 {
				continue
			}
			if err := explainPair(ctx, c, out, a, b); err != nil {
				return err
			}
		}
	}
	return nil
}

// mostExplained bounds the pairs for a fan-out of dedicated steps, which all differ in the same way.
const mostExplained = 5

func explainPair(ctx context.Context, c client.Client, out io.Writer, a, b inspect.StoredStep) error {
	first, second := a.Run.Name+", step "+registry.StepName(a), b.Run.Name+", step "+registry.StepName(b)
	var verdict string
	var differences []inspect.Difference
	switch sameKey := a.KeyHash == b.KeyHash && a.KeyHash != ""; {
	case a.Cluster.UID != "" && a.Cluster == b.Cluster:
		verdict = "share cluster " + a.Cluster.Name + "."
	case sameKey && (a.Cluster.UID == "" || b.Cluster.UID == ""):
		verdict = "may share a cluster, but one of them has had none."
	case sameKey:
		verdict = "may share a cluster, but the first one's was gone or retired when the later came. Its Events say why; " +
			"sharing.idleTimeout keeps an idle one longer."
	default:
		var err error
		if differences, err = inspect.Differences(ctx, c, a, b); err != nil {
			return err
		}
		if verdict = "do not share a cluster:"; len(differences) == 0 {
			verdict = "do not share a cluster, since a list under cluster has another order, or the existing cluster was replaced."
		}
	}
	if _, err := fmt.Fprintf(out, "%s, and %s, %s\n", first, second, verdict); err != nil || len(differences) == 0 {
		return err
	}
	rows := [][]string{{"  WHAT", "FIRST", "SECOND"}}
	for _, d := range differences {
		rows = append(rows, []string{"  " + d.What, d.First, d.Second})
	}
	return printTable(out, rows)
}
