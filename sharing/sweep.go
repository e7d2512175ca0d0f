package sharing

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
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
}

// Sweeper deletes clusters that nobody needs. It fails safe: in doubt, a cluster stays.
type Sweeper struct {
	Pool    *Pool
	Auditor Auditor
	// DryRun reports outcomes without writing.
	DryRun bool
}

// Sweep deletes cluster if all of its locks have expired. cluster may be stale: the delete then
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
	if err = errors.Join(err, auditErr); !outcome.Deleted {
		return outcome, err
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

// audit settles the expired held locks. It returns the cluster as it is afterwards.
func (s Sweeper) audit(ctx context.Context, cluster *rayv1.RayCluster) (*rayv1.RayCluster, []Holder, error) {
	var settled, unstoppable []Holder
	var problems []error
	locks, _ := Locks(cluster)
	for _, lock := range locks {
		if !lock.Held() || s.Pool.clock.Now().Before(lock.Expires) {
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
	if len(settled) == 0 {
		return cluster, unstoppable, errors.Join(problems...)
	}
	release := func(cluster *rayv1.RayCluster) error {
		for _, holder := range settled {
			releaseLock(cluster, holder, s.Pool.clock.Now())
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
	var held int
	var nextExpiry, idleUntil time.Time
	for _, lock := range locks {
		switch {
		case !lock.Held():
			if lock.Expires.After(idleUntil) {
				idleUntil = lock.Expires
			}
		case !slices.Contains(unstoppable, lock.Holder):
			held++
			if lock.Expires.After(now) && (nextExpiry.IsZero() || lock.Expires.Before(nextExpiry)) {
				nextExpiry = lock.Expires
			}
		}
	}
	switch {
	case held > 0:
		return Outcome{Reason: fmt.Sprintf("in use, locks held: %d", held), Recheck: nextExpiry}, nil
	case len(unstoppable) > 0:
		return Outcome{Deleted: true, Reason: "a job whose step is over could not be stopped, and nobody else uses it"}, nil
	case Retired(cluster) != "":
		return Outcome{Deleted: true, Reason: fmt.Sprintf("retired (%s) and unused", Retired(cluster))}, nil
	case !Provisioned(cluster):
		// It would save the next step no time, and may never start.
		return Outcome{Deleted: true, Reason: "it has not started, and nobody waits for it"}, nil
	case idleUntil.After(now):
		return Outcome{Reason: "idle until " + idleUntil.Format(time.RFC3339), Recheck: idleUntil}, nil
	}
	return Outcome{Deleted: true, Reason: "every lock has expired"}, nil
}

func (s Sweeper) delete(ctx context.Context, cluster *rayv1.RayCluster, outcome Outcome) (Outcome, error) {
	if s.DryRun {
		return outcome, nil
	}
	// The preconditions make the delete lose to any newer lock. In the foreground it keeps the name
	// taken until the pods are gone; otherwise a successor would adopt the dying head.
	err := s.Pool.client.Delete(ctx, cluster,
		client.Preconditions{UID: &cluster.UID, ResourceVersion: &cluster.ResourceVersion},
		client.PropagationPolicy(metav1.DeletePropagationForeground))
	switch {
	case apierrors.IsConflict(err):
		return Outcome{Reason: "it changed during the sweep", Recheck: s.Pool.clock.Now().Add(time.Second)}, nil
	case apierrors.IsNotFound(err):
		return Outcome{Reason: "it is already gone"}, nil
	case err != nil:
		return Outcome{Reason: "it could not be deleted"}, err
	}
	return outcome, nil
}
