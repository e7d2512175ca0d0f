package janitor

import (
	"context"
	"errors"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"

	"github.com/rayshare/rayshare/executor/internal/job"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/sharing"
	"github.com/rayshare/rayshare/sharing/pool"
)

// auditor answers a sweep's questions.
type auditor struct {
	*Janitor
	dryRun bool
	// surveyed is empty outside a sweep.
	surveyed survey
}

var _ pool.Auditor = auditor{}

func (j auditor) Audit(ctx context.Context, cluster *rayv1.RayCluster, lock sharing.Lock) (pool.Finding, error) {
	ctx, cancel := context.WithTimeout(ctx, job.ReconcileTimeout)
	defer cancel()
	// A cache that lags could call a live step over, and cost somebody a day of training.
	alive, err := j.alive(ctx, j.Client, cluster.Namespace, lock.Subject())
	switch {
	case err != nil, lock.Purpose != "" && alive:
		return pool.StillNeeded, err
	case lock.Purpose != "":
		return pool.Settled, nil
	}
	a, err := j.jobs.AttemptOf(ctx, cluster, lock)
	if err != nil {
		return pool.StillNeeded, err
	}
	if a.Cluster != nil && a.Cluster.UID != cluster.UID && (sharing.Retired(cluster) != "" || !a.Bound.IsZero() && a.Session != "") {
		// The step has moved on, and left a lock. It cannot come back to a retired cluster, or once it is bound.
		return pool.Settled, nil
	}
	finding, err := j.auditJob(ctx, a, alive)
	if finding == pool.Settled && !j.dryRun && !a.Verdict.KeptUntil.IsZero() {
		// The sweep releases all such locks in one write, but knows of no keep.
		err = j.jobs.Release(ctx, a)
	}
	return finding, err
}

func (j auditor) auditJob(ctx context.Context, a *job.Attempt, alive bool) (pool.Finding, error) {
	switch {
	case a.Verdict != nil, !alive && j.dryRun:
		return pool.Settled, nil
	case alive:
		return j.auditAlive(ctx, a)
	}
	switch err := j.jobs.Abort(ctx, a); {
	case err == nil:
		return pool.Settled, nil
	case a.StopOverdue(j.Now()):
		a.Logger(j.Log).Warn("the job of a step that is over cannot be stopped", "error", err)
		return pool.Unstoppable, nil
	case job.InProgress(err):
		return pool.StillNeeded, nil
	default:
		return pool.StillNeeded, err
	}
}

// auditAlive releases a live step's lock only if Ray says that its job has ended and its files are stored, and only
// after saving the verdict where the step's runner will find it.
func (j auditor) auditAlive(ctx context.Context, a *job.Attempt) (pool.Finding, error) {
	if a.Stored == nil || a.Bound.IsZero() || j.dryRun && a.Stores() {
		return pool.StillNeeded, nil
	}
	var err error
	if a.Storing == nil {
		var found ray.Job
		switch found, err = j.jobs.Find(ctx, a); {
		case errors.Is(err, ray.ErrNotFound), result.Is[*result.End](err), err == nil && !found.Status.Ended():
			return pool.StillNeeded, nil
		case err == nil && j.dryRun:
			return pool.Settled, nil
		case err == nil:
			err = j.jobs.Conclude(ctx, a, found, true)
		}
	}
	if err == nil && a.State == record.Storing {
		err = j.jobs.Store(ctx, a)
	}
	switch {
	case err == nil && a.Verdict != nil:
		return pool.Settled, nil
	case result.Is[*result.Wait](err):
		return pool.StillNeeded, nil
	}
	return pool.StillNeeded, err
}

func (j auditor) Wanted(ctx context.Context, cluster *rayv1.RayCluster) (string, time.Duration, error) {
	return j.standbys.Wanted(ctx, cluster)
}
