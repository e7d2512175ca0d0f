package executor

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/internal/job"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/internal/lib/kube"
	"github.com/rayshare/rayshare/sharing"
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
func (e *Executor) awaitPredecessors(ctx context.Context, a *attempt) error {
	e.predecessors.Lock()
	defer e.predecessors.Unlock()
	if a.arrival <= e.predecessors.cleared || e.Engine == nil || e.run.Ownerless() {
		return nil
	}
	newest := e.predecessors.arrivals.Load()
	var records corev1.ConfigMapList
	err := e.Client.List(ctx, &records, client.InNamespace(e.run.Namespace), client.MatchingLabels{record.StateLabel: record.Open, sharing.RunLabel: string(e.run.UID)})
	if apierrors.IsForbidden(err) {
		e.Log.Warn("cannot look for the jobs of earlier attempts; upgrade rayshare's chart", "run", e.run.Name, "error", err)
	} else if err != nil {
		return err
	}
	engineState := kube.NewReadOnce(e.Client)
	var pending error
	for i := range records.Items {
		r, err := record.Decode(&records.Items[i])
		// Other tasks of a pipeline are not what this one retries. A later attempt may be the retry of this one.
		if err != nil || r.Holder.UID != a.Holder.UID || r.Holder == a.Holder && a.arrival == newest {
			continue
		}
		alive, err := e.Engine.Alive(ctx, engineState, e.run.Namespace, r.Holder)
		if err != nil {
			return err
		}
		if earlier := (&job.Attempt{Record: r}); !alive {
			if r.Holder == a.Holder {
				earlier = a.Attempt
			}
			pending = errors.Join(pending, e.stopPredecessor(ctx, earlier))
		}
	}
	if pending == nil {
		e.predecessors.cleared = newest
	}
	if !a.Active() {
		return record.ErrChanged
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
