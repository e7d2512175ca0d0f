package sharing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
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
	Audit(ctx context.Context, cluster *rayv1.RayCluster, lock Lock) (Finding, error)
	// Wanted is asked of an idle cluster or a standby. It returns the other work that waits for the cluster's
	// quota, if any, and when to ask again, or zero if there is no need.
	Wanted(ctx context.Context, cluster *rayv1.RayCluster) (by string, again time.Duration, err error)
	// Leavers returns the visits of the runs that go on, and have left something on an unused cluster.
	Leavers(ctx context.Context, cluster *rayv1.RayCluster) ([]Visit, error)
	// Objection is asked last. It returns a reason to put the deletion off for a moment, or "".
	Objection(ctx context.Context, cluster *rayv1.RayCluster) (string, error)
}

// Outcome is what a sweep did with one cluster.
type Outcome struct {
	Deleted bool
	// Reason says why the cluster went or stays.
	Reason string
	// Recheck is when the outcome may change although the cluster does not. It is zero if only a
	// periodic sweep can tell.
	Recheck time.Time

	// idle is set if only its idle time holds the cluster, and kept if a keep does.
	idle, kept bool
	// standby is set if the cluster waits for its first step.
	standby bool
}

// Sweeper deletes clusters that nobody needs. It fails safe: in doubt, a cluster stays.
type Sweeper struct {
	Pool    *Pool
	Auditor Auditor
	// DryRun reports outcomes without writing.
	DryRun bool
}

// Sweep deletes cluster if all of its locks have expired, or else sees to its workers. cluster may be stale: a write then
// fails its preconditions. An error comes with an outcome, and means that somebody should look.
func (s Sweeper) Sweep(ctx context.Context, cluster *rayv1.RayCluster) (Outcome, error) {
	if !Managed(cluster) {
		return Outcome{Reason: "rayshare did not create it"}, nil
	}
	if cluster.DeletionTimestamp != nil {
		return Outcome{Reason: "it is shutting down"}, nil
	}
	cluster, unstoppable, auditErr := s.audit(ctx, cluster)
	outcome, err := assess(cluster, unstoppable, s.Pool.clock.Now())
	if outcome.idle || outcome.standby {
		outcome, err = s.yield(ctx, cluster, outcome)
	}
	if !outcome.Deleted {
		outcome, workersErr := s.tendWorkers(ctx, cluster, outcome)
		return outcome, errors.Join(err, auditErr, workersErr)
	}
	if held, err := s.holdForLeftovers(ctx, cluster); held != nil && len(unstoppable) == 0 {
		return *held, err
	}
	objection, err := s.Auditor.Objection(ctx, cluster)
	if err != nil {
		return Outcome{Reason: "could not check that it is unused"}, err
	}
	if objection != "" {
		return Outcome{Reason: objection, Recheck: s.Pool.clock.Now().Add(time.Second)}, nil
	}
	return s.delete(ctx, cluster, outcome)
}

// yield lets an idle cluster go early if it is in somebody's way.
func (s Sweeper) yield(ctx context.Context, cluster *rayv1.RayCluster, outcome Outcome) (Outcome, error) {
	by, again, err := s.Auditor.Wanted(ctx, cluster)
	if err == nil && by != "" {
		return Outcome{Deleted: true, Reason: "idle, and " + by + " waits for its quota"}, nil
	}
	if next := s.Pool.clock.Now().Add(again); again > 0 && (outcome.standby || next.Before(outcome.Recheck)) {
		outcome.Recheck = next
	}
	return outcome, err
}

// audit settles the expired held locks. It returns the cluster as it is afterwards.
func (s Sweeper) audit(ctx context.Context, cluster *rayv1.RayCluster) (*rayv1.RayCluster, []Holder, error) {
	var settled, unstoppable []Holder
	var problems []error
	locks, _ := Locks(cluster)
	for _, lock := range locks {
		if !lock.Held() || lock.Purpose == ForWaiting || s.Pool.clock.Now().Before(lock.Expires) {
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
			metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, retiredAnnotation, string(RetiredBroken))
		}
		for _, holder := range settled {
			releaseLock(cluster, holder, time.Time{}, s.Pool.clock.Now())
		}
		return nil
	}
	if s.DryRun {
		cluster = cluster.DeepCopy()
		problems = append(problems, release(cluster))
	} else if released, err := s.Pool.edit(ctx, RefTo(cluster), release); err == nil {
		cluster = released
	} else if !errors.Is(err, ErrGone) {
		problems = append(problems, fmt.Errorf("releasing expired locks: %w", err))
	}
	return cluster, unstoppable, errors.Join(problems...)
}

// assess decides whether cluster may go.
func assess(cluster *rayv1.RayCluster, unstoppable []Holder, now time.Time) (Outcome, error) {
	locks, unreadable := Locks(cluster)
	if len(unreadable) > 0 {
		return Outcome{Reason: "a lock cannot be read; remove its annotation if no step holds it"}, errors.Join(unreadable...)
	}
	if IsStandby(cluster) && len(locks) == 0 {
		return assessStandby(cluster, now), nil
	}
	retired := Retired(cluster)
	if retired == "" && outlived(cluster, 0, now) {
		retired = "maxAge"
	}
	var inUse int
	var nextExpiry time.Time
	var idle, keep Lock
	for _, lock := range locks {
		switch {
		case lock.Keeps(now) && lock.Expires.After(keep.Expires):
			keep = lock
		case !lock.Held() && !lock.Kept && lock.Expires.After(idle.Expires):
			idle = lock
		case lock.Purpose == ForLeftovers && !HoldsLeftovers(cluster):
		// No step will come to a retired cluster, so nothing is gained by holding it warm.
		case lock.InUse(now) && !slices.Contains(unstoppable, lock.Holder) && (lock.Purpose != ForPrewarm || retired == ""):
			inUse++
			if lock.Expires.After(now) && (nextExpiry.IsZero() || lock.Expires.Before(nextExpiry)) {
				nextExpiry = lock.Expires
			}
		}
	}
	goes := func(reason string) (Outcome, error) { return Outcome{Deleted: true, Reason: reason}, nil }
	switch {
	case inUse > 0:
		return Outcome{Reason: fmt.Sprintf("in use, locks held: %d", inUse), Recheck: nextExpiry}, nil
	case ptr.Deref(cluster.Spec.Suspend, false) && idle.Purpose != ForPrewarm:
		// It has no pods to reuse or to look at, and would take quota again once admitted.
		return goes("it is suspended, and nobody waits for it")
	case keep.Kept && keep.Expires.Equal(Forever):
		return Outcome{Reason: "kept until it is released", kept: true}, nil
	case keep.Kept:
		return Outcome{Reason: "kept until " + keep.Expires.Format(time.RFC3339), Recheck: keep.Expires, kept: true}, nil
	case len(unstoppable) > 0:
		return goes("a job whose step is over could not be stopped, and nobody else uses it")
	case retired != "":
		return goes(fmt.Sprintf("retired (%s) and unused", cmp.Or(cluster.Annotations[retiredForAnnotation], string(retired))))
	case !Started(cluster) && idle.Purpose != ForPrewarm && (!idle.Early || !HeadReady(cluster)):
		// It would save the next step no time, and may never start.
		return goes("it has not started, and nobody waits for it")
	case idle.Expires.After(now):
		return Outcome{Reason: "idle until " + idle.Expires.Format(time.RFC3339), Recheck: idle.Expires, idle: true}, nil
	}
	return goes("every lock has expired")
}

func (s Sweeper) delete(ctx context.Context, cluster *rayv1.RayCluster, outcome Outcome) (Outcome, error) {
	if s.DryRun {
		return outcome, nil
	}
	switch err := s.Pool.delete(ctx, cluster); {
	case apierrors.IsConflict(err):
		return Outcome{Reason: "it changed during the sweep", Recheck: s.Pool.clock.Now().Add(time.Second)}, nil
	case apierrors.IsNotFound(err):
		return Outcome{Reason: "it is already gone"}, nil
	case err != nil:
		return Outcome{Reason: "it could not be deleted"}, err
	}
	return outcome, nil
}
