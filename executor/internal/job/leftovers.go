package job

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/raystate"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/internal/lib/rayjobs"
	"github.com/rayshare/rayshare/sharing"
)

// ClearTimeout is how long after a run's end its leftovers may be there before the cluster is retired instead.
const ClearTimeout = time.Minute

// leftBy returns a line on what an ended job has left, or "". It is a remark, so a Ray that does not answer costs nothing.
func leftBy(ctx context.Context, a *Attempt, ray rayjobs.Client, job rayjobs.Job) string {
	if job.DriverID == "" || a.Step.Sharing.Scope == sharing.ScopeStep {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	inventory, _ := raystate.ReadInventory(ctx, ray, job.DriverID)
	var names []string
	for _, t := range inventory.Detached() {
		names = append(names, t.String())
	}
	switch {
	case len(names) == 0:
		return ""
	case a.OnExisting():
		return "\nIt left on the cluster: " + raystate.List(names)
	case a.ClearsUp(), a.Key.Run != "":
		return "\nIt left, until its run ends: " + raystate.List(names)
	}
	return fmt.Sprintf("\nIt left, for later runs to meet: %s. sharing.leftovers: remove would prevent that.", raystate.List(names))
}

// AwaitClearing returns nil once no run that has ended has leftovers to be removed from cluster, and the step's own run is noted there.
// It returns the cluster as it has last seen it.
func (m *Manager) AwaitClearing(ctx context.Context, a *Attempt, cluster *rayv1.RayCluster) (_ *rayv1.RayCluster, err error) {
	if a.sawClearing {
		// The cache may be from before the run's end.
		if cluster, err = sharing.Read(ctx, m.Client, *a.Cluster); err != nil {
			return nil, err
		}
	}
	if visit, found := sharing.VisitOf(cluster, a.Run.UID); a.ClearsUp() && visit.Ended.IsZero() && (!found || visit.Holder.Attempt != a.Holder.Attempt && visit.Holder.UID == a.Holder.UID) {
		if cluster, err = m.Clusters.Pool.BeginVisit(ctx, *a.Cluster, a.Run.UID, a.RunHolder()); err != nil {
			return nil, err
		}
	}
	for _, visit := range sharing.Visits(cluster) {
		if visit.Ended.IsZero() {
			continue
		}
		// The controller may be down.
		if a.sawClearing = true; m.Now().Sub(visit.Ended) >= ClearTimeout {
			if err := m.Clusters.Pool.CloseVisit(ctx, *a.Cluster, visit, overdue(visit)); err != nil {
				return nil, err
			}
		}
		return nil, result.WaitFor("what run %s has left to be removed from cluster %s", visit.Holder.Name, cluster.Name)
	}
	return cluster, nil
}

func overdue(visit sharing.Visit) string {
	return fmt.Sprintf("what run %s has left could not be removed in time", visit.Holder.Name)
}

// Clear removes the leftovers of a run that has ended, or else retires the cluster. It reports whether that is done.
func (m *Manager) Clear(ctx context.Context, cluster *rayv1.RayCluster, visit sharing.Visit) (bool, error) {
	var unfit string
	locks, _ := sharing.Locks(cluster)
	switch {
	case sharing.Retired(cluster) == sharing.RetiredBroken && !slices.ContainsFunc(locks, sharing.Lock.Held):
	case m.Now().Sub(visit.Ended) >= ClearTimeout:
		unfit = overdue(visit)
	default:
		ray, err := m.Clusters.Ray(ctx, cluster)
		if err != nil {
			return false, err
		}
		var later []types.UID
		for _, other := range sharing.Visits(cluster) {
			if other.Ended.IsZero() {
				later = append(later, other.Run)
			}
		}
		done, err := raystate.Clearing{
			Ray: ray, JobID: fmt.Sprintf("rayshare-clear-%s-%d", visit.Run, visit.Ended.UnixMilli()), Run: visit.Run, Later: later,
			LogFolder: raycluster.LogFolder(cluster), Autoscales: ptr.Deref(cluster.Spec.EnableInTreeAutoscaling, false),
		}.Advance(ctx)
		if unclearable, found := errors.AsType[*raystate.UnclearableError](err); found {
			unfit = fmt.Sprintf("what run %s has left cannot be removed: %s", visit.Holder.Name, unclearable.What)
		} else if !done {
			return false, err
		}
	}
	err := m.Clusters.Pool.CloseVisit(ctx, sharing.RefTo(cluster), visit, unfit)
	return err == nil, err
}
