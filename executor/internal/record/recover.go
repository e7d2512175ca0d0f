package record

import (
	"context"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/sharing"
)

// incarnation tells the record from an earlier one of the same attempt. It is short, since a cluster has room for only so many locks.
func (r *Record) incarnation() string {
	if r.Stored == nil {
		return ""
	}
	uid := string(r.Stored.UID)
	return uid[max(len(uid)-8, 0):]
}

// mayHaveRun reports whether the step that holds lock can have submitted its job, for all that the cluster tells.
func mayHaveRun(cluster *rayv1.RayCluster, lock sharing.Lock) bool {
	return lock.Early || sharing.Provisioned(cluster)
}

// StandIn returns what lock tells about a step whose record is gone or unreadable, which is all that is needed to stop its job.
func StandIn(cluster *rayv1.RayCluster, lock sharing.Lock, why string) *Record {
	r := &Record{State: Stopping, Request: Request{Holder: lock.Holder, StepName: lock.Holder.Step}}
	r.Run, r.Cluster = engine.Run{Namespace: cluster.Namespace, Name: lock.Holder.Name, UID: lock.Run}, new(sharing.RefTo(cluster))
	r.Stopping = &result.Verdict{Phase: engine.Failed, Message: why, At: lock.Expires}
	r.Lent = lock.Lent
	r.Step.ApplyDefaults()
	// A cluster that is still without its first head has nobody to ask, and no job.
	if headless := !sharing.Provisioned(cluster) && cluster.Status.Head.PodIP == ""; mayHaveRun(cluster, lock) && !headless {
		r.Bound = lock.Acquired
	}
	return r
}

// RecoverFromLock binds a new record to the cluster that has its lock already. A lock comes after its record,
// so somebody has deleted an earlier one, and the job may have run. The session stays unknown: the
// job can be followed or stopped, but not submitted.
func (r *Record) RecoverFromLock(ctx context.Context, reader client.Reader) error {
	return r.bindToLock(ctx, reader, func(sharing.Lock) bool { return true })
}

// RecoverIfReplaced is RecoverFromLock for a record that has been read. A request to create it may have been held
// up for so long that it arrives after another has been stored, used and deleted.
func (r *Record) RecoverIfReplaced(ctx context.Context, reader client.Reader) error {
	// A record that has been changed since its creation has been through this.
	if r.Cluster != nil || !r.QueuedSince.IsZero() || !r.Active() || r.OnExisting() {
		return nil
	}
	return r.bindToLock(ctx, reader, func(lock sharing.Lock) bool { return lock.Record != "" && lock.Record != r.incarnation() })
}

func (r *Record) bindToLock(ctx context.Context, reader client.Reader, predates func(sharing.Lock) bool) error {
	var clusters rayv1.RayClusterList
	if err := reader.List(ctx, &clusters, client.InNamespace(r.Run.Namespace), raycluster.Managed, client.UnsafeDisableDeepCopy); err != nil {
		// Acquiring says what to do if KubeRay is missing.
		return client.IgnoreNotFound(err)
	}
	for i := range clusters.Items {
		cluster := &clusters.Items[i]
		if lock, found := sharing.LockOf(cluster, r.Holder); found && predates(lock) && mayHaveRun(cluster, lock) && sharing.Managed(cluster) {
			r.Cluster, r.Bound, r.Dashboard = new(sharing.RefTo(cluster)), lock.Acquired, raycluster.DashboardURL(cluster)
			r.Advance(Bound)
		}
	}
	return nil
}

// adopt takes over the record that is stored in r's place, and returns ErrChanged.
func (r *Record) adopt(ctx context.Context, reader client.Reader, current *Record) error {
	if current.Stored.UID != r.Stored.UID && !r.Bound.IsZero() && current.Bound.IsZero() && current.Active() {
		// It comes from a late request, and knows less than r.
		r.Stored = current.Stored
		return ErrChanged
	}
	if err := current.RecoverIfReplaced(ctx, reader); err != nil {
		return err
	}
	*r = *current
	return ErrChanged
}

// recreate stores a deleted record anew, with only the cluster that a lock still vouches for. The record may have gone
// with its run, after its lock was released; a job that was submitted without a new lock would have nobody to stop it.
func (r *Record) recreate(ctx context.Context, c client.Client) error {
	fresh := *r
	fresh.State, fresh.Stored, fresh.Cluster, fresh.QueuedSince = Queued, nil, nil, time.Time{}
	// Another runner may have bound the step since this one read the record.
	if err := fresh.RecoverFromLock(ctx, c); err != nil {
		return err
	}
	if err := fresh.Create(ctx, c); err != nil {
		return err
	}
	*r = fresh
	return ErrChanged
}
