package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/rayshare/rayshare/internal/lib/submitter"
	"github.com/rayshare/rayshare/sharing"
)

const (
	// silencePatience is how long a head that seems to be there may leave us without an answer.
	silencePatience = 10 * time.Minute
	// stopPatience is how long a step waits to see its job stop, before it leaves that to the controller.
	stopPatience = time.Minute
	// watchedRequeue is for waits that a watch ends. It only has to notice timeouts.
	watchedRequeue = time.Second
	// behindRequeue is for steps that the driver wakes when they come first in their line.
	behindRequeue = 5 * time.Second
	maxBackoff    = 10 * time.Second
)

// The stages of a step say why they stopped short with these errors. Any other is tried again.
type (
	// waitError means that all is well, and says what comes next.
	waitError struct {
		message string
		// pollingSince is set if only asking Ray again can end the wait.
		pollingSince time.Time
		// queued is set if the step waits for its turn, which counts against queueTimeout.
		queued bool
		// behind is set if an earlier step of this process waits for the same job slots.
		behind bool
	}
	// endError means that the step ends with this verdict, once its job is stopped.
	endError struct{ verdict verdict }
	// silenceError means that Ray gave no usable answer.
	silenceError struct{ cause error }
)

func (e *waitError) Error() string    { return e.message }
func (e *endError) Error() string     { return e.verdict.Message }
func (e *silenceError) Error() string { return "Ray's dashboard does not answer: " + e.cause.Error() }
func (e *silenceError) Unwrap() error { return e.cause }

func waitFor(format string, args ...any) error {
	return &waitError{message: "waiting for " + fmt.Sprintf(format, args...)}
}

func poll(since time.Time, format string, args ...any) error {
	return &waitError{message: fmt.Sprintf(format, args...), pollingSince: since}
}

func end(phase Phase, format string, args ...any) error {
	return &endError{verdict{Phase: phase, Message: fmt.Sprintf(format, args...)}}
}

func is[T error](err error) bool {
	_, found := errors.AsType[T](err)
	return found
}

// cutOff returns an error if the engine wants the step to end.
func (s Step) cutOff(created, now time.Time) error {
	switch {
	case s.Cancel != "":
		return &endError{verdict{Phase: Failed, Message: s.Cancel, Cancelled: true}}
	case s.Timeout > 0 && now.Sub(created) >= s.Timeout:
		return end(Failed, "the step exceeded its timeout of %s", Duration(s.Timeout))
	}
	return nil
}

// final returns the verdict for an error that trying again cannot cure.
func final(err error) (verdict, bool) {
	if ended, found := errors.AsType[*endError](err); found {
		return ended.verdict, true
	}
	switch {
	case is[*InvalidError](err), apierrors.IsInvalid(err), apierrors.IsBadRequest(err), apierrors.IsRequestEntityTooLargeError(err):
		return verdict{Phase: Failed, Message: err.Error()}, true
	case is[*unreadableRecordError](err):
		return verdict{Phase: Error, Message: err.Error()}, true
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), " cannot "):
		return verdict{Phase: Error, Message: fmt.Sprintf("a permission is missing: %v; rayshare's chart has the roles to bind", err)}, true
	case apierrors.IsForbidden(err) && !overQuota(err):
		return verdict{Phase: Error, Message: err.Error()}, true
	}
	return verdict{}, false
}

func overQuota(err error) bool {
	// A quota that is new refuses everything until Kubernetes has counted what is in use.
	return apierrors.IsForbidden(err) && (strings.Contains(err.Error(), "exceeded quota") || strings.Contains(err.Error(), "status unknown for quota"))
}

// giveUp decides whether err ends an active step.
func (e *Executor) giveUp(ctx context.Context, a *attempt, err error) (verdict, bool) {
	// Trouble with the API server is no reason to stop a job that Ray already has.
	if verdict, found := final(err); found && (!a.Seen || is[*endError](err)) {
		return verdict, true
	}
	switch now := e.now(); {
	case errors.Is(err, errRecordChanged):
	case is[*silenceError](err) && !a.HandedOver.IsZero():
		// The job may be running for all we know, so startTimeout has no say.
		if a.silence.lasted(silencePatience) {
			e.retireIfBroken(ctx, a)
			return verdict{Phase: Error, Message: fmt.Sprintf("cluster %s was lost: for %s, %v", a.Cluster.Name, Duration(silencePatience), err)}, true
		}
	case !a.QueuedSince.IsZero():
		if isQueued(err) && a.Step.QueueTimeout.passed(a.QueuedSince.Add(-time.Duration(a.QueuedFor)), now) {
			return verdict{Phase: Error, Message: fmt.Sprintf("the step's turn did not come within queueTimeout (%s): %s", a.Step.QueueTimeout, describe(err))}, true
		}
	case a.Started.IsZero() && !isQueued(err) && (!a.Seen || is[*waitError](err)) && a.Step.StartTimeout.passed(cmp.Or(a.Dequeued, a.Created), now):
		if a.HandedOver.IsZero() {
			e.retireIfBroken(ctx, a)
		}
		return verdict{Phase: Error, Message: fmt.Sprintf("the job did not start within startTimeout (%s): %s", a.Step.StartTimeout, describe(err))}, true
	}
	return verdict{}, false
}

// retireIfBroken keeps later steps off a cluster that once worked and has not come back.
func (e *Executor) retireIfBroken(ctx context.Context, a *attempt) {
	if a.Cluster == nil || a.borrowed() {
		return
	}
	cluster, err := e.cluster(ctx, *a.Cluster)
	if err == nil && sharing.Started(cluster) {
		err = e.pool.Retire(ctx, *a.Cluster, sharing.RetiredBroken)
	}
	if err != nil {
		e.logFor(a.record).Warn("could not retire the cluster", "error", err)
	}
}

// statusOf turns the end of an advance into a status.
func (e *Executor) statusOf(a *attempt, err error) Status {
	now := e.now()
	if verdict, over := a.verdictFor(err, now); over {
		return a.finalStatus(verdict)
	}
	status := Status{Phase: Pending, Message: describe(err), Requeue: watchedRequeue}
	if a.record != nil && !a.Started.IsZero() {
		status.Phase = Running
	}
	if waiting, found := errors.AsType[*waitError](err); found {
		a.failures = 0
		if waiting.behind {
			status.awaited, status.Requeue = onTurn, wait.Jitter(behindRequeue, 0.25)
		}
		if !waiting.pollingSince.IsZero() {
			status.awaited, status.Requeue = onRay, submitter.PollInterval(now.Sub(waiting.pollingSince))
		}
	} else {
		a.failures++
		status.awaited = onBackoff
		status.Requeue = wait.Jitter(min(50*time.Millisecond<<min(a.failures, 10), maxBackoff), 0.25)
	}
	// Heartbeats ride on advances.
	status.Requeue = min(status.Requeue, e.LockLifetime/6)
	return status
}

// verdictFor returns the step's verdict if it has one, whether or not that could be stored.
func (a *attempt) verdictFor(err error, now time.Time) (verdict, bool) {
	switch {
	case a.record == nil:
		if verdict, found := final(err); found {
			return verdict, true
		}
		return verdict{Phase: Error, Message: "the step could not begin: " + err.Error()},
			now.Sub(a.firstSeen) >= time.Duration(defaultStartTimeout)
	case a.Verdict != nil:
		return *a.Verdict, true
	case a.Stopping != nil && now.Sub(a.Stopping.At) >= stopPatience && now.Sub(a.firstSeen) >= stopPatience:
		unconfirmed := *a.Stopping
		unconfirmed.Message += fmt.Sprintf("\nThe job could not be seen to stop (%v); the controller keeps trying.", err)
		return unconfirmed, true
	case !a.Seen:
		// Even ending the step is refused. The controller stops whatever may have started.
		verdict, found := final(err)
		return *cmp.Or(a.Stopping, &verdict), found
	}
	return verdict{}, false
}

func describe(err error) string {
	switch {
	case is[*waitError](err):
		return err.Error()
	case overQuota(err):
		return "waiting for the namespace's ResourceQuota: " + err.Error()
	}
	return "trying again: " + err.Error()
}
