// Package executor runs steps on Ray: it reads a step, locks its cluster, submits the job, follows it, and
// reports the verdict. A workflow engine's package only translates to and from the types of package engine.
package executor

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/fresh"
	"github.com/rayshare/rayshare/executor/internal/job"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/stall"
	"github.com/rayshare/rayshare/internal/submitter"
	"github.com/rayshare/rayshare/sharing"
)

// Executor advances the steps of one run. Different steps may be advanced at the same time.
type Executor struct {
	engine.Options
	run          engine.Run
	clusters     *raycluster.Manager
	jobs         *job.Manager
	stalls       *stall.Watcher
	checker      *fresh.Checker
	backoff      workqueue.TypedRateLimiter[sharing.Holder]
	predecessors predecessors
	finalizer    struct {
		sync.Mutex
		added   bool
		nextTry time.Time
	}

	mu       sync.Mutex
	attempts map[sharing.Holder]*attempt
}

// attempt is an attempt that this process drives.
type attempt struct {
	*fresh.Visitor
	stall stall.State
	// arrival is its number among the attempts that this process has seen.
	arrival int64
	// givenUp is set once the engine is known to have given the attempt up. The lock of predecessors guards it.
	givenUp bool
	// supplied is the last cluster whose claim for sharedStorage the step has seen to.
	supplied types.UID
}

// New returns an executor for the steps of run.
func New(run engine.Run, options engine.Options) *Executor {
	e := &Executor{
		Options: options, run: run, attempts: map[sharing.Holder]*attempt{},
		backoff: workqueue.NewTypedItemExponentialFailureRateLimiter[sharing.Holder](100*time.Millisecond, 10*time.Second),
	}
	e.jobs = job.NewManager(&e.Options)
	e.clusters, e.checker, e.stalls = e.jobs.Clusters, &fresh.Checker{Manager: e.jobs}, &stall.Watcher{Manager: e.jobs}
	return e
}

// Advance takes step as far as it can go without waiting, and returns its status. Call it again
// after Status.Requeue until the phase is final. It may be repeated at any time, also by a successor
// process, but not concurrently for one step.
func (e *Executor) Advance(ctx context.Context, step engine.Step) engine.Status {
	status, _ := e.advance(ctx, step)
	return status
}

// advance also returns what would end the step's wait.
func (e *Executor) advance(ctx context.Context, step engine.Step) (engine.Status, awaited) {
	ctx, cancel := context.WithTimeout(ctx, job.ReconcileTimeout)
	defer cancel()
	a := e.attemptOf(step)
	err := e.reconcile(ctx, a, step)
	if errors.Is(err, record.ErrChanged) {
		err = e.reconcile(ctx, a, step)
	}
	if verdict, over := a.verdictFor(err, e.Now()); over {
		e.forget(step.Holder)
		return a.finalStatus(verdict), onWatch
	}
	return e.waitingStatus(step.Holder, a, err)
}

// heartbeat never fails a step: a sweep keeps the cluster of a live holder, renewed or not.
func (e *Executor) heartbeat(ctx context.Context, a *attempt) {
	if a.State == record.Done {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, job.ReconcileTimeout/3)
	defer cancel()
	e.addFinalizer(ctx)
	if a.Run.Ownerless() && e.Now().Sub(a.Heartbeat) >= record.HeartbeatInterval {
		if err := a.Save(ctx, e.Client, func(r *record.Record) { r.Heartbeat = e.Now() }); err != nil {
			a.Logger(e.Log).Warn("could not renew the step's record", "error", err)
		}
	}
	if a.Cluster == nil || a.OnExisting() || a.Step.Prewarm {
		return
	}
	if err := e.clusters.Pool.Hold(ctx, *a.Cluster, a.Lock()); err != nil && !errors.Is(err, sharing.ErrGone) {
		a.Logger(e.Log).Warn("could not renew the lock", "error", err)
	}
}

func (e *Executor) attemptOf(step engine.Step) *attempt {
	e.mu.Lock()
	defer e.mu.Unlock()
	a := e.attempts[step.Holder]
	if a == nil {
		a = &attempt{Visitor: &fresh.Visitor{Attempt: &job.Attempt{}, FirstSeen: e.Now()}, arrival: e.predecessors.arrivals.Add(1)}
		if a.Foreground = step.Foreground != nil; a.Foreground {
			a.Log = submitter.NewLog(step.Foreground.Log)
		}
		e.attempts[step.Holder] = a
	}
	return a
}

func (e *Executor) forget(holder sharing.Holder) {
	e.clusters.Pool.Forget(holder)
	e.backoff.Forget(holder)
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.attempts, holder)
}
