package cargo

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/submitter"
)

// FetchFiles applies what the job has done to paths in the working directory, and none of that before all have arrived whole.
// One that cannot be put in its place, or that may not be what the job has written, goes into a folder of its own.
func (c Cargo) FetchFiles(ctx context.Context, agent node.Client, id string, paths []string, meter *node.Meter) (report submitter.Report) {
	outputs, err := agent.Seal(ctx, id, len(paths), meter)
	var scratch string
	if err == nil {
		scratch, err = os.MkdirTemp(".", files.ScratchPattern)
	}
	if err != nil {
		report.Fail(fmt.Errorf("its files could not be fetched: %w", err))
		return report
	}
	// It is empty unless an output could be put nowhere else.
	defer os.Remove(scratch) //nolint:errcheck // the message then names it
	arrived, fetchErr := fetchInto(ctx, agent, id, outputs, scratch, meter)
	var problems []error
	if fetchErr != nil {
		problems = append(problems, fmt.Errorf("%s could not be fetched into the working directory: %w", paths[arrived], fetchErr))
	}
	report.Outputs = slices.Repeat([]submitter.Outcome{submitter.NotStored}, len(paths))
	for i, output := range outputs[:arrived] {
		fetched, path := filepath.Join(scratch, strconv.Itoa(i)), filepath.Clean(paths[i])
		var problem error
		switch {
		case output.Problem != "":
			problem, report.Invalid = errors.New(output.Problem), report.Invalid || output.Conflict
		case output.Size == 0:
			if report.Outputs[i] = submitter.Missing; fetchErr == nil {
				problem = files.Update(fetched, path, c.seen[path])
			}
		case fetchErr != nil:
			problem = errors.New("another output is lacking")
		default:
			problem = files.Update(fetched, path, c.seen[path])
			if report.Invalid = report.Invalid || problem != nil; problem == nil {
				report.Outputs[i] = submitter.Stored
			}
		}
		if problem != nil && output.Size > 0 {
			problem = fmt.Errorf("%w; what there is of it is in %s", problem, setAside(fetched, filepath.Join(id+"-outputs", paths[i])))
		}
		if problem != nil {
			problems = append(problems, fmt.Errorf("%s was not put in its place: %w", paths[i], problem))
		}
	}
	report.Fail(errors.Join(problems...))
	return report
}

// setAside returns where an output is afterwards.
func setAside(fetched, aside string) string {
	if files.Place(fetched, aside) != nil {
		return fetched
	}
	return aside
}

// fetchInto puts each output into an empty folder, under its number, and returns how many have arrived.
func fetchInto(ctx context.Context, agent node.Client, id string, outputs []node.Output, folder string, meter *node.Meter) (int, error) {
	var total int64
	for _, output := range outputs {
		total += output.Bytes
	}
	meter.Begin("fetching the outputs", total)
	for i, output := range outputs {
		if output.Size == 0 {
			continue
		}
		location := filepath.Join(folder, strconv.Itoa(i))
		err := files.Unpack(location, meter.Count(agent.Output(ctx, id, i, output)))
		// A link here would have this machine's own files moved.
		if _, notLink := os.Readlink(location); notLink == nil {
			err = errors.New("it arrived as neither a file nor a folder")
		}
		if err != nil {
			return i, errors.Join(err, files.Remove(location))
		}
	}
	return len(outputs), nil
}
