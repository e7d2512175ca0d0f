package pool

import (
	"context"
	"errors"
	"fmt"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rayshare/rayshare/sharing"
)

// Finding is what became of a holder whose lock expired without being released.
type Finding int

const (
	// StillNeeded keeps the lock: its step is alive and the job may be running.
	StillNeeded Finding = iota
	// Settled releases the lock: its job has ended or was stopped.
	Settled
	// Unstoppable means that the step is over but Ray would not stop its job. The lock stays, so
	// that the next sweep tries again, but the cluster goes as soon as nobody else uses it.
	Unstoppable
)

// Auditor answers what the locks alone cannot tell a sweep. Any error keeps the cluster.
type Auditor interface {
	// Audit looks into a held lock that has expired. It must not read from a cache.
	Audit(ctx context.Context, cluster *rayv1.RayCluster, lock sharing.Lock) (Finding, error)
	// Wanted is asked of an idle cluster or a standby. It returns the other work that waits for the cluster's
	// quota, if any, and when to ask again, or zero if there is no need.
	Wanted(ctx context.Context, cluster *rayv1.RayCluster) (by string, again time.Duration, err error)
	// Leavers returns the visits of the runs that go on, and have left something on an unused cluster.
	Leavers(ctx context.Context, cluster *rayv1.RayCluster) ([]sharing.Visit, error)
	// Objection is asked last. It returns a reason to put the deletion off for a moment, or "".
	Objection(ctx context.Context, cluster *rayv1.RayCluster) (string, error)
}

// Sweeper deletes clusters that nobody needs. It fails safe: in doubt, a cluster stays.
type Sweeper struct {
	Pool    *Pool
	Auditor Auditor
	// DryRun reports decisions without writing.
	DryRun bool
}

// Sweep deletes cluster if all of its locks have expired, or else sees to its workers. cluster may be stale: a write then
// fails its preconditions. An error comes with a decision, and means that somebody should look.
func (s Sweeper) Sweep(ctx context.Context, cluster *rayv1.RayCluster) (sharing.Decision, error) {
	if !sharing.Managed(cluster) {
		return sharing.Decision{Reason: "rayshare did not create it"}, nil
	}
	if cluster.DeletionTimestamp != nil {
		return sharing.Decision{Reason: "it is shutting down"}, nil
	}
	cluster, unstoppable, auditErr := s.audit(ctx, cluster)
	life := sharing.LifeOf(cluster)
	life.Unstoppable = unstoppable
	decision, err := life.Decide(s.Pool.clock.Now()), errors.Join(life.Unreadable...)
	if decision.Yields {
		decision, err = s.yield(ctx, cluster, decision)
	}
	if !decision.Delete {
		decision, workersErr := s.tendWorkers(ctx, cluster, decision)
		return decision, errors.Join(err, auditErr, workersErr)
	}
	if held, err := s.holdForLeftovers(ctx, cluster); held != nil && len(unstoppable) == 0 {
		return *held, err
	}
	objection, err := s.Auditor.Objection(ctx, cluster)
	if err != nil {
		return sharing.Decision{Reason: "could not check that it is unused"}, err
	}
	if objection != "" {
		return sharing.Decision{Reason: objection, Recheck: s.Pool.clock.Now().Add(time.Second)}, nil
	}
	return s.delete(ctx, cluster, decision)
}

// yield lets an idle cluster go early if it is in somebody's way.
func (s Sweeper) yield(ctx context.Context, cluster *rayv1.RayCluster, decision sharing.Decision) (sharing.Decision, error) {
	by, again, err := s.Auditor.Wanted(ctx, cluster)
	if err == nil && by != "" {
		return sharing.Decision{Delete: true, Reason: "idle, and " + by + " waits for its quota"}, nil
	}
	if again > 0 {
		decision.RecheckBy(s.Pool.clock.Now().Add(again))
	}
	return decision, err
}

// audit settles the expired held locks. It returns the cluster as it is afterwards.
func (s Sweeper) audit(ctx context.Context, cluster *rayv1.RayCluster) (*rayv1.RayCluster, []sharing.Holder, error) {
	var settled, unstoppable []sharing.Holder
	var problems []error
	locks, _ := sharing.Locks(cluster)
	for _, lock := range locks {
		if !lock.Held() || lock.Purpose == sharing.ForWaiting || s.Pool.clock.Now().Before(lock.Expires) {
			continue
		}
		switch finding, err := s.Auditor.Audit(ctx, cluster, lock); {
		case err != nil:
			problems = append(problems, fmt.Errorf("expired lock of %s %s: %w", lock.Holder.Kind, lock.Holder.Name, err))
		case finding == Settled:
			settled = append(settled, lock.Holder)
		case finding == Unstoppable:
			unstoppable = append(unstoppable, lock.Holder)
		}
	}
	if len(settled)+len(unstoppable) == 0 {
		return cluster, unstoppable, errors.Join(problems...)
	}
	release := func(cluster *rayv1.RayCluster) error {
		// Such a job keeps its slot. New steps must go elsewhere, or they would wait for it, and hold the cluster, for ever.
		if len(unstoppable) > 0 {
			sharing.Retire(cluster, sharing.RetiredBroken, "")
		}
		for _, holder := range settled {
			sharing.ReleaseLock(cluster, holder, time.Time{}, s.Pool.clock.Now())
		}
		return nil
	}
	if s.DryRun {
		cluster = cluster.DeepCopy()
		problems = append(problems, release(cluster))
	} else if released, err := s.Pool.edit(ctx, sharing.RefTo(cluster), release); err == nil {
		cluster = released
	} else if !errors.Is(err, sharing.ErrGone) {
		problems = append(problems, fmt.Errorf("releasing expired locks: %w", err))
	}
	return cluster, unstoppable, errors.Join(problems...)
}

func (s Sweeper) delete(ctx context.Context, cluster *rayv1.RayCluster, decision sharing.Decision) (sharing.Decision, error) {
	if s.DryRun {
		return decision, nil
	}
	switch err := s.Pool.delete(ctx, cluster); {
	case apierrors.IsConflict(err):
		return sharing.Decision{Reason: "it changed during the sweep", Recheck: s.Pool.clock.Now().Add(time.Second)}, nil
	case apierrors.IsNotFound(err):
		return sharing.Decision{Reason: "it is already gone"}, nil
	case err != nil:
		return sharing.Decision{Reason: "it could not be deleted"}, err
	}
	return decision, nil
}
