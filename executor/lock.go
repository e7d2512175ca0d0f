package executor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/sharing"
	"github.com/rayshare/rayshare/sharing/pool"
)

// lock returns a cluster for the attempt, with its lock on it.
func (e *Executor) lock(ctx context.Context, a *attempt) (*rayv1.RayCluster, error) {
	if a.OnExisting() {
		return e.useExisting(ctx, a)
	}
	cluster, err := e.acquire(ctx, a)
	if err != nil {
		return nil, err
	}
	if err := a.Save(ctx, e.Client, func(r *record.Record) {
		r.Cluster, r.ColdStart, r.QueuedForSlot = new(sharing.RefTo(cluster)), !sharing.Started(cluster), r.QueuedUntil(e.Now())
		r.State, r.Locked = record.Locked, e.Now()
	}); err != nil {
		return nil, err
	}
	a.Logger(e.Log).Info("locked the cluster", "coldStart", a.ColdStart)
	return cluster, nil
}

// lockedCluster returns the attempt's cluster. If that has gone or is broken, it gives it up and returns nil.
func (e *Executor) lockedCluster(ctx context.Context, a *attempt) (*rayv1.RayCluster, error) {
	if a.OnExisting() {
		return e.useExisting(ctx, a)
	}
	cluster, err := e.clusters.Get(ctx, *a.Cluster)
	if err == nil {
		if lock, found := sharing.LockOf(cluster, a.Lock().Holder); !found || !lock.Held() {
			// The cache is from before the lock, and may show workers that have been dropped since.
			cluster, err = sharing.Read(ctx, e.Client, *a.Cluster)
		}
	}
	switch {
	case err == nil && cluster.DeletionTimestamp == nil && sharing.Retired(cluster) != sharing.RetiredBroken:
		return cluster, nil
	case err != nil && !errors.Is(err, sharing.ErrGone):
		return nil, err
	}
	return nil, e.leave(ctx, a, func(*record.Record) {})
}

// leave takes an attempt that is not bound back to Queued, with whatever else more sets.
func (e *Executor) leave(ctx context.Context, a *attempt, more func(*record.Record)) error {
	ref := *a.Cluster
	// The record goes first: another runner may have bound the step, which then needs the lock.
	if err := a.Save(ctx, e.Client, func(r *record.Record) {
		r.State, r.Cluster = record.Queued, nil
		more(r)
	}); err != nil {
		return err
	}
	return e.clusters.Pool.Release(ctx, ref, a.Lock().Holder, time.Time{})
}

func (e *Executor) acquire(ctx context.Context, a *attempt) (*rayv1.RayCluster, error) {
	var maxJobs int
	if !a.Step.Prewarm {
		maxJobs = int(ptr.Deref(a.Step.Sharing.MaxJobs, 0))
	}
	stay, err := e.checker.ClusterToStayOn(ctx, a.Visitor)
	if err != nil {
		return nil, err
	}
	cluster, err := e.clusters.Obtain(e.run.Namespace, a.Step, a.SharedStorage, a.Elastic, func(claim pool.Claim) (*rayv1.RayCluster, error) {
		claim.Key, claim.Standby, claim.Lock, claim.Stay = a.Key, a.Standby, a.Lock(), stay
		claim.MaxJobs, claim.MaxClusters = maxJobs, int(ptr.Deref(a.Step.Sharing.MaxClusters, 1))
		if a.Step.Prewarm {
			raycluster.InstallAhead(claim.Template, a.Step)
		}
		if claim.Lock.Needs != nil {
			claim.Capacity = a.Step.Cluster.Capacity()
		}
		return e.clusters.Pool.Acquire(ctx, claim)
	})
	wait, waiting := errors.AsType[*pool.WaitError](err)
	switch {
	case waiting:
		behind := wait.Queued && !a.Step.Prewarm && a.Step.Sharing.TakesTurns() && !slices.Contains(e.clusters.Pool.FirstInQueue(), a.Holder)
		return nil, &result.Wait{Reason: "waiting for " + wait.Error(), Queued: wait.Queued, Behind: behind}
	case result.Is[*result.End](err), result.Is[*spec.InvalidError](err):
		return nil, err
	case apierrors.IsNotFound(err):
		return nil, result.EndAs(engine.Error, "this Kubernetes cluster has no RayCluster resource; install KubeRay (%v)", err)
	case err != nil:
		return nil, fmt.Errorf("getting a cluster: %w", err)
	}
	return cluster, nil
}

// useExisting notes somebody's cluster in the record. It takes no lock on it.
func (e *Executor) useExisting(ctx context.Context, a *attempt) (*rayv1.RayCluster, error) {
	cluster, err := e.clusters.Existing(ctx, e.run.Namespace, a.Step.Cluster.Existing)
	if result.Is[*spec.InvalidError](err) {
		return nil, result.EndAs(engine.Error, "cluster %s was deleted before the job could start", a.Step.Cluster.Existing)
	} else if err != nil {
		return nil, err
	}
	if ref := sharing.RefTo(cluster); a.Cluster == nil || *a.Cluster != ref {
		err = a.Save(ctx, e.Client, func(r *record.Record) { r.State, r.Cluster = record.Locked, &ref })
	}
	return cluster, err
}
