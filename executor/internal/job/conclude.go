package job

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/cargo"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/executor/internal/verdict"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/kuberay"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/sharing"
)

const (
	// OutputsTimeout is how long a step tries to fetch the outputs of a job that has succeeded.
	OutputsTimeout = time.Minute
)

// Conclude stores the verdict, log tail and outputs of an ended job. A step with files gets to Storing first. With
// retry, it returns an error for a while rather than give up on the outputs.
func (m *Manager) Conclude(ctx context.Context, a *Attempt, job ray.Job, retry bool) error {
	dashboard, err := m.Dashboard(ctx, a)
	if err != nil {
		return err
	}
	if err := m.awaitSaved(ctx, a, job); err != nil {
		return err
	}
	var outputs json.RawMessage
	var outputsErr error
	var fetching sync.WaitGroup
	if job.Status == ray.Succeeded || job.DriverNode != "" && (job.ExitCode != nil || job.Status == ray.Stopped) {
		fetching.Go(func() { outputs, outputsErr = cargo.FetchOutputs(ctx, dashboard, job) })
	}
	var left string
	fetching.Go(func() { left = verdict.LeftBy(ctx, a.Record, dashboard, job) })
	if a.Log != nil {
		// Before the lock is released, since the cluster may then go at once. A long log may take
		// longer than an advance.
		fetching.Go(func() {
			if err := a.Log.Finish(context.WithoutCancel(ctx), dashboard, job); err != nil {
				a.Logger(m.Log).Warn("the log may be incomplete", "error", err)
			}
		})
	}
	logTail, err := dashboard.LogTail(ctx, job, record.MaxLogTail)
	if err != nil {
		a.Logger(m.Log).Warn("could not read the end of the job's log", "error", err)
	}
	fetching.Wait()

	a.outputsFailing.Note(outputsErr != nil, m.Now())
	ending := verdict.Of(a.Record, job, logTail)
	if job.Status == ray.Failed {
		// The cluster is retired before the verdict, which a retry follows at once.
		full, err := m.retireIfFull(ctx, a, job.Message)
		if err != nil {
			return err
		}
		if a.Stopping == nil {
			ending = m.blameNode(ctx, a, job, ending, full)
		}
	}
	switch {
	case outputsErr != nil && job.Status != ray.Succeeded:
		// That is no reason to hold back a failure, after which a job may have written half of them.
		ending.Message += fmt.Sprintf("\nAlso, it has no outputs: %v", outputsErr)
	case result.Is[*cargo.BadOutputsError](outputsErr):
		ending.Phase, ending.Message = engine.Failed, fmt.Sprintf("job %s succeeded, but %v", job.ID, outputsErr)
	case outputsErr != nil && retry && !a.outputsFailing.Lasted(OutputsTimeout):
		return fmt.Errorf("fetching the job's outputs: %w", outputsErr)
	case outputsErr != nil:
		ending.Phase, ending.Message = engine.Error, fmt.Sprintf("job %s succeeded, but its outputs could not be fetched: %v", job.ID, outputsErr)
	}
	ending.Message += left + a.Trouble()
	ended := func(r *record.Record) {
		r.Seen, r.LogTail, r.OutputsObject = true, logTail, outputs
		r.Submitted, r.Ended = rayTime(job.StartTime), rayTime(job.EndTime)
	}
	switch {
	case !a.Stores():
		return m.Close(ctx, a, ending, ended)
	case a.Stopping != nil && a.Stopping.Cancelled:
		return m.closeUnstored(ctx, a, ending, ended)
	}
	ending.At = m.Now()
	// Another process may have submitted the job while this one was sending its code.
	a.stopTransfer()
	return a.Save(ctx, m.Client, func(r *record.Record) {
		ended(r)
		if r.State, r.Stopping, r.Storing = record.Storing, nil, &ending; job.DriverNode != "" {
			r.Started = cmp.Or(r.Started, ending.At)
		}
	})
}

// Close stores the verdict, with whatever else more sets.
func (m *Manager) Close(ctx context.Context, a *Attempt, verdict result.Verdict, more func(*record.Record)) error {
	verdict.At = m.Now()
	closed := *a.Record
	closed.State, closed.Storing, closed.Stopping, closed.Verdict = record.Done, nil, nil, &verdict
	if more != nil {
		more(&closed)
	}
	closed.RequireOutputs()
	var err error
	if verdict.KeptUntil, err = m.keepUntil(ctx, &closed, verdict); err != nil {
		return err
	}
	err = a.Save(ctx, m.Client, func(r *record.Record) { *r = closed })
	if err == nil {
		// The message stays out of the log: it may quote what the job printed.
		a.Logger(m.Log).Info("the step ended", "phase", verdict.Phase, a.Timeline())
		a.stopTransfer()
		m.stopKeeping(ctx, a)
		m.closeHiddenRayJob(ctx, a)
	}
	return err
}

// rayTime converts one of Ray's timestamps, of which zero is none.
func rayTime(milliseconds int64) time.Time {
	if milliseconds <= 0 {
		return time.Time{}
	}
	return time.UnixMilli(milliseconds).UTC()
}

// keepUntil returns until when the step keeps its cluster, or the zero time. A cluster that never got
// the job, or has lost its pods, has nothing to show.
func (m *Manager) keepUntil(ctx context.Context, r *record.Record, verdict result.Verdict) (time.Time, error) {
	policy := r.Step.Sharing
	wanted := policy.Keep == spec.KeepAlways || policy.Keep == spec.KeepOnFailure && verdict.Phase != engine.Succeeded && !verdict.Cancelled
	if !wanted || r.Bound.IsZero() || r.OnExisting() {
		return time.Time{}, nil
	}
	switch cluster, err := sharing.Read(ctx, m.Client, *r.Cluster); {
	case errors.Is(err, sharing.ErrGone), err == nil && kuberay.LosesPods(cluster):
		return time.Time{}, nil
	case err != nil:
		return time.Time{}, err
	case policy.KeepFor.Forever:
		return sharing.Forever, nil
	}
	return verdict.At.Add(time.Duration(policy.KeepFor.Duration)), nil
}
