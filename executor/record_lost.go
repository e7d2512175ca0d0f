package executor

import (
	"context"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/sharing"
)

// incarnation tells the record from an earlier one of the same attempt. It is short, since a cluster has room for only so many locks.
func (r *record) incarnation() string {
	if r.stored == nil {
		return ""
	}
	uid := string(r.stored.UID)
	return uid[max(len(uid)-8, 0):]
}

// recall binds a new record to the cluster that has its lock already. A lock comes after its record,
// so somebody has deleted an earlier one, and the job may have run. The session stays unknown: the
// job can be followed or stopped, but not submitted.
func (r *record) recall(ctx context.Context, reader client.Reader) error {
	return r.bindToLock(ctx, reader, func(sharing.Lock) bool { return true })
}

// recallIfReplaced is recall for a record that has been read. A request to create it may have been held
// up for so long that it arrives after another has been stored, used and deleted.
func (r *record) recallIfReplaced(ctx context.Context, reader client.Reader) error {
	// A record that has been changed since its creation has been through this.
	if r.Cluster != nil || !r.QueuedSince.IsZero() || !r.active() || r.borrowed() {
		return nil
	}
	return r.bindToLock(ctx, reader, func(lock sharing.Lock) bool { return lock.Record != "" && lock.Record != r.incarnation() })
}

func (r *record) bindToLock(ctx context.Context, reader client.Reader, predates func(sharing.Lock) bool) error {
	var clusters rayv1.RayClusterList
	if err := reader.List(ctx, &clusters, client.InNamespace(r.Run.Namespace), ours, client.UnsafeDisableDeepCopy); err != nil {
		// Acquiring says what to do if KubeRay is missing.
		return client.IgnoreNotFound(err)
	}
	for i := range clusters.Items {
		cluster := &clusters.Items[i]
		if lock, found := sharing.LockOf(cluster, r.Holder); found && predates(lock) && (lock.Early || sharing.Provisioned(cluster)) && sharing.Managed(cluster) {
			r.Cluster, r.HandedOver, r.Dashboard = new(sharing.RefTo(cluster)), lock.Acquired, dashboardURL(cluster)
		}
	}
	return nil
}

// adopt takes over the record that is stored in r's place, and returns errRecordChanged.
func (r *record) adopt(ctx context.Context, reader client.Reader, current *record) error {
	if current.stored.UID != r.stored.UID && !r.HandedOver.IsZero() && current.HandedOver.IsZero() && current.active() {
		// It comes from a late request, and knows less than r.
		r.stored = current.stored
		return errRecordChanged
	}
	if err := current.recallIfReplaced(ctx, reader); err != nil {
		return err
	}
	*r = *current
	return errRecordChanged
}

// beginAgain stores a deleted record anew, with only the cluster that a lock still vouches for. The record may have gone
// with its run, after its lock was released; a job that was handed over without a new lock would have nobody to stop it.
func (r *record) beginAgain(ctx context.Context, c client.Client) error {
	fresh := *r
	fresh.stored, fresh.Cluster, fresh.QueuedSince = nil, nil, time.Time{}
	// Another driver may have handed the job over since this one read the record.
	if err := fresh.recall(ctx, c); err != nil {
		return err
	}
	if err := fresh.create(ctx, c); err != nil {
		return err
	}
	*r = fresh
	return errRecordChanged
}
