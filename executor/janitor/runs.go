package janitor

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/job"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/executor/internal/submitterpod"
	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/sharing"
)

// ending is a run's end, and when this janitor first saw it.
type ending struct {
	uid         types.UID
	ended, seen time.Time
}

// sinceSeen returns for how long this janitor has known that run has ended. The time since the end
// itself would include any time without a controller, in which nobody tried to clean up.
func (j *Janitor) sinceSeen(key kube.ReadKey, uid types.UID, ended time.Time) time.Duration {
	stored, _ := j.endings.Load(key)
	if known, found := stored.(ending); found && known.uid == uid && known.ended.Equal(ended) {
		return j.Now().Sub(known.seen)
	}
	j.endings.Store(key, ending{uid, ended, j.Now()})
	return 0
}

// quietError means that a run is cleaned up, and that its RunKind.QuietPeriod has yet to pass.
type quietError struct{ left time.Duration }

func (e *quietError) Error() string { return "the finalizer comes off in " + e.left.String() }

// ReconcileRun cleans up after the steps of run that are over, and after the run itself if it has ended.
// It returns an error while there is more to do.
func (j *Janitor) ReconcileRun(ctx context.Context, kind engine.RunKind, run client.Object) error {
	ended, key := kind.Ended(run), kube.ReadKey{Kind: kube.KindOf(run), Key: client.ObjectKeyFromObject(run)}
	finalized := controllerutil.ContainsFinalizer(run, engine.Finalizer)
	work, cancel := context.WithTimeout(ctx, job.ReconcileTimeout/2)
	defer cancel()
	if !finalized || ended.IsZero() {
		j.endings.Delete(key)
		return j.cleanUp(work, run, finalized, !ended.IsZero())
	}
	tried := j.sinceSeen(key, run.GetUID(), ended)
	switch err := j.cleanUp(work, run, true, true); {
	case err != nil && (tried < record.StopTimeout || result.Is[*job.GraceError](err) || j.inGrace(ctx, run)):
		return err
	case err != nil:
		j.Log.Warn("letting a run go before it is cleaned up", "namespace", run.GetNamespace(), "run", run.GetName(), "error", err)
	case tried < kind.QuietPeriod && run.GetDeletionTimestamp() == nil:
		return &quietError{kind.QuietPeriod - tried}
	}
	current := kind.Run.DeepCopyObject().(client.Object)
	current.SetNamespace(run.GetNamespace())
	current.SetName(run.GetName())
	return client.IgnoreNotFound(kube.Edit(ctx, j.Client, current, func() bool {
		// A run that has been retried meanwhile needs its finalizer.
		return current.GetUID() == run.GetUID() && !kind.Ended(current).IsZero() && controllerutil.RemoveFinalizer(current, engine.Finalizer)
	}))
}

// inGrace reports whether a job of run may still be saving its checkpoint, which one failed request must not cut short.
func (j *Janitor) inGrace(ctx context.Context, run client.Object) bool {
	var records corev1.ConfigMapList
	err := j.Cached.List(ctx, &records, record.OpenOf(run.GetNamespace(), run.GetUID()))
	return err == nil && slices.ContainsFunc(records.Items, func(stored corev1.ConfigMap) bool {
		r, err := record.Decode(&stored)
		return err == nil && r.State == record.Stopping && r.Step.Grace() > 0 && !r.StopOverdue(j.Now())
	})
}

func (j *Janitor) cleanUp(ctx context.Context, run client.Object, finalized, ended bool) error {
	// The last look must not miss the newest lock.
	reader, last := j.Cached, finalized && ended
	if last {
		reader = j.Client
	}
	var records corev1.ConfigMapList
	if err := reader.List(ctx, &records, record.OpenOf(run.GetNamespace(), run.GetUID()), client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	if len(records.Items) == 0 && !finalized {
		return nil
	}
	clusters, err := j.clustersOf(ctx, run, last)
	if err != nil {
		return err
	}
	look := runCheck{j, kube.NewReadOnce(j.Cached), kube.NewReadOnce(j.Client)}
	var problems []error
	locked := map[string]bool{}
	for _, cluster := range clusters {
		// First, so that no other run starts beside a job that is being stopped.
		if visit, found := sharing.VisitOf(cluster, run.GetUID()); found && ended && visit.Ended.IsZero() {
			problems = append(problems, look.endIfOver(ctx, cluster, visit))
		}
		locks, _ := sharing.Locks(cluster)
		for _, lock := range locks {
			if lock.Run == run.GetUID() && lock.Held() {
				locked[record.NameOf(lock.Holder)] = true
				problems = append(problems, look.releaseIfOver(ctx, cluster, lock))
			}
		}
		if ended && cluster.Labels[sharing.RunLabel] == string(run.GetUID()) && sharing.Managed(cluster) {
			problems = append(problems, j.jobs.Clusters.Pool.Retire(ctx, sharing.RefTo(cluster), sharing.RetiredRunEnded, ""))
		}
	}
	for i := range records.Items {
		if r, err := record.Decode(&records.Items[i]); err == nil && !locked[r.ObjectName()] {
			problems = append(problems, look.closeIfOver(ctx, r))
		}
	}
	if err := errors.Join(problems...); err != nil || run.GetDeletionTimestamp() == nil {
		return err
	}
	return j.deleteRayJobs(ctx, run)
}

// clustersOf returns the clusters that run has a lock on or has to itself. They must not be changed.
func (j *Janitor) clustersOf(ctx context.Context, run client.Object, live bool) ([]*rayv1.RayCluster, error) {
	uid, namespace := string(run.GetUID()), client.InNamespace(run.GetNamespace())
	// Searching for the UID is far cheaper than decoding every lock in the namespace.
	concerned := func(cluster *rayv1.RayCluster) bool {
		for _, value := range cluster.Annotations {
			if strings.Contains(value, uid) {
				return true
			}
		}
		return cluster.Labels[sharing.RunLabel] == uid
	}
	if live {
		return kube.Select(ctx, j.Client, &rayv1.RayClusterList{}, concerned, namespace, raycluster.Managed)
	}
	var list rayv1.RayClusterList
	var clusters []*rayv1.RayCluster
	err := j.Cached.List(ctx, &list, namespace, raycluster.Managed, client.UnsafeDisableDeepCopy)
	for i := range list.Items {
		if concerned(&list.Items[i]) {
			clusters = append(clusters, &list.Items[i])
		}
	}
	return clusters, err
}

// runCheck is one look at the steps of one run, for which the run is read once.
type runCheck struct {
	*Janitor
	cached, live kube.ReadOnce
}

// over asks the cache first, which is enough to know that there is nothing to do.
func (j runCheck) over(ctx context.Context, namespace string, holder sharing.Holder) (bool, error) {
	if alive, err := j.alive(ctx, j.cached, namespace, holder); err == nil && alive {
		return false, nil
	}
	alive, err := j.alive(ctx, j.live, namespace, holder)
	return err == nil && !alive, err
}

func (j runCheck) releaseIfOver(ctx context.Context, cluster *rayv1.RayCluster, lock sharing.Lock) error {
	if over, err := j.over(ctx, cluster.Namespace, lock.Subject()); !over {
		return err
	}
	if lock.Purpose != "" {
		return j.jobs.Clusters.Pool.Release(ctx, sharing.RefTo(cluster), lock.Holder, time.Time{})
	}
	a, err := j.jobs.AttemptOf(ctx, cluster, lock)
	if err != nil {
		return err
	}
	return j.jobs.AbortAndRelease(ctx, a)
}

func (j runCheck) endIfOver(ctx context.Context, cluster *rayv1.RayCluster, visit sharing.Visit) error {
	if over, err := j.over(ctx, cluster.Namespace, visit.Holder); !over {
		return err
	}
	return j.jobs.Clusters.Pool.EndVisit(ctx, sharing.RefTo(cluster), visit)
}

func (j runCheck) closeIfOver(ctx context.Context, r *record.Record) error {
	if over, err := j.over(ctx, r.Run.Namespace, r.Holder); !over {
		return err
	}
	return j.abortStored(ctx, r)
}

// abortStored reads a listed record again: its own runner may have closed or deleted it since.
func (j *Janitor) abortStored(ctx context.Context, r *record.Record) error {
	current, err := record.Read(ctx, j.Client, r.Run.Namespace, r.Holder)
	if current == nil {
		return err
	}
	return j.jobs.Abort(ctx, &job.Attempt{Record: current})
}

// deleteRayJobs is needed because the cluster owns them too, and may live on.
func (j *Janitor) deleteRayJobs(ctx context.Context, run client.Object) error {
	var rayJobs rayv1.RayJobList
	err := j.Client.List(ctx, &rayJobs, client.InNamespace(run.GetNamespace()), client.MatchingLabels{sharing.RunLabel: string(run.GetUID())})
	for i := range rayJobs.Items {
		err = errors.Join(err, submitterpod.DeleteRayJob(ctx, j.Client, &rayJobs.Items[i]))
	}
	return err
}
