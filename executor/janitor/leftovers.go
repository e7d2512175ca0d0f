package janitor

import (
	"context"
	"errors"
	"slices"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"

	"github.com/rayshare/rayshare/executor/internal/job"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/sharing"
)

// clearPoll need not be short: a step that comes meanwhile does the same by itself.
const clearPoll = time.Second

// clean removes what runs that have ended have left on a cluster. It reports whether there is more to do.
func (j *Janitor) clean(ctx context.Context, cluster *rayv1.RayCluster) (more bool) {
	ctx, cancel := context.WithTimeout(ctx, job.ReconcileTimeout)
	defer cancel()
	if !sharing.LifeOf(cluster).Decide(j.Now()).Clean {
		return false
	}
	_, err := j.checker.Clear(ctx, cluster)
	if err != nil && !result.Is[*result.Wait](err) && !errors.Is(err, sharing.ErrGone) {
		j.Log.Warn("could not remove a run's leftovers", "namespace", cluster.Namespace, "cluster", cluster.Name, "error", err)
	}
	return err != nil
}

// endVisits is for the runs whose end the finalizer could not see to.
func (j *Janitor) endVisits(ctx context.Context, cluster *rayv1.RayCluster) {
	ctx, cancel := context.WithTimeout(ctx, job.ReconcileTimeout)
	defer cancel()
	open, _ := sharing.Visits(cluster)
	for _, visit := range open {
		alive, err := j.alive(ctx, j.Client, cluster.Namespace, visit.Holder)
		if err == nil && !alive {
			err = j.jobs.Clusters.Pool.EndVisit(ctx, sharing.RefTo(cluster), visit)
		}
		if err != nil {
			j.Log.Warn("could not tell whether a run's leftovers may go", "namespace", cluster.Namespace, "cluster", cluster.Name, "run",
				visit.Holder.Name, "error", err)
		}
	}
}

func (j auditor) Leavers(ctx context.Context, cluster *rayv1.RayCluster) ([]sharing.Visit, error) {
	ctx, cancel := context.WithTimeout(ctx, job.ReconcileTimeout)
	defer cancel()
	open, _ := sharing.Visits(cluster)
	var live []sharing.Visit
	for _, visit := range open {
		if alive, err := j.alive(ctx, j.Client, cluster.Namespace, visit.Holder); err != nil {
			return nil, err
		} else if alive {
			live = append(live, visit)
		}
	}
	if len(live) == 0 {
		return nil, nil
	}
	findings, err := j.checker.FindingsNow(ctx, cluster)
	return slices.DeleteFunc(live, func(visit sharing.Visit) bool { return findings.Left[visit.ID()] == "" }), err
}
