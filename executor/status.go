package executor

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/executor/internal/verdict"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/submitter"
	"github.com/rayshare/rayshare/sharing"
)

const (
	// watchedRequeue is for waits that a watch ends. It only has to notice timeouts.
	watchedRequeue = time.Second
	// behindRequeue is for steps that the runner wakes when they come first in their queue.
	behindRequeue = 5 * time.Second
)

// waitingStatus returns the status of a step that err has stopped short, and what would end its wait.
func (e *Executor) waitingStatus(holder sharing.Holder, a *attempt, err error) (engine.Status, awaited) {
	status, event := engine.Status{Phase: engine.Pending, Message: describe(err), Requeue: watchedRequeue}, onWatch
	if a.Record != nil && !a.Started.IsZero() {
		status.Phase, status.Grace = engine.Running, a.Step.Grace()
	}
	waiting, found := errors.AsType[*result.Wait](err)
	switch {
	case !found:
		event, status.Requeue = onBackoff, wait.Jitter(e.backoff.When(holder), 0.25)
	case !waiting.PollingSince.IsZero():
		event, status.Requeue = onRay, submitter.PollInterval(e.Now().Sub(waiting.PollingSince))
	case waiting.Behind:
		event, status.Requeue = onTurn, wait.Jitter(behindRequeue, 0.25)
	}
	if found {
		status.Progress = waiting.Progress
		e.backoff.Forget(holder)
	}
	// Heartbeats ride on advances.
	status.Requeue = min(status.Requeue, e.LockLifetime/6)
	return status, event
}

// verdictFor returns the step's verdict if it has one, whether or not that could be stored.
func (a *attempt) verdictFor(err error, now time.Time) (result.Verdict, bool) {
	switch {
	case a.Record == nil:
		if verdict, found := final(err); found {
			return verdict, true
		}
		return result.Verdict{Phase: engine.Error, Message: "the step could not begin: " + err.Error()},
			now.Sub(a.FirstSeen) >= time.Duration(spec.DefaultStartTimeout)
	case a.Verdict != nil:
		return *a.Verdict, true
	case a.StopOverdue(now) && now.Sub(a.FirstSeen) >= record.StopTimeout:
		unconfirmed := *a.Stopping
		unconfirmed.Message += fmt.Sprintf("\nThe job could not be seen to stop (%v); the controller keeps trying.", err)
		return unconfirmed, true
	case !a.Seen:
		// Even ending the step is refused. The controller stops whatever may have started.
		verdict, found := final(err)
		return *cmp.Or(a.Stopping, &verdict), found
	}
	return result.Verdict{}, false
}

func describe(err error) string {
	switch {
	case result.Is[*result.Wait](err):
		return err.Error()
	case result.OverQuota(err):
		return "waiting for the namespace's ResourceQuota: " + err.Error()
	}
	return "trying again: " + err.Error()
}

// finalStatus tells all that is known about how the step ended.
func (a *attempt) finalStatus(ending result.Verdict) engine.Status {
	status := engine.Status{Phase: ending.Phase, Message: ending.Message, ExitCode: ending.ExitCode, Terminated: ending.Terminated}
	if a.Log != nil {
		a.Log.Close()
	}
	if a.Record == nil {
		return status
	}
	status.Outputs = a.Outputs()
	// Where the log has been shown, its last lines would be a repeat.
	if shown := a.Log != nil && a.Log.Started(); ending.Phase != engine.Succeeded && !shown {
		if ending.LastLines != "" {
			status.Message += engine.LogHeading + ending.LastLines
		}
		if a.Seen && !a.Run.Ownerless() {
			status.Message += fmt.Sprintf("\nThe whole log: rayshare logs -n %s %s %s", a.Run.Namespace, a.Run.Name, a.ObjectName())
		}
	}
	if a.LeftOut != "" {
		status.Message += "\n" + a.LeftOut
	}
	if a.PassedOver != "" {
		status.Message += "\n" + a.PassedOver
	}
	if a.RayWithoutToken != "" {
		status.Message += fmt.Sprintf("\nCluster %s takes jobs without a token, since its Ray %s is older than %s. Use a newer image, "+
			"or set cluster.auth to none.",
			a.Cluster.Name, a.RayWithoutToken, spec.FirstTokenVersion)
	}
	if a.WorkersStay {
		status.Message += fmt.Sprintf("\nCluster %s will not drop its workers: %s.", a.Cluster.Name, spec.KueueKeepsWorkers)
	}
	if !ending.KeptUntil.IsZero() {
		status.Message += "\n" + verdict.KeepNotice(a.Record, ending.KeptUntil)
	}
	return status
}
