package sharing

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"

	"github.com/rayshare/rayshare/internal/kuberay"
	"github.com/rayshare/rayshare/internal/kueue"
)

// State is what a cluster is doing.
type State string

// The states of a cluster.
const (
	// StateQueued means that it is wanted and suspended, which is how Kueue holds one back.
	StateQueued State = "queued"
	// StateStarting means that it is wanted, and that its pods have not all been ready yet.
	StateStarting State = "starting"
	// StateBusy means that a step holds it, or may: a lock that cannot be read counts.
	StateBusy State = "busy"
	// StatePrewarmed means that only a run holds it, for steps to come.
	StatePrewarmed State = "prewarmed"
	// StateIdle means that it waits for a next step.
	StateIdle State = "idle"
	// StateKept means that it stays for people to look at.
	StateKept State = "kept"
	// StateStandby means that it has started, and waits for a step to claim it.
	StateStandby State = "standby"
	// StateDeleting means that it is shutting down, or that the next sweep deletes it.
	StateDeleting State = "deleting"
)

// Unused reports whether only an idle time or a keep holds the cluster.
func (s State) Unused() bool { return s == StateIdle || s == StateKept }

// Life is all that decides what becomes of a cluster, as its object has it.
type Life struct {
	Created time.Time
	// MaxAge is the shortest of the steps that have used it, or zero.
	MaxAge time.Duration
	// RetiredFor says in words what is wrong with one that is Retired, if anything.
	Retired    Retirement
	RetiredFor string
	// Queued is set if Kueue decides whether it is Suspended.
	Deleting, Suspended, Queued, Standby bool
	Started, HeadReady                   bool
	// WorkersAway is set from when it has dropped its workers until they are ready again.
	HasWorkers, WorkersDropped, WorkersAway bool
	// HoldsLeftovers is set if a run could get at what it has left, and Dirty if that of an ended run is yet to go.
	HoldsLeftovers, Dirty bool
	Locks                 []Lock
	Unreadable            []error
	// Unstoppable holders' steps are over, and their jobs go on. Only a sweep finds that out.
	Unstoppable []Holder
}

// LifeOf reads a managed cluster.
func LifeOf(cluster *rayv1.RayCluster) Life {
	locks, unreadable := Locks(cluster)
	_, ended := Visits(cluster)
	return Life{
		Created: cluster.CreationTimestamp.Time, MaxAge: shorterMaxAge(cluster, 0), Retired: Retired(cluster), RetiredFor: RetiredFor(cluster),
		Deleting: cluster.DeletionTimestamp != nil, Suspended: kuberay.Suspended(cluster), Queued: kueue.Queued(cluster),
		Standby: IsStandby(cluster), Started: Started(cluster), HeadReady: HeadReady(cluster),
		HasWorkers: WantedWorkers(cluster) > 0, WorkersDropped: WorkersDropped(cluster), WorkersAway: WorkersAway(cluster),
		HoldsLeftovers: HoldsLeftovers(cluster), Dirty: len(ended) > 0, Locks: locks, Unreadable: unreadable,
	}
}

// Decision is what is to become of a cluster. Unless it says otherwise, that stays as it is.
type Decision struct {
	State State
	// Reason says why the cluster stays or goes.
	Reason string
	Delete bool
	// Retired says why it takes no new steps, if it does not.
	Retired Retirement
	// Clean is set if what ended runs have left is to be removed now.
	Clean bool
	// DropWorkers is when an unused cluster drops its workers, if it does as things stand.
	DropWorkers time.Time
	// Yields is set if it goes as soon as other work waits for its quota.
	Yields bool
	// Recheck is when the decision may change although the cluster does not. It is zero if only a periodic sweep can tell.
	Recheck time.Time
}

// RecheckBy brings Recheck forward to a time, if that ever comes.
func (d *Decision) RecheckBy(at time.Time) {
	if !at.IsZero() && !at.Equal(Forever) && (d.Recheck.IsZero() || at.Before(d.Recheck)) {
		d.Recheck = at
	}
}

// Decide is the one place that says whether a cluster is kept, cleaned, retired or deleted, or drops its workers.
func (l Life) Decide(now time.Time) Decision {
	if l.Retired == "" && l.outlived(now) && !l.Standby {
		l.Retired = RetiredMaxAge
	}
	d := l.fate(now)
	switch d.Retired = l.Retired; {
	case l.Deleting:
		return Decision{State: StateDeleting, Reason: "it is shutting down", Retired: l.Retired}
	case d.Delete:
		d.State = StateDeleting
	case d.State.Unused():
		d.DropWorkers = l.dropTime()
	case l.Suspended:
		d.State = StateQueued
	case !l.Started || l.WorkersAway:
		d.State = StateStarting
	}
	// Somebody wants to look at a kept cluster as it is.
	d.Clean = l.Dirty && l.HeadReady && d.State != StateKept
	return d
}

func goes(reason string) Decision { return Decision{Delete: true, Reason: reason} }

// fate says whether the cluster stays, and who holds it.
func (l Life) fate(now time.Time) Decision {
	switch inUse := l.inUse(now); {
	case len(l.Unreadable) > 0:
		return Decision{State: StateBusy, Reason: "a lock cannot be read; remove its annotation if no step holds it"}
	case l.Standby && len(l.Locks) == 0 && l.unfitStandby(now) != "":
		return goes("standby, and " + l.unfitStandby(now))
	case l.Standby && len(l.Locks) == 0:
		return Decision{State: StateStandby, Reason: "standby, until a step claims it", Yields: true}
	case len(inUse) > 0:
		d := Decision{State: StatePrewarmed, Reason: fmt.Sprintf("in use, locks held: %d", len(inUse))}
		for _, lock := range inUse {
			if lock.Expires.After(now) {
				d.RecheckBy(lock.Expires)
			}
			if !lock.Purpose.OfRun() {
				d.State = StateBusy
			}
		}
		return d
	}
	return l.fateUnused(now)
}

func (l Life) inUse(now time.Time) []Lock {
	return slices.DeleteFunc(slices.Clone(l.Locks), func(lock Lock) bool {
		// No step will come to a retired cluster, so nothing is gained by holding it warm.
		pointless := lock.Purpose == ForLeftovers && !l.HoldsLeftovers || lock.Purpose == ForPrewarm && l.Retired != ""
		return pointless || !lock.InUse(now) || slices.Contains(l.Unstoppable, lock.Holder)
	})
}

func (l Life) fateUnused(now time.Time) Decision {
	var idle, keep Lock
	for _, lock := range l.Locks {
		if lock.Keeps(now) && lock.Expires.After(keep.Expires) {
			keep = lock
		} else if !lock.Held() && !lock.Kept && lock.Expires.After(idle.Expires) {
			idle = lock
		}
	}
	switch {
	case l.Suspended && idle.Purpose != ForPrewarm:
		// It has no pods to reuse or to look at, and would take quota again once admitted.
		return goes("it is suspended, and nobody waits for it")
	case keep.Kept && keep.Expires.Equal(Forever):
		return Decision{State: StateKept, Reason: "kept until it is released"}
	case keep.Kept:
		return Decision{State: StateKept, Reason: "kept until " + keep.Expires.Format(time.RFC3339), Recheck: keep.Expires}
	case len(l.Unstoppable) > 0:
		return goes("a job whose step is over could not be stopped, and nobody else uses it")
	case l.Retired != "":
		return goes(fmt.Sprintf("retired (%s) and unused", cmp.Or(l.RetiredFor, string(l.Retired))))
	case !l.Started && idle.Purpose != ForPrewarm && (!idle.Early || !l.HeadReady):
		// It would save the next step no time, and may never start.
		return goes("it has not started, and nobody waits for it")
	case idle.Expires.After(now):
		return Decision{State: StateIdle, Reason: "idle until " + idle.Expires.Format(time.RFC3339), Recheck: idle.Expires, Yields: true}
	}
	return goes("every lock has expired")
}

func (l Life) outlived(now time.Time) bool { return l.MaxAge > 0 && now.Sub(l.Created) >= l.MaxAge }

// unfitStandby says why no step should get a standby, or returns "".
func (l Life) unfitStandby(now time.Time) string {
	switch {
	case l.Deleting, l.Retired != "":
		return "it is retired"
	case l.Suspended && !l.Queued:
		return "somebody has suspended it"
	// Whoever claims it should have at least half of maxAge left.
	case l.outlived(now.Add(now.Sub(l.Created))):
		return "it has reached half of its maxAge"
	}
	return ""
}

func (l Life) dropTime() (at time.Time) {
	// Kueue would suspend the whole cluster.
	if l.WorkersDropped || !l.HasWorkers || l.Queued {
		return time.Time{}
	}
	for _, lock := range l.Locks {
		until := lock.workersUntil()
		if l.Retired != "" && (!lock.Kept || lock.KeepsHeadOnly) {
			until = lock.Released
		}
		if !lock.Held() && until.After(at) {
			at = until
		}
	}
	return at
}

// DeletionTime returns when an unused cluster goes unless a step comes, or the zero time. It looks ahead,
// since an idle time may outlast a keep, and maxAge may cut it short.
func (l Life) DeletionTime(now time.Time) time.Time {
	for {
		d := l.Decide(now)
		if d.Delete {
			return now
		} else if !d.Recheck.After(now) {
			return time.Time{}
		}
		if now = d.Recheck; d.State == StateIdle && l.outlived(now) {
			return l.Created.Add(l.MaxAge)
		}
	}
}
