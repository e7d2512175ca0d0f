package executor

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/rayshare/rayshare/internal/lib/rayjobs"
)

const (
	// outputsPatience is how long a step tries to fetch the outputs of a job that has succeeded.
	outputsPatience = time.Minute
	// A message goes into the engine's objects once for each step, so it has to be short.
	messageLines = 10
	messageBytes = 1500
	sigkill      = 9
)

// verdict is how a step ended.
type verdict struct {
	Phase   Phase  `json:"phase"`
	Message string `json:"message"`
	// LastLines are the end of the log of a job that did not succeed.
	LastLines string `json:"lastLines,omitempty"`
	ExitCode  *int   `json:"exitCode,omitempty"`
	// Cancelled is set if somebody ended the step, which is no failure to look into.
	Cancelled bool `json:"cancelled,omitempty"`
	// KeptUntil is set if the cluster is kept.
	KeptUntil time.Time `json:"keptUntil,omitzero"`
	At        time.Time `json:"at"`
}

// conclude stores the verdict, log tail and outputs of an ended job. If patient, it returns an
// error for a while rather than give up on the outputs.
func (s *site) conclude(ctx context.Context, a *attempt, job rayjobs.Job, patient bool) error {
	ray, err := s.dashboard(ctx, a)
	if err != nil {
		return err
	}
	var outputs json.RawMessage
	var outputsErr error
	var fetching sync.WaitGroup
	if job.Status == rayjobs.Succeeded {
		fetching.Go(func() { outputs, outputsErr = fetchOutputs(ctx, ray, job) })
	}
	if a.log != nil {
		// Before the lock is released, since the cluster may then go at once. A long log may take
		// longer than an advance.
		fetching.Go(func() {
			if err := a.log.Finish(context.WithoutCancel(ctx), ray, job); err != nil {
				s.logFor(a.record).Warn("the log may be incomplete", "error", err)
			}
		})
	}
	logTail, err := ray.LogTail(ctx, job, maxLogTail)
	if err != nil {
		s.logFor(a.record).Warn("could not read the end of the job's log", "error", err)
	}
	fetching.Wait()

	a.outputsFailing.note(outputsErr != nil, s.now())
	result := a.judge(job, logTail)
	switch {
	case is[*badOutputsError](outputsErr):
		result.Phase, result.Message = Failed, fmt.Sprintf("job %s succeeded, but %v", job.ID, outputsErr)
	case outputsErr != nil && patient && !a.outputsFailing.lasted(outputsPatience):
		return fmt.Errorf("fetching the job's outputs: %w", outputsErr)
	case outputsErr != nil:
		result.Phase, result.Message = Error, fmt.Sprintf("job %s succeeded, but its outputs could not be fetched: %v", job.ID, outputsErr)
	}
	return s.close(ctx, a, result, func(r *record) {
		r.Seen, r.logTail, r.outputsObject = true, logTail, outputs
		r.Submitted, r.Ended = rayTime(job.StartTime), rayTime(job.EndTime)
	})
}

// close stores the verdict, with whatever else belongs to it.
func (s *site) close(ctx context.Context, a *attempt, result verdict, more func(*record)) error {
	result.At = s.now()
	closed := *a.record
	closed.Stopping, closed.Verdict = nil, &result
	more(&closed)
	closed.requireOutputs()
	var err error
	if result.KeptUntil, err = s.keepUntil(ctx, &closed, result); err != nil {
		return err
	}
	err = a.save(ctx, s.Client, func(r *record) { *r = closed })
	if err == nil {
		// The message stays out of the log: it may quote what the job printed.
		s.logFor(a.record).Info("the step ended", "phase", result.Phase, a.timeline())
	}
	return err
}

// finalStatus tells all that is known about how the step ended.
func (a *attempt) finalStatus(result verdict) Status {
	status := Status{Phase: result.Phase, Message: result.Message, ExitCode: result.ExitCode}
	if a.log != nil {
		a.log.Close()
	}
	if a.record == nil {
		return status
	}
	status.Outputs = a.outputs()
	// Where the log has been shown, its last lines would be a repeat.
	if shown := a.log != nil && a.log.Started(); result.Phase != Succeeded && !shown {
		if result.LastLines != "" {
			status.Message += "\nLast log lines:\n" + result.LastLines
		}
		if a.Seen && !a.Run.ownerless() {
			status.Message += fmt.Sprintf("\nThe whole log: rayshare logs -n %s %s %s", a.Run.Namespace, a.Run.Name, a.name())
		}
	}
	if !result.KeptUntil.IsZero() {
		status.Message += "\n" + a.keepNotice(result.KeptUntil)
	}
	return status
}

// judge turns Ray's account of an ended job into the step's verdict.
func (r *record) judge(job rayjobs.Job, logTail string) verdict {
	result := verdict{Phase: Failed, ExitCode: job.ExitCode}
	switch {
	case job.Status == rayjobs.Succeeded:
		return verdict{Phase: Succeeded, ExitCode: new(0), Message: fmt.Sprintf("job %s succeeded on cluster %s", job.ID, r.Cluster.Name)}
	// A job that was still pending is ended by killing its supervisor, which Ray calls a failure.
	case r.Stopping != nil && (job.Status == rayjobs.Stopped || job.ExitCode == nil):
		result = *r.Stopping
	case job.Status == rayjobs.Stopped:
		result.Message = fmt.Sprintf("job %s was stopped by somebody else, on Ray or by deleting its RayJob", job.ID)
	case job.ExitCode != nil:
		result.Message = fmt.Sprintf("job %s failed with exit code %d (%s)", job.ID, *job.ExitCode, cmp.Or(job.ErrorType, string(job.Status)))
		// Ray gives the negated signal if the entrypoint's shell was killed, and the shell adds 128 if its child was.
		if code := *job.ExitCode; code == -sigkill || code == 128+sigkill {
			result.Message += ": it was killed, most likely for running out of memory"
		}
		if logTail == "" {
			_, logTail, _ = strings.Cut(job.Message, "\n")
		}
	default:
		if !ownFault(job) {
			result.Phase = Error
		}
		result.Message = fmt.Sprintf("job %s failed (%s): %s", job.ID, cmp.Or(job.ErrorType, string(job.Status)), excerpt(job.Message))
	}
	result.LastLines = lastLines(logTail)
	return result
}

// ownFault reports whether a job that failed without an exit code would fail again on a healthy cluster.
func ownFault(job rayjobs.Job) bool {
	switch job.ErrorType {
	case "RUNTIME_ENV_SETUP_FAILURE", "JOB_ENTRYPOINT_COMMAND_START_ERROR":
		return true
	case "JOB_SUPERVISOR_ACTOR_START_FAILURE":
		// This is where Ray checks the runtime environment and the driver's resources.
		return strings.Contains(job.Message, "ValueError") || strings.Contains(job.Message, "TypeError")
	}
	return strings.HasPrefix(job.Message, "runtime_env setup failed") || strings.Contains(job.Message, "low on memory")
}

func lastLines(text string) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	text = strings.Join(lines[max(len(lines)-messageLines, 0):], "\n")
	if extra := len(text) - messageBytes; extra > 0 {
		text = "..." + strings.ToValidUTF8(text[extra:], "")
	}
	return strings.ReplaceAll(text, "\x00", "")
}

// excerpt shortens a message of Ray's, whose first and last lines say the most.
func excerpt(message string) string {
	first, rest, _ := strings.Cut(strings.TrimSpace(message), "\n")
	return strings.TrimSpace(fmt.Sprintf("%.600s\n%s", first, lastLines(rest)))
}
