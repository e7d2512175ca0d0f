package pool

import (
	"context"
	"errors"
	"fmt"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/sharing"
)

// tendWorkers drops the workers of a cluster that stays unused, and restores those of one in use.
func (s Sweeper) tendWorkers(ctx context.Context, cluster *rayv1.RayCluster, decision sharing.Decision) (sharing.Decision, error) {
	now, at := s.Pool.clock.Now(), decision.DropWorkers
	switch {
	case s.DryRun:
		return decision, nil
	case !decision.State.Unused():
		// A step does this itself, unless it is a prewarm that came too early.
		if _, err := s.Pool.RestoreWorkers(ctx, cluster); client.IgnoreNotFound(err) != nil && !errors.Is(err, sharing.ErrGone) {
			return decision, fmt.Errorf("restoring its workers: %w", err)
		}
	case !at.IsZero() && !at.After(now):
		if held, err := s.holdForLeftovers(ctx, cluster); held != nil {
			return *held, err
		}
		if err := s.dropWorkers(ctx, cluster); err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			return decision, fmt.Errorf("dropping its workers: %w", err)
		}
		decision.RecheckBy(now.Add(time.Second))
	default:
		decision.RecheckBy(at)
	}
	return decision, nil
}

func (s Sweeper) dropWorkers(ctx context.Context, cluster *rayv1.RayCluster) error {
	if objection, err := s.Auditor.Objection(ctx, cluster); objection != "" || err != nil {
		return err
	}
	patch, err := sharing.DropPatch(cluster)
	if err != nil {
		return err
	}
	return s.Pool.client.Patch(ctx, cluster.DeepCopy(), client.RawPatch(types.JSONPatchType, patch))
}

// RestoreWorkers asks for the workers that a cluster in use has dropped, and returns the cluster as it is then. It may retire it.
func (p *Pool) RestoreWorkers(ctx context.Context, cluster *rayv1.RayCluster) (*rayv1.RayCluster, error) {
	if !sharing.MayRestore(cluster) {
		return cluster, nil
	}
	ref := sharing.RefTo(cluster)
	err := kube.RetryOnConflict(func() (err error) {
		if cluster, err = sharing.Read(ctx, p.client, ref); err != nil || !sharing.MayRestore(cluster) ||
			len(sharing.Users(cluster, p.clock.Now())) == 0 {
			return err
		}
		patch, err := sharing.RestorePatch(cluster)
		if err != nil {
			return p.Retire(ctx, ref, sharing.RetiredBroken, err.Error())
		}
		return p.client.Patch(ctx, cluster, client.RawPatch(types.JSONPatchType, patch))
	})
	return cluster, err
}
