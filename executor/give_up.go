package executor

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/executor/spec"
)

// unreachableTimeout is how long a head that seems to be there may leave us without an answer.
const unreachableTimeout = 10 * time.Minute

// stopIfHopeless returns err, unless that ends an active step: it then moves the step on to Stopping.
func (e *Executor) stopIfHopeless(ctx context.Context, a *attempt, err error) error {
	e.trackQueue(ctx, a, err)
	e.trackRoom(ctx, a, err)
	if verdict, hopeless := e.giveUp(ctx, a, err); hopeless {
		return e.jobs.BeginStop(ctx, a.Attempt, verdict)
	}
	return err
}

// giveUp decides whether err ends an active step.
func (e *Executor) giveUp(ctx context.Context, a *attempt, err error) (result.Verdict, bool) {
	// Trouble with the API server is no reason to stop a job that Ray already has.
	if verdict, found := final(err); found && (!a.Seen || result.Is[*result.End](err)) {
		return verdict, true
	}
	switch now := e.Now(); {
	case errors.Is(err, record.ErrChanged), a.Storing != nil:
	case result.Is[*result.Unreachable](err) && !a.Bound.IsZero():
		// The job may be running for all we know, so startTimeout has no say.
		if a.Unreachable.Lasted(unreachableTimeout) {
			e.retireIfBroken(ctx, a)
			return result.Verdict{Phase: engine.Error,
				Message: fmt.Sprintf("cluster %s was lost: for %s, %v", a.Cluster.Name, spec.Duration(unreachableTimeout), err)}, true
		}
	case !a.QueuedSince.IsZero():
		if result.IsQueued(err) && a.Step.QueueTimeout.Passed(a.QueuedSince.Add(-time.Duration(a.QueuedFor)), now) {
			return result.Verdict{Phase: engine.Error,
				Message: fmt.Sprintf("the step's turn did not come within queueTimeout (%s): %s", a.Step.QueueTimeout, describe(err))}, true
		}
	case a.Started.IsZero() && !result.IsQueued(err) && (!a.Seen || result.Is[*result.Wait](err)) &&
		a.Step.StartTimeout.Passed(a.StartingSince(), now):
		if a.Bound.IsZero() {
			e.retireIfBroken(ctx, a)
		}
		return result.Verdict{Phase: engine.Error,
			Message: fmt.Sprintf("the job did not start within startTimeout (%s): %s", a.Step.StartTimeout, describe(err))}, true
	}
	return result.Verdict{}, false
}

// cutOff returns an error if the engine wants the step to end.
func cutOff(s engine.Step, created, now time.Time) error {
	switch {
	case s.ExitCode != nil && *s.ExitCode == 0:
		return &result.End{Verdict: result.Verdict{Phase: engine.Succeeded, Message: s.Cancel, ExitCode: s.ExitCode}}
	case s.ExitCode != nil:
		return &result.End{Verdict: result.Verdict{Phase: engine.Failed, Message: s.Cancel, ExitCode: s.ExitCode}}
	case s.Cancel != "":
		return &result.End{Verdict: result.Verdict{Phase: engine.Failed, Message: s.Cancel, Cancelled: true}}
	case s.Timeout > 0 && now.Sub(created) >= s.Timeout:
		return result.EndAs(engine.Failed, "the step exceeded its timeout of %s", spec.Duration(s.Timeout))
	}
	return nil
}

// final returns the verdict for an error that trying again cannot cure.
func final(err error) (result.Verdict, bool) {
	if ended, found := errors.AsType[*result.End](err); found {
		return ended.Verdict, true
	}
	switch {
	case result.Is[*spec.InvalidError](err), apierrors.IsInvalid(err), apierrors.IsBadRequest(err),
		apierrors.IsRequestEntityTooLargeError(err):
		return result.Verdict{Phase: engine.Failed, Message: err.Error()}, true
	case result.Is[*record.UnreadableError](err):
		return result.Verdict{Phase: engine.Error, Message: err.Error()}, true
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), " cannot "):
		return result.Verdict{Phase: engine.Error,
			Message: fmt.Sprintf("a permission is missing: %v; rayshare's chart has the roles to bind", err)}, true
	case apierrors.IsForbidden(err) && !result.OverQuota(err):
		return result.Verdict{Phase: engine.Error, Message: err.Error()}, true
	}
	return result.Verdict{}, false
}

// trackQueue notes when a step begins or ceases to wait for its turn, so that the time counts against
// the right timeout after a restart too. If the write fails, the next advance repeats it.
func (e *Executor) trackQueue(ctx context.Context, a *attempt, err error) {
	// Any other trouble counts against startTimeout, so that no wait is without a limit.
	queued := result.IsQueued(err)
	if queued != a.QueuedSince.IsZero() || errors.Is(err, record.ErrChanged) || !a.Active() {
		return
	}
	if err := a.Save(ctx, e.Client, func(r *record.Record) {
		if now := e.Now(); queued {
			r.QueuedSince = now
		} else {
			r.QueuedFor, r.QueuedSince, r.Dequeued = r.QueuedUntil(now), time.Time{}, now
		}
	}); err != nil {
		a.Logger(e.Log).Warn("could not note the step's time in the queue", "error", err)
	}
}

// trackRoom tells the controller that standbys have to make room. If the write fails, the next advance repeats it.
func (e *Executor) trackRoom(ctx context.Context, a *attempt, err error) {
	if a.Standby.Hash == "" || a.Seen || !a.Active() {
		return
	}
	overQuota, lacked := a.OverQuota || result.OverQuota(err), sets.New(a.Lacked...)
	if wait, waiting := errors.AsType[*result.Wait](err); waiting {
		overQuota, lacked = overQuota || wait.OverQuota, lacked.Insert(wait.Lacks...)
	}
	if overQuota == a.OverQuota && lacked.Len() == len(a.Lacked) {
		return
	}
	if err := a.Save(ctx, e.Client, func(r *record.Record) { r.OverQuota, r.Lacked = overQuota, sets.List(lacked) }); err != nil {
		a.Logger(e.Log).Warn("could not note that the step lacks room", "error", err)
	}
}

func (e *Executor) retireIfBroken(ctx context.Context, a *attempt) {
	if a.Cluster == nil || a.OnExisting() {
		return
	}
	if err := e.clusters.RetireIfBroken(ctx, *a.Cluster); err != nil {
		a.Logger(e.Log).Warn("could not retire the cluster", "error", err)
	}
}
