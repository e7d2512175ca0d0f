package janitor

import (
	"context"
	"slices"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"

	"github.com/rayshare/rayshare/executor/internal/job"
	"github.com/rayshare/rayshare/sharing"
)

const (
	// clearPoll is short, since steps wait for the clearing.
	clearPoll = 200 * time.Millisecond
	// maxClearings keeps runs that end together from filling the head's memory with drivers.
	maxClearings = 2
)

// clear removes what runs that have ended have left on a cluster. It reports whether there is more to do.
func (j *Janitor) clear(ctx context.Context, cluster *rayv1.RayCluster) (more bool) {
	ctx, cancel := context.WithTimeout(ctx, job.ReconcileTimeout)
	defer cancel()
	// The earliest come first, so that those in progress stay so.
	visits, unfinished := sharing.Visits(cluster), 0
	slices.SortStableFunc(visits, func(a, b sharing.Visit) int { return a.Ended.Compare(b.Ended) })
	for _, visit := range visits {
		if visit.Ended.IsZero() || cluster.DeletionTimestamp != nil || unfinished == maxClearings {
			continue
		}
		done, err := j.jobs.Clear(ctx, cluster, visit)
		if !done {
			unfinished++
		}
		if err != nil {
			j.Log.Warn("could not remove a run's leftovers", "namespace", cluster.Namespace, "cluster", cluster.Name, "run", visit.Holder.Name, "error", err)
			return true
		}
	}
	return unfinished > 0
}

// endVisits is for the runs whose end the finalizer could not see to.
func (j *Janitor) endVisits(ctx context.Context, cluster *rayv1.RayCluster) {
	ctx, cancel := context.WithTimeout(ctx, job.ReconcileTimeout)
	defer cancel()
	for _, visit := range sharing.Visits(cluster) {
		if !visit.Ended.IsZero() {
			continue
		}
		alive, err := j.alive(ctx, j.Client, cluster.Namespace, visit.Holder)
		if err == nil && !alive {
			err = j.jobs.Clusters.Pool.EndVisit(ctx, sharing.RefTo(cluster), visit)
		}
		if err != nil {
			j.Log.Warn("could not tell whether a run's leftovers may go", "namespace", cluster.Namespace, "cluster", cluster.Name, "run", visit.Holder.Name, "error", err)
		}
	}
}
