package job

import (
	"context"
	"errors"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/executor/internal/submitterpod"
	"github.com/rayshare/rayshare/sharing"
)

// StepOver is the verdict of a step that its engine has ended.
var StepOver = result.Verdict{
	Phase: engine.Failed, Message: "the step or its run ended while the job was still wanted, so the job was stopped", Cancelled: true,
}

// AttemptOf returns the attempt that holds lock, with a stand-in for its record if that is gone or unreadable.
func (m *Manager) AttemptOf(ctx context.Context, cluster *rayv1.RayCluster, lock sharing.Lock) (*Attempt, error) {
	r, err := record.Read(ctx, m.Client, cluster.Namespace, lock.Holder)
	if r == nil && (err == nil || result.Is[*record.UnreadableError](err)) {
		r, err = record.StandIn(cluster, lock, StepOver.Message), nil
	}
	return &Attempt{Record: r, LockedOn: new(sharing.RefTo(cluster))}, err
}

// Abort stops the job of a step that is over. It returns nil once the record has a verdict.
func (m *Manager) Abort(ctx context.Context, a *Attempt) error {
	if err := a.RecoverIfReplaced(ctx, m.Client); err != nil {
		return err
	}
	// A stop that had begun for another reason leads to Storing, which is then stopped too.
	for a.Verdict == nil {
		if err := m.BeginStop(ctx, a, StepOver); err != nil {
			return err
		}
		if err := m.Stop(ctx, a); err != nil {
			return err
		}
	}
	m.dismiss(ctx, a)
	return nil
}

// AbortAndRelease ends a step that has no runner to do so.
func (m *Manager) AbortAndRelease(ctx context.Context, a *Attempt) error {
	if err := m.Abort(ctx, a); err != nil {
		return err
	}
	return m.Release(ctx, a)
}

// InProgress reports whether err only means that Abort has not finished yet, here or in another process.
func InProgress(err error) bool {
	return result.Is[*result.Wait](err) || errors.Is(err, record.ErrChanged)
}

// Release gives up what a step holds. The step must be done, or its cluster could go under its job.
func (m *Manager) Release(ctx context.Context, a *Attempt) (err error) {
	// First, so that whoever finds the lock of a process that has died here does it again.
	m.dismiss(ctx, a)
	if a.Run.Ownerless() && a.Cluster != nil && a.Visits() {
		// Before the lock goes, or the cluster could be held for what the run has left.
		if err := m.Clusters.Pool.EndVisit(ctx, *a.Cluster, sharing.Visit{Run: a.Run.UID, Holder: a.RunHolder()}); err != nil {
			return err
		}
	}
	switch pool := m.Clusters.Pool; {
	case a.LockedOn != nil:
		return pool.Release(ctx, *a.LockedOn, a.Holder, a.Verdict.KeptUntil)
	case a.Cluster == nil:
		err = pool.LeaveQueue(ctx, a.Key, a.Lock())
	case a.OnExisting(), a.Step.Prewarm && !a.Run.Ownerless():
	default:
		err = pool.Release(ctx, *a.Cluster, a.Lock().Holder, a.Verdict.KeptUntil)
	}
	if err != nil || !a.Run.Ownerless() {
		return err
	}
	return m.endOwnerless(ctx, a.Record)
}

// endOwnerless does for a run without an object what the controller and the garbage collector do
// for others. If it fails, the sweep does it later.
func (m *Manager) endOwnerless(ctx context.Context, r *record.Record) error {
	if r.Cluster != nil && r.Key.Run != "" {
		if err := m.Clusters.Pool.Retire(ctx, *r.Cluster, sharing.RetiredRunEnded, ""); err != nil {
			return err
		}
	}
	if r.UsesPod() && !r.Bound.IsZero() {
		if err := submitterpod.DeleteRayJob(ctx, m.Client, submitterpod.RayJobStub(r)); err != nil {
			return err
		}
	}
	return client.IgnoreNotFound(m.Client.Delete(ctx, r.Stored))
}
