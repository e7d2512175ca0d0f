package pool

import (
	"context"
	"errors"
	"maps"
	"slices"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/sharing"
)

// claimStandby gives the claim a standby, unless its key has a cluster by now. It returns the key's clusters,
// and no standby if the claim is to go on with those. Steps with one key read both kinds at one moment,
// and all go for the oldest standby, ready or not. So its compare-and-swap is their election, as the name is for a new cluster.
func (p *Pool) claimStandby(ctx context.Context, claim Claim) (map[string]*rayv1.RayCluster, *rayv1.RayCluster, error) {
	// Each lost race takes a standby away, and there may be many.
	for range sharing.MaxStandbys + maxRaces {
		known, err := listClusters(ctx, p.client, claim.Template.Namespace, claim.Key.Selector(claim.Standby))
		if err != nil {
			return nil, nil, err
		}
		takes := func(cluster *rayv1.RayCluster) bool {
			now := p.clock.Now()
			return sharing.Claimable(cluster, now) && sharing.KeyHash(cluster) == claim.Standby.Hash &&
				sharing.TakesSteps(cluster, claim.MaxAge, now)
		}
		standbys := slices.DeleteFunc(slices.Collect(maps.Values(known)), func(cluster *rayv1.RayCluster) bool { return !takes(cluster) })
		maps.DeleteFunc(known, func(_ string, cluster *rayv1.RayCluster) bool {
			return !claim.Key.Selector().Matches(labels.Set(cluster.Labels))
		})
		if len(standbys) == 0 || len(claim.usable(known, p.clock.Now())) > 0 {
			return known, nil, nil
		}
		cluster, err := p.edit(ctx, sharing.RefTo(slices.MinFunc(standbys, sharing.OldestFirst)), func(cluster *rayv1.RayCluster) error {
			if !takes(cluster) {
				return errRaceLost
			}
			sharing.ClaimStandby(cluster, claim.Key, claim.Template.Annotations[sharing.ProfileAnnotation], p.clock.Now())
			p.grant(cluster, claim)
			return nil
		})
		if !errors.Is(err, errRaceLost) && !errors.Is(err, sharing.ErrGone) {
			return known, cluster, err
		}
	}
	return nil, nil, errRaceLost
}

// CreateStandby creates a cluster with no lock, for a claim whose Key is a StandbyKey.
func (p *Pool) CreateStandby(ctx context.Context, claim Claim, clusters []*rayv1.RayCluster) (*rayv1.RayCluster, error) {
	if claim.BeforeCreate != nil {
		if err := claim.BeforeCreate(ctx); err != nil {
			return nil, err
		}
	}
	cluster := sharing.NewStandby(claim.Template, claim.Key, clusters)
	sharing.LimitAge(cluster, claim.MaxAge)
	return cluster, p.create(ctx, cluster, claim.Patch)
}

// DropStandby deletes a standby, and reports whether it has. It loses to a claim.
func (p *Pool) DropStandby(ctx context.Context, cluster *rayv1.RayCluster) (bool, error) {
	if !sharing.IsStandby(cluster) {
		return false, nil
	}
	err := p.delete(ctx, cluster)
	if apierrors.IsConflict(err) {
		return false, nil
	}
	return err == nil, client.IgnoreNotFound(err)
}
