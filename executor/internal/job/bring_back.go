package job

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/internal/lib/files"
	"github.com/rayshare/rayshare/internal/lib/node"
	"github.com/rayshare/rayshare/internal/lib/submitter"
	"github.com/rayshare/rayshare/sharing"
)

// bringBack is Store for a step whose own process takes the files.
func (m *Manager) bringBack(ctx context.Context, a *Attempt) error {
	if a.transfer == nil {
		if a.Log == nil {
			return result.WaitFor("rayshare run to fetch the files of job %s", a.ObjectName())
		}
		agent, err := m.nodeAgent(ctx, a)
		if errors.Is(err, sharing.ErrGone) {
			return m.closeStored(ctx, a, submitter.Report{Problem: "its files could not be fetched"})
		} else if err != nil {
			return err
		}
		agent.Patience = node.Patience
		id, paths := a.ObjectName(), a.Step.Files.Outputs
		a.startTransfer(ctx, func(ctx context.Context, t *transfer) { t.report = fetchHere(ctx, agent, id, paths, &t.meter) })
	}
	if err := m.awaitTransfer(a, "fetching the files of job "+a.ObjectName()); err != nil {
		return err
	}
	return m.closeStored(ctx, a, a.transfer.report)
}

// fetchHere puts paths into the working directory, and none of them before all have arrived whole. One that cannot be
// put in its place, or that may not be what the job has written, goes into a folder of its own.
func fetchHere(ctx context.Context, agent node.Client, id string, paths []string, meter *node.Meter) (report submitter.Report) {
	scratch, err := os.MkdirTemp(".", files.ScratchPattern)
	var outputs []node.Output
	if err == nil {
		defer files.Remove(scratch) //nolint:errcheck // what is left has a name that says whose it is
		outputs, err = fetchInto(ctx, agent, id, len(paths), scratch, meter)
	}
	if err != nil {
		report.Fail(fmt.Errorf("its files could not be fetched into the working directory: %w", err))
		return report
	}
	report.Outputs = slices.Repeat([]submitter.Outcome{submitter.NotStored}, len(paths))
	var problems []error
	for i, output := range outputs {
		fetched := filepath.Join(scratch, strconv.Itoa(i))
		var problem error
		switch {
		case output.Problem != "":
			problem, report.Invalid = errors.New(output.Problem), report.Invalid || output.Conflict
		case output.Size == 0:
			report.Outputs[i] = submitter.Missing
			continue
		default:
			if problem = files.Place(fetched, filepath.Clean(paths[i])); problem == nil {
				report.Outputs[i] = submitter.Stored
				continue
			}
			report.Invalid = true
		}
		if aside := filepath.Join(id+"-outputs", paths[i]); output.Size > 0 && files.Place(fetched, aside) == nil {
			problem = fmt.Errorf("%w; what there is of it is in %s", problem, aside)
		}
		problems = append(problems, fmt.Errorf("%s was not put in its place: %w", paths[i], problem))
	}
	report.Fail(errors.Join(problems...))
	return report
}

// fetchInto puts each output into an empty folder, under its number.
func fetchInto(ctx context.Context, agent node.Client, id string, count int, folder string, meter *node.Meter) ([]node.Output, error) {
	outputs, err := agent.Seal(ctx, id, count, meter)
	var total int64
	for _, output := range outputs {
		total += output.Bytes
	}
	meter.Begin("fetching the outputs", total)
	for i := 0; err == nil && i < len(outputs); i++ {
		location := filepath.Join(folder, strconv.Itoa(i))
		if outputs[i].Size == 0 {
			continue
		}
		// A link here would have this machine's own files moved.
		if err = files.Unpack(location, meter.Count(agent.Output(ctx, id, i, outputs[i]))); err == nil {
			if _, notLink := os.Readlink(location); notLink == nil {
				err = errors.New("an output arrived as neither a file nor a folder")
			}
		}
	}
	return outputs, err
}
