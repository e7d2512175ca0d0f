package pool

import (
	"context"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"

	"github.com/rayshare/rayshare/sharing"
)

// With Claim.MaxClusters, the oldest of a key's clusters is its home, and has the locks of the steps that wait.
// The first of these goes to an extra cluster if the home has no slot.

// mayBeGranted reports whether the claim would get a lock if the clusters were as known.
func (p *Pool) mayBeGranted(known map[string]*rayv1.RayCluster, claim Claim) bool {
	name, err := resolve(known, claim, p.clock.Now())
	if err != nil {
		return false
	}
	home := known[name]
	return home == nil || !claim.takesTurns() || claim.holds(home) ||
		hasSlot(home, claim) && p.stepsAhead(home, claim) == 0 || p.extraFor(known, home, claim) != ""
}

// extraFor returns the name of the extra cluster that the claim is to lock or create, or "".
func (p *Pool) extraFor(known map[string]*rayv1.RayCluster, home *rayv1.RayCluster, claim Claim) string {
	if claim.MaxClusters <= 1 || !claim.takesTurns() || home == nil || claim.holds(home) || claim.staysOn(home) || hasSlot(home, claim) ||
		p.stepsAhead(home, claim) > 0 {
		return ""
	}
	return p.freeExtra(known, home, claim)
}

// freeExtra is extraFor for a claim whose turn it is.
func (p *Pool) freeExtra(known map[string]*rayv1.RayCluster, home *rayv1.RayCluster, claim Claim) string {
	now, starting, counted := p.clock.Now(), false, 0
	for _, cluster := range claim.usable(known, now) {
		if cluster == home {
			continue
		}
		// It may never get its nodes or its quota, so only one step waits for it. The rest stay in the queue.
		if sharing.Starting(cluster) && jobsOn(cluster) > 0 {
			starting = true
		} else if hasSlot(cluster, claim) && sharing.HasRoomForLock(cluster) {
			return cluster.Name
		}
	}
	for _, cluster := range known {
		// One that is retired or shutting down costs as much as any. But a keep must not shrink the pool for days.
		if claim.mayUse(cluster, now) || sharing.LifeOf(cluster).Decide(now).State != sharing.StateKept {
			counted++
		}
	}
	if !starting && counted < claim.MaxClusters {
		return claim.freeName(known)
	}
	return ""
}

// lockExtra locks the existing cluster, or creates one if that is nil.
func (p *Pool) lockExtra(ctx context.Context, name string, existing, home *rayv1.RayCluster,
	claim Claim) (cluster *rayv1.RayCluster, err error) {
	if existing == nil {
		cluster, err = p.lockOrCreate(ctx, name, nil, claim)
	} else {
		cluster, err = p.edit(ctx, sharing.RefTo(existing), func(cluster *rayv1.RayCluster) error {
			if !claim.mayUse(cluster, p.clock.Now()) || !claim.holds(cluster) && !hasSlot(cluster, claim) {
				return errRaceLost
			}
			p.grant(cluster, claim)
			return nil
		})
	}
	if _, waited := sharing.LockOf(home, claim.Lock.For(sharing.ForWaiting).Holder); err == nil && waited {
		// If this fails, others wait behind the step until the queue's lock is renewed or expires.
		_ = p.editIfPresent(ctx, sharing.RefTo(home), func(home *rayv1.RayCluster) { p.markQueue(home, claim, true) })
	}
	return cluster, err
}
