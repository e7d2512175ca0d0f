package janitor

import (
	"context"
	"errors"
	"fmt"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"k8s.io/utils/ptr"

	"github.com/rayshare/rayshare/executor/internal/job"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/internal/lib/queueing"
	"github.com/rayshare/rayshare/internal/lib/rayjobs"
	"github.com/rayshare/rayshare/sharing"
)

// pendingWorkloadPoll is how often a standby, or an idle cluster in a queue, looks for waiting work. That may be in any
// namespace, and watching all Workloads would cost more than asking while such a cluster exists.
const pendingWorkloadPoll = 3 * time.Second

// auditor answers a sweep's questions.
type auditor struct {
	*Janitor
	dryRun bool
	// surveyed is empty outside a sweep.
	surveyed survey
}

var _ sharing.Auditor = auditor{}

func (j auditor) Audit(ctx context.Context, cluster *rayv1.RayCluster, lock sharing.Lock) (sharing.Finding, error) {
	ctx, cancel := context.WithTimeout(ctx, job.ReconcileTimeout)
	defer cancel()
	// A cache that lags could call a live step over, and cost somebody a day of training.
	alive, err := j.alive(ctx, j.Client, cluster.Namespace, lock.Subject())
	switch {
	case err != nil, lock.Purpose != "" && alive:
		return sharing.StillNeeded, err
	case lock.Purpose != "":
		return sharing.Settled, nil
	}
	a, err := j.jobs.AttemptOf(ctx, cluster, lock)
	if err != nil {
		return sharing.StillNeeded, err
	}
	if a.Cluster != nil && a.Cluster.UID != cluster.UID && (sharing.Retired(cluster) != "" || !a.Bound.IsZero() && a.Session != "") {
		// The step has moved on, and left a lock. It cannot come back to a retired cluster, or once it is bound.
		return sharing.Settled, nil
	}
	finding, err := j.auditJob(ctx, a, alive)
	if finding == sharing.Settled && !j.dryRun && !a.Verdict.KeptUntil.IsZero() {
		// The sweep releases all such locks in one write, but knows of no keep.
		err = j.jobs.Release(ctx, a)
	}
	return finding, err
}

func (j auditor) Wanted(ctx context.Context, cluster *rayv1.RayCluster) (string, time.Duration, error) {
	var by string
	var err error
	switch standby, queued := sharing.IsStandby(cluster), queueing.Queued(cluster); {
	case standby && queued && ptr.Deref(cluster.Spec.Suspend, false):
		_, by, err = j.roomForStandbys(ctx, cluster)
	case standby:
		by, err = j.refusedByQuota(ctx, cluster.Namespace)
	case !queued:
		return "", 0, nil
	}
	if by == "" && err == nil {
		by, err = queueing.PendingWorkload(ctx, j.Client, cluster, j.ofStandby)
	}
	if err != nil {
		return "", 0, fmt.Errorf("looking for work that waits for the cluster's quota: %w", err)
	}
	return by, pendingWorkloadPoll, nil
}

func (j auditor) auditJob(ctx context.Context, a *job.Attempt, alive bool) (sharing.Finding, error) {
	switch {
	case a.Verdict != nil, !alive && j.dryRun:
		return sharing.Settled, nil
	case alive:
		return j.auditAlive(ctx, a)
	}
	switch err := j.jobs.Abort(ctx, a); {
	case err == nil:
		return sharing.Settled, nil
	case a.StopOverdue(j.Now()):
		a.Logger(j.Log).Warn("the job of a step that is over cannot be stopped", "error", err)
		return sharing.Unstoppable, nil
	case job.InProgress(err):
		return sharing.StillNeeded, nil
	default:
		return sharing.StillNeeded, err
	}
}

// auditAlive releases a live step's lock only if Ray says that its job has ended and its files are stored, and only
// after saving the verdict where the step's driver will find it.
func (j auditor) auditAlive(ctx context.Context, a *job.Attempt) (sharing.Finding, error) {
	if a.Stored == nil || a.Bound.IsZero() || j.dryRun && a.Stores() {
		return sharing.StillNeeded, nil
	}
	var err error
	if a.Storing == nil {
		var found rayjobs.Job
		switch found, err = j.jobs.Find(ctx, a); {
		case errors.Is(err, rayjobs.ErrNotFound), result.Is[*result.End](err), err == nil && !found.Status.Ended():
			return sharing.StillNeeded, nil
		case err == nil && j.dryRun:
			return sharing.Settled, nil
		case err == nil:
			err = j.jobs.Conclude(ctx, a, found, true)
		}
	}
	if err == nil && a.State() == record.Storing {
		err = j.jobs.Store(ctx, a)
	}
	switch {
	case err == nil && a.Verdict != nil:
		return sharing.Settled, nil
	case result.Is[*result.Wait](err):
		return sharing.StillNeeded, nil
	}
	return sharing.StillNeeded, err
}
