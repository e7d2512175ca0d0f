package submitter

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/rayshare/rayshare/internal/artifact"
	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/ray"
)

// store saves the log and the outputs of a job that has ended. One that fails does not keep it from saving the others.
func (p Pod) store(ctx context.Context, submission Submission, job ray.Job) Report {
	set := submission.Extras.Artifacts
	report := Report{Outputs: slices.Repeat([]Outcome{NotStored}, len(set.Outputs))}
	var problems []error
	if set.Log != nil {
		err := p.storeLog(ctx, *set.Log, job)
		if report.Log = err == nil; err != nil {
			problems = append(problems, fmt.Errorf("its log could not be archived: %w", err))
		}
	}
	var sealed []node.Output
	if len(artifact.Copied(set.Outputs)) > 0 {
		defer p.Node.Share(ctx, job.ID, p.Meter)()
		var err error
		if sealed, err = p.Node.Seal(ctx, job.ID, len(set.Written()), p.Meter); err != nil {
			problems = append(problems, fmt.Errorf("its output artifacts could not be fetched from the cluster: %w", err))
		}
	}
	number := -1
	for i, output := range set.Outputs {
		var folder bool
		var err error
		switch {
		case output.Reference != nil:
			folder, err = p.Store.Check(ctx, output)
		case sealed == nil:
			continue
		default:
			number++
			report.Invalid = report.Invalid || sealed[number].Conflict
			err = p.storeOutput(ctx, job, output, number, sealed[number])
		}
		switch {
		case errors.Is(err, ErrNotFound):
			report.Outputs[i] = Missing
		case err != nil:
			problems = append(problems, fmt.Errorf("output artifact %s could not be stored: %w", output.Name, err))
		case folder:
			report.Outputs[i] = StoredFolder
		default:
			report.Outputs[i] = Stored
		}
	}
	report.Fail(errors.Join(problems...))
	p.clearCheckpoints(ctx, set, job, report)
	return report
}

// clearCheckpoints deletes them if the step is about to succeed. It does so all the same if they stay.
func (p Pod) clearCheckpoints(ctx context.Context, set *artifact.Set, job ray.Job, report Report) {
	succeeds := job.Status == ray.Succeeded && report.Problem == ""
	for i, output := range set.Outputs {
		succeeds = succeeds && (output.Optional || report.Outputs[i].IsStored())
	}
	if set.Checkpoints == nil || !succeeds {
		return
	}
	if err := p.Store.Folder(*set.Checkpoints).Clear(ctx); err != nil {
		p.note("the step's checkpoints could not be deleted: %s", Hide(err))
	}
}

// storeOutput stores what may be incomplete only of a job that has failed, of which nobody expects the whole.
func (p Pod) storeOutput(ctx context.Context, job ray.Job, output artifact.Artifact, number int, sealed node.Output) error {
	switch {
	case sealed.Problem != "" && (job.Status == ray.Succeeded || sealed.Conflict || sealed.Size == 0):
		return errors.New(sealed.Problem)
	case sealed.Size == 0:
		return ErrNotFound
	case sealed.Problem != "":
		p.note("output artifact %s may lack files: %s", output.Name, sealed.Problem)
	}
	p.Meter.Begin("storing output artifact "+output.Name, sealed.Bytes)
	return p.Store.Save(ctx, output, p.Meter.Count(p.Node.Output(ctx, job.ID, number, sealed)), sealed.Size)
}

// storeLog reads the log once more: what has been printed may have gaps, or a part twice.
func (p Pod) storeLog(ctx context.Context, log artifact.Artifact, job ray.Job) error {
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
	entries, err := files.Scan(file.Name())
	if err != nil {
		return err
	}
	return p.Store.Save(ctx, log, files.From(entries), files.TotalSize(entries))
}
