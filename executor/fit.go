package executor

import (
	"cmp"
	"context"

	"github.com/rayshare/rayshare/executor/internal/fresh"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/sharing"
)

// awaitFit reports whether the step finds its cluster as it would a fresh one.
// If it never will, the step leaves it, and so does every later one.
func (e *Executor) awaitFit(ctx context.Context, p *pass) (bool, error) {
	if err := e.checker.NoteVisit(ctx, p.Visitor); err != nil {
		return false, err
	}
	if sharing.Retired(p.RayCluster) == sharing.RetiredBroken {
		return false, e.replace(ctx, p, "", "")
	}
	// Only a step that will stay is to wait for its turn.
	if sharing.Retired(p.RayCluster) == sharing.RetiredUsed {
		if stays, err := e.staysDespite(ctx, p, cmp.Or(sharing.RetiredFor(p.RayCluster), "it is retired")); !stays {
			return false, err
		}
	}
	// Hundreds of steps may be asking for their turn.
	if p.QueuedSince.IsZero() {
		if err := e.greet(ctx, p); err != nil {
			return false, err
		}
	}
	// A visit of its run that has ended is from before a retry, and has to go first.
	if visit, _ := sharing.VisitOf(p.RayCluster, e.run.UID); visit.Ended.IsZero() && raycluster.HasNodeAgent(p.RayCluster) {
		if err := e.jobs.AwaitMemory(ctx, p.Attempt, p.RayCluster, p.VisitID()); node.IsUnauthorized(err) {
			return false, e.tokenRefused(ctx, p.attempt, p.RayCluster)
		} else if err != nil {
			p.Restart()
			return false, fresh.AwaitAgent(p.Visitor, err)
		}
	}
	if lost, err := e.checker.LostWorkers(ctx, p.Visitor); err != nil || p.OnExisting() {
		return err == nil, err
	} else if lost != "" {
		return false, e.replace(ctx, p, sharing.RetiredBroken, lost)
	}
	used, err := e.checker.SignOfUse(ctx, p.Visitor)
	if used == "" || err != nil {
		return err == nil, err
	}
	return e.staysDespite(ctx, p, used)
}

// staysDespite takes the step off a used cluster, unless its own run has left something there, which counts for more.
func (e *Executor) staysDespite(ctx context.Context, p *pass, used string) (bool, error) {
	if stays, err := e.checker.HasLeft(ctx, p.Visitor, p.RayCluster); stays || err != nil {
		return stays, err
	}
	return false, e.replace(ctx, p, sharing.RetiredUsed, used)
}

// replace takes the step off its cluster. With a reason, it keeps later ones off too.
func (e *Executor) replace(ctx context.Context, p *pass, how sharing.Retirement, unfit string) error {
	if unfit != "" {
		p.Logger(e.Log).Warn("the cluster is unfit, so the step takes a fresh one", "why", unfit)
		if err := e.clusters.Pool.Retire(ctx, *p.Cluster, how, unfit); err != nil {
			return err
		}
		unfit = "It did not use cluster " + p.RayCluster.Name + ": " + unfit
	}
	e.jobs.GiveUpPlace(ctx, p.Attempt, p.VisitID())
	p.Restart()
	p.RayCluster, p.head = nil, ray.Version{}
	return e.leave(ctx, p.attempt, func(r *record.Record) { r.PassedOver = cmp.Or(unfit, r.PassedOver) })
}
