package job

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/rayshare/rayshare/executor/api"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/internal/lib/rayjobs"
	"github.com/rayshare/rayshare/internal/lib/traceback"
)

const (
	// OutputsTimeout is how long a step tries to fetch the outputs of a job that has succeeded.
	OutputsTimeout = time.Minute
	// MessageBytes bounds the log in a message, which goes into the engine's objects once for each step.
	MessageBytes = 1500
	messageLines = 10
	killed       = 137
	lowOnMemory  = "low on memory"
)

// Conclude stores the verdict, log tail and outputs of an ended job. A step with files gets to Storing first. With
// retry, it returns an error for a while rather than give up on the outputs.
func (m *Manager) Conclude(ctx context.Context, a *Attempt, job rayjobs.Job, retry bool) error {
	ray, err := m.Dashboard(ctx, a)
	if err != nil {
		return err
	}
	var outputs json.RawMessage
	var outputsErr error
	var fetching sync.WaitGroup
	if job.Status == rayjobs.Succeeded || job.DriverNode != "" && (job.ExitCode != nil || job.Status == rayjobs.Stopped) {
		fetching.Go(func() { outputs, outputsErr = fetchOutputs(ctx, ray, job) })
	}
	var left string
	fetching.Go(func() { left = leftBy(ctx, a, ray, job) })
	if a.Log != nil {
		// Before the lock is released, since the cluster may then go at once. A long log may take
		// longer than an advance.
		fetching.Go(func() {
			if err := a.Log.Finish(context.WithoutCancel(ctx), ray, job); err != nil {
				a.Logger(m.Log).Warn("the log may be incomplete", "error", err)
			}
		})
	}
	logTail, err := ray.LogTail(ctx, job, record.MaxLogTail)
	if err != nil {
		a.Logger(m.Log).Warn("could not read the end of the job's log", "error", err)
	}
	fetching.Wait()

	a.outputsFailing.note(outputsErr != nil, m.Now())
	verdict := judge(a.Record, job, logTail)
	if job.Status == rayjobs.Failed {
		// The cluster is retired before the verdict, which a retry follows at once.
		full, err := m.retireIfFull(ctx, a, job.Message)
		if err != nil {
			return err
		}
		if a.Stopping == nil {
			verdict = m.blameNode(ctx, a, job, verdict, full)
		}
	}
	switch {
	case outputsErr != nil && job.Status != rayjobs.Succeeded:
		// That is no reason to hold back a failure, after which a job may have written half of them.
		verdict.Message += fmt.Sprintf("\nAlso, it has no outputs: %v", outputsErr)
	case result.Is[*badOutputsError](outputsErr):
		verdict.Phase, verdict.Message = api.Failed, fmt.Sprintf("job %s succeeded, but %v", job.ID, outputsErr)
	case outputsErr != nil && retry && !a.outputsFailing.Lasted(OutputsTimeout):
		return fmt.Errorf("fetching the job's outputs: %w", outputsErr)
	case outputsErr != nil:
		verdict.Phase, verdict.Message = api.Error, fmt.Sprintf("job %s succeeded, but its outputs could not be fetched: %v", job.ID, outputsErr)
	}
	verdict.Message += left
	ended := func(r *record.Record) {
		r.Seen, r.LogTail, r.OutputsObject = true, logTail, outputs
		r.Submitted, r.Ended = rayTime(job.StartTime), rayTime(job.EndTime)
	}
	switch {
	case !a.Stores():
		return m.Close(ctx, a, verdict, ended)
	case a.Stopping != nil && a.Stopping.Cancelled:
		return m.closeUnstored(ctx, a, verdict, ended)
	}
	verdict.At = m.Now()
	// Another process may have submitted the job while this one was sending its code.
	a.stopTransfer()
	return a.Save(ctx, m.Client, func(r *record.Record) {
		ended(r)
		if r.Stopping, r.Storing = nil, &verdict; job.DriverNode != "" {
			r.Started = cmp.Or(r.Started, verdict.At)
		}
	})
}

// Close stores the verdict, with whatever else more sets.
func (m *Manager) Close(ctx context.Context, a *Attempt, verdict result.Verdict, more func(*record.Record)) error {
	verdict.At = m.Now()
	closed := *a.Record
	closed.Storing, closed.Stopping, closed.Verdict = nil, nil, &verdict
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
		m.closeHiddenRayJob(ctx, a)
	}
	return err
}

// judge turns Ray's account of an ended job into the step's verdict.
func judge(r *record.Record, job rayjobs.Job, logTail string) result.Verdict {
	verdict := result.Verdict{Phase: api.Failed, ExitCode: job.ExitCode}
	switch {
	case job.Status == rayjobs.Succeeded:
		return result.Verdict{Phase: api.Succeeded, ExitCode: new(0), Message: fmt.Sprintf("job %s succeeded on cluster %s", job.ID, r.Cluster.Name)}
	// A job that was still pending is ended by killing its supervisor, which Ray calls a failure.
	case r.Stopping != nil && (job.Status == rayjobs.Stopped || job.ExitCode == nil):
		verdict = *r.Stopping
		verdict.Terminated = job.Status == rayjobs.Stopped
	case job.Status == rayjobs.Stopped:
		verdict.Terminated = true
		verdict.Message = fmt.Sprintf("job %s was stopped by somebody else, on Ray or by deleting its RayJob", job.ID)
	case job.ExitCode != nil:
		// Ray gives the negated signal if the entrypoint's shell was killed.
		code := *job.ExitCode
		if code < 0 {
			code = api.SignalCode(syscall.Signal(-code))
		}
		verdict.ExitCode, verdict.Message = &code, fmt.Sprintf("job %s failed with exit code %d (%s)", job.ID, code, cmp.Or(job.ErrorType, string(job.Status)))
		if code == killed {
			verdict.Message += ": it was killed, most likely for running out of memory"
		}
		if logTail == "" {
			_, logTail, _ = strings.Cut(job.Message, "\n")
		}
		// That is Python's code for an exception that nobody has caught.
		if cause := traceback.Cause(logTail); code == 1 && cause != "" {
			verdict.Message = cause + "; " + verdict.Message
			return verdict
		}
	default:
		if !ownFault(job) {
			verdict.Phase = api.Error
		} else if strings.Contains(job.Message, lowOnMemory) {
			// Ray has killed it before the kernel would.
			verdict.ExitCode = new(killed)
		}
		verdict.Message = fmt.Sprintf("job %s failed (%s): %s", job.ID, cmp.Or(job.ErrorType, string(job.Status)), excerpt(job.Message))
	}
	verdict.LastLines = lastLines(logTail)
	return verdict
}

// ownFault reports whether a job that failed without an exit code would fail again on a healthy cluster.
func ownFault(job rayjobs.Job) bool {
	switch {
	// The raylet has not reached the process that sets environments up.
	case strings.Contains(job.Message, "maybe there are some network problems"):
		return false
	case job.ErrorType == "RUNTIME_ENV_SETUP_FAILURE", job.ErrorType == "JOB_ENTRYPOINT_COMMAND_START_ERROR":
		return true
	// An older Ray gives no type.
	case job.ErrorType == "JOB_SUPERVISOR_ACTOR_START_FAILURE", strings.HasPrefix(strings.ToLower(job.Message), "failed to start supervisor actor"):
		// This is where Ray checks the runtime environment and the driver's resources.
		return strings.Contains(job.Message, "ValueError") || strings.Contains(job.Message, "TypeError")
	}
	return strings.HasPrefix(job.Message, "runtime_env setup failed") || strings.Contains(job.Message, lowOnMemory)
}

func lastLines(text string) string {
	lines := strings.Split(strings.TrimSpace(traceback.Plain(text)), "\n")
	text = strings.Join(lines[max(len(lines)-messageLines, 0):], "\n")
	if extra := len(text) - MessageBytes; extra > 0 {
		text = "..." + strings.ToValidUTF8(text[extra:], "")
	}
	return strings.ReplaceAll(text, "\x00", "")
}

// excerpt shortens a message of Ray's, whose first and last lines say the most.
func excerpt(message string) string {
	first, rest, _ := strings.Cut(strings.TrimSpace(message), "\n")
	return strings.TrimSpace(fmt.Sprintf("%.600s\n%s", first, lastLines(rest)))
}

// rayTime converts one of Ray's timestamps, of which zero is none.
func rayTime(milliseconds int64) time.Time {
	if milliseconds <= 0 {
		return time.Time{}
	}
	return time.UnixMilli(milliseconds).UTC()
}
