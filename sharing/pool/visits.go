package pool

import (
	"context"
	"maps"
	"slices"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/rayshare/rayshare/sharing"
)

// NoteVisit begins a run's visit or brings it up to date. It returns the cluster as it is then.
func (p *Pool) NoteVisit(ctx context.Context, ref sharing.ClusterRef, visit sharing.Visit) (*rayv1.RayCluster, error) {
	return p.edit(ctx, ref, func(cluster *rayv1.RayCluster) error {
		visit.Begin(cluster, p.clock.Now())
		return nil
	})
}

// EndVisit notes that the run of a visit is over.
func (p *Pool) EndVisit(ctx context.Context, ref sharing.ClusterRef, over sharing.Visit) error {
	return p.editIfPresent(ctx, ref, func(cluster *rayv1.RayCluster) { over.End(cluster, p.clock.Now()) })
}

// CloseVisits removes visits that have ended, and returns the cluster as it is then.
func (p *Pool) CloseVisits(ctx context.Context, ref sharing.ClusterRef, ended []sharing.Visit, unclean string) (*rayv1.RayCluster, error) {
	return p.edit(ctx, ref, func(cluster *rayv1.RayCluster) error {
		sharing.CloseVisits(cluster, ended, unclean)
		return nil
	})
}

// Visited returns the clusters of a key on which a run has a visit, as the cache has them and with the oldest first.
func (p *Pool) Visited(ctx context.Context, namespace string, key sharing.Key, run types.UID) ([]*rayv1.RayCluster, error) {
	known, err := listClusters(ctx, p.cached, namespace, key.Selector())
	return slices.DeleteFunc(slices.SortedFunc(maps.Values(known), sharing.OldestFirst), func(cluster *rayv1.RayCluster) bool {
		_, found := sharing.VisitOf(cluster, run)
		return !found
	}), err
}

// holdForLeftovers locks an unused cluster for the runs that have left something there.
// It returns a decision if the cluster is to stay as it is.
func (s Sweeper) holdForLeftovers(ctx context.Context, cluster *rayv1.RayCluster) (*sharing.Decision, error) {
	if open, _ := sharing.Visits(cluster); len(open) == 0 || !sharing.HoldsLeftovers(cluster) || !sharing.HeadReady(cluster) {
		return nil, nil
	}
	now := s.Pool.clock.Now()
	leavers, err := s.Auditor.Leavers(ctx, cluster)
	if err != nil {
		return &sharing.Decision{Reason: "could not check that no run has left something there", Recheck: now.Add(5 * time.Second)}, err
	} else if len(leavers) == 0 {
		return nil, nil
	}
	if !s.DryRun {
		err = s.Pool.editIfPresent(ctx, sharing.RefTo(cluster), func(cluster *rayv1.RayCluster) {
			for _, visit := range leavers {
				sharing.PutLock(cluster,
					sharing.Lock{Holder: visit.Holder, Run: visit.Run, Acquired: now, Expires: now.Add(s.Pool.lifetime)}.For(sharing.ForLeftovers))
			}
		})
	}
	return &sharing.Decision{Reason: "run " + leavers[0].Holder.Name + " has left something there", Recheck: now.Add(5 * time.Second)}, err
}
