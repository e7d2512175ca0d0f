// Package verdict puts into words how a job has ended.
package verdict

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"strings"
	"syscall"
	"time"

	"k8s.io/utils/ptr"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/look"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/ray/raystate"
	"github.com/rayshare/rayshare/internal/ray/traceback"
	"github.com/rayshare/rayshare/sharing"
)

const (
	// MessageBytes bounds the log in a message, which goes into the engine's objects once for each step.
	MessageBytes = 1500
	messageLines = 10
	killed       = 137
	lowOnMemory  = "low on memory"
)

// Of turns Ray's account of an ended job into the step's verdict.
func Of(r *record.Record, job ray.Job, logTail string) result.Verdict {
	verdict := result.Verdict{Phase: engine.Failed, ExitCode: job.ExitCode}
	switch {
	case job.Status == ray.Succeeded:
		return result.Verdict{Phase: engine.Succeeded, ExitCode: new(0),
			Message: fmt.Sprintf("job %s succeeded on cluster %s", job.ID, r.Cluster.Name)}
	// A job that was still pending is ended by killing its supervisor, which Ray calls a failure.
	case r.Stopping != nil && (job.Status == ray.Stopped || job.ExitCode == nil):
		verdict = *r.Stopping
		verdict.Terminated = job.Status == ray.Stopped
	case job.Status == ray.Stopped:
		verdict.Terminated = true
		verdict.Message = fmt.Sprintf("job %s was stopped by somebody else, on Ray or by deleting its RayJob", job.ID)
	case job.ExitCode != nil:
		// Ray gives the negated signal if the entrypoint's shell was killed.
		code := *job.ExitCode
		if code < 0 {
			code = engine.SignalCode(syscall.Signal(-code))
		}
		verdict.ExitCode, verdict.Message = &code, fmt.Sprintf("job %s failed with exit code %d (%s)", job.ID, code,
			cmp.Or(job.ErrorType, string(job.Status)))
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
		if !OwnFault(job) {
			verdict.Phase = engine.Error
		} else if strings.Contains(job.Message, lowOnMemory) {
			// Ray has killed it before the kernel would.
			verdict.ExitCode = new(killed)
		}
		verdict.Message = fmt.Sprintf("job %s failed (%s): %s", job.ID, cmp.Or(job.ErrorType, string(job.Status)), Excerpt(job.Message))
	}
	verdict.LastLines = lastLines(logTail)
	return verdict
}

// OwnFault reports whether a job that failed without an exit code would fail again on a healthy cluster.
func OwnFault(job ray.Job) bool {
	switch {
	// The raylet has not reached the process that sets environments up.
	case strings.Contains(job.Message, "maybe there are some network problems"):
		return false
	case job.ErrorType == "RUNTIME_ENV_SETUP_FAILURE", job.ErrorType == "JOB_ENTRYPOINT_COMMAND_START_ERROR":
		return true
	// An older Ray gives no type.
	case job.ErrorType == "JOB_SUPERVISOR_ACTOR_START_FAILURE", strings.HasPrefix(strings.ToLower(job.Message),
		"failed to start supervisor actor"):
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

// Excerpt shortens a message of Ray's, whose first and last lines say the most.
func Excerpt(message string) string {
	first, rest, _ := strings.Cut(strings.TrimSpace(message), "\n")
	return strings.TrimSpace(fmt.Sprintf("%.600s\n%s", first, lastLines(rest)))
}

// KeepNotice says which cluster is kept, until when, and how to reach it.
func KeepNotice(r *record.Record, until time.Time) string {
	when := "until " + until.Format(time.RFC3339)
	if until.Equal(sharing.Forever) {
		when = "until it is released"
	}
	notice := fmt.Sprintf("Cluster %s is kept %s.", r.Cluster.Name, when)
	if !ptr.Deref(r.Step.Sharing.KeepWorkers, true) && !r.WorkersStay {
		notice += " Its workers are not."
	}
	if dashboard, err := url.Parse(r.Dashboard); err == nil {
		service, _, _ := strings.Cut(dashboard.Hostname(), ".")
		notice += fmt.Sprintf("\nIts dashboard: kubectl -n %s port-forward service/%s %s", r.Run.Namespace, service, dashboard.Port())
	}
	if cluster, _ := r.Step.Cluster.RayClusterSpec(); cluster.AuthOptions != nil && r.RayWithoutToken == "" {
		notice += fmt.Sprintf(" (the token is in the Secret %s)", spec.TokenSecret)
	}
	return notice + fmt.Sprintf("\nTo delete it now: rayshare release -n %s %s", r.Run.Namespace, r.Cluster.Name)
}

// LeftBy returns a line on what an ended job has left, or "". It is a remark, so a Ray that does not answer costs nothing.
func LeftBy(ctx context.Context, r *record.Record, dashboard ray.Client, job ray.Job) string {
	if job.DriverID == "" || r.Step.Sharing.Scope == sharing.ScopeStep {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, look.Timeout)
	defer cancel()
	inventory, _ := raystate.ReadInventory(ctx, dashboard, job.DriverID)
	var names []string
	for _, t := range inventory.Detached() {
		names = append(names, t.String())
	}
	switch {
	case len(names) == 0:
		return ""
	case r.OnExisting():
		return "\nIt left on the cluster: " + raystate.List(names)
	case r.ClearsUp(), r.Key.Run != "":
		return "\nIt left, until its run ends: " + raystate.List(names)
	}
	return "\nIt left, for later runs to meet: " + raystate.List(names)
}
