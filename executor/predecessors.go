package executor

import (
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"

	"github.com/rayshare/rayshare/executor/internal/job"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/internal/kube"
)

// predecessors notes which attempts have none. One look serves all the attempts that were known before it, so a fan-out needs few.
type predecessors struct {
	// arrivals counts the attempts that this process has seen, and cleared is the number of the last that was served.
	arrivals atomic.Int64
	sync.Mutex
	cleared int64
}

// awaitPredecessors returns nil once no attempt that the engine has given up still has a job. A retry
// would else run beside the job that it replaces, and both would write the same files. The controller
// stops such jobs too, but it may be slower than the retry, or down.
func (e *Executor) awaitPredecessors(ctx context.Context, a *attempt) (err error) {
	e.predecessors.Lock()
	defer e.predecessors.Unlock()
	if a.arrival > e.predecessors.cleared && e.Engine != nil && !e.run.Ownerless() {
		newest := e.predecessors.arrivals.Load()
		if err = e.endPredecessors(ctx, a, newest); err == nil {
			e.predecessors.cleared = newest
		}
	}
	if a.givenUp {
		return &result.End{Verdict: job.StepOver}
	}
	return err
}

// endPredecessors ends the attempts that the engine has given up, and fails while one may still have a job.
func (e *Executor) endPredecessors(ctx context.Context, a *attempt, newest int64) error {
	var records corev1.ConfigMapList
	if err := e.Client.List(ctx, &records, record.OpenOf(e.run.Namespace, e.run.UID)); err != nil {
		return err
	}
	engineState := kube.NewReadOnce(e.Client)
	e.mu.Lock()
	own := maps.Clone(e.attempts)
	e.mu.Unlock()
	// One of this process's own may have no record yet, and so would start its job later.
	for holder, other := range own {
		if other.arrival < newest {
			alive, err := e.Engine.Alive(ctx, engineState, e.run.Namespace, holder)
			if err != nil {
				return err
			}
			other.givenUp = !alive
		}
	}
	var pending error
	for i := range records.Items {
		r, err := record.Decode(&records.Items[i])
		// Other tasks of a pipeline are not what this one retries.
		if err != nil || r.Holder.UID != a.Holder.UID || r.Holder == a.Holder && !a.givenUp {
			continue
		}
		alive, err := e.Engine.Alive(ctx, engineState, e.run.Namespace, r.Holder)
		if err != nil {
			return err
		}
		if !alive {
			pending = errors.Join(pending, e.stopPredecessor(ctx, &job.Attempt{Record: r}))
		}
	}
	return pending
}

func (e *Executor) stopPredecessor(ctx context.Context, earlier *job.Attempt) error {
	switch err := e.jobs.AbortAndRelease(ctx, earlier); {
	case job.InProgress(err):
		return result.Poll(e.Now(), "waiting for job %s of an earlier attempt to stop", earlier.ObjectName())
	case err != nil:
		return result.WaitFor("job %s of an earlier attempt to stop: %v", earlier.ObjectName(), err)
	}
	return nil
}
