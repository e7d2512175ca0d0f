package submitter

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/rayshare/rayshare/internal/lib/artifact"
	"github.com/rayshare/rayshare/internal/lib/jobdir"
	"github.com/rayshare/rayshare/internal/lib/rayjobs"
)

// store saves the log and the outputs of a job that has ended. One that fails does not keep it from saving the others.
func (p Pod) store(ctx context.Context, submission Submission, job rayjobs.Job) Report {
	set := submission.Extras.Artifacts
	report := Report{Outputs: slices.Repeat([]Outcome{NotStored}, len(set.Outputs))}
	var problems []error
	if set.Log != nil {
		err := p.storeLog(ctx, *set.Log, job)
		if report.Log = err == nil; err != nil {
			problems = append(problems, fmt.Errorf("its log could not be archived: %w", err))
		}
	}
	var paths []string
	for _, output := range artifact.Copied(set.Outputs) {
		paths = append(paths, output.Path)
	}
	folder := jobdir.Folder{Ray: p.Ray, JobID: job.ID, Session: submission.Session, LogFolder: submission.Extras.LogFolder}
	fetched, fetchErr := folder.Fetch(ctx, job, paths, p.Scratch)
	if fetchErr != nil {
		problems = append(problems, fmt.Errorf("its output artifacts could not be fetched from the cluster: %w", fetchErr))
	}
	for i, output := range set.Outputs {
		var err error
		switch {
		case output.Reference != nil:
			err = p.Store.Check(ctx, output)
		case fetchErr != nil:
			continue
		default:
			err, fetched = p.storeOutput(ctx, output, fetched[0]), fetched[1:]
		}
		switch {
		case err == nil:
			report.Outputs[i] = Stored
		case errors.Is(err, artifact.ErrNotFound):
			report.Outputs[i] = Missing
		default:
			problems = append(problems, fmt.Errorf("output artifact %s could not be stored: %w", output.Name, err))
		}
	}
	report.Fail(errors.Join(problems...))
	return report
}

func (p Pod) storeOutput(ctx context.Context, output artifact.Artifact, fetched string) error {
	if fetched == "" {
		return artifact.ErrNotFound
	}
	defer os.RemoveAll(fetched) //nolint:errcheck // it only frees room early
	return p.Store.Save(ctx, output, fetched)
}

// storeLog reads the log once more: what has been printed may have gaps, or a part twice.
func (p Pod) storeLog(ctx context.Context, log artifact.Artifact, job rayjobs.Job) error {
	file, err := os.Create(filepath.Join(p.Scratch, "log"))
	if err != nil {
		return err
	}
	if job.DriverNode == "" {
		_, err = io.WriteString(file, job.Message+"\n")
	} else {
		err = NewLog(file).Finish(ctx, p.Ray, job)
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return p.Store.Save(ctx, log, file.Name())
}
