package sharing

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

const (
	lockPrefix  = "lock.rayshare.dev/"
	lockVersion = 1
	idLength    = 20
	// annotationBudget leaves room below the API server's 256 KiB for locks to grow when released.
	annotationBudget = 200 << 10
)

// Holder identifies one attempt of one step, and the object that tells whether it is still going.
type Holder struct {
	Engine  string    `json:"engine"`
	Kind    string    `json:"kind"`
	Name    string    `json:"name"`
	UID     types.UID `json:"uid"`
	Attempt string    `json:"attempt"`
	Step    string    `json:"step"`
}

// ID returns the step ID, which names the attempt's lock, record and job.
func (h Holder) ID() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", h.UID, h.Attempt, h.Step))
	return hex.EncodeToString(sum[:])[:idLength]
}

// Compare breaks a tie between turns.
func (h Holder) Compare(other Holder) int {
	return cmp.Or(cmp.Compare(h.UID, other.UID), cmp.Compare(h.Step, other.Step), cmp.Compare(h.Attempt, other.Attempt))
}

// Lock protects a cluster from deletion. It is stored as JSON in an annotation on the cluster.
type Lock struct {
	Version int    `json:"version"`
	Holder  Holder `json:"holder"`
	// Run is the UID of the run, which need not be the holder.
	Run      types.UID `json:"run"`
	Acquired time.Time `json:"acquired"`
	Expires  time.Time `json:"expires"`
	Released time.Time `json:"released,omitzero"`
	// IdleSeconds is how long the lock outlasts its step. It is stored so that anyone can release
	// the lock as its holder would have.
	IdleSeconds int64 `json:"idleSeconds"`
	// Purpose is empty for the lock of a job.
	Purpose Purpose `json:"purpose,omitempty"`
	// Kept marks a released lock whose step asked to keep the cluster until the lock expires.
	Kept bool `json:"kept,omitempty"`
	// Early is set if the step may submit its job before the cluster's workers are ready.
	Early bool `json:"early,omitempty"`
	// Lent is set if the step has no job of its own, and holds the cluster for those of a command.
	Lent bool `json:"lent,omitempty"`
	// Record is the end of the UID that the step's record had when it took the lock.
	Record string `json:"record,omitempty"`
	// WorkersSeconds, if set, is how much of its idle time the lock also holds the cluster's workers for.
	WorkersSeconds int64 `json:"workersSeconds,omitempty"`
	// KeepsHeadOnly is set if a keep holds the workers no longer than the idle time would.
	KeepsHeadOnly bool `json:"keepsHeadOnly,omitempty"`
	// Priority orders the steps that wait for a job slot: the higher goes first.
	Priority int32 `json:"priority,omitempty"`
	// Needs is what the step's job uses at once.
	Needs *Amounts `json:"needs,omitempty"`
	// Behind has, in a lock ForWaiting, the turns of the next few steps. As a pointer it leaves locks comparable.
	Behind *[]Turn `json:"behind,omitempty"`
}

// Purpose is what a lock is held for, other than a job.
type Purpose string

const (
	// ForPrewarm holds a cluster until the run ends. It is not renewed.
	ForPrewarm Purpose = "prewarm"
	// ForLeftovers holds a cluster for a run that has left something there, until its next step or its end. It is not renewed.
	ForLeftovers Purpose = "leftovers"
	// ForWaiting stands for all of a run's steps that wait for a job slot. Its Acquired and Priority
	// are those of the first of them. It is void once it has expired.
	ForWaiting Purpose = "waiting"
)

// OfRun reports whether a lock holds a cluster between the steps of a run.
func (p Purpose) OfRun() bool { return p == ForPrewarm || p == ForLeftovers }

// Forever is the expiry of a lock that keeps a cluster until somebody releases it.
var Forever = time.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC)

// For returns the lock that holder's run takes for purpose, in place of a lock for each step.
func (l Lock) For(purpose Purpose) Lock {
	l.Purpose, l.Holder.Step, l.Needs = purpose, "("+string(purpose)+")", nil
	return l
}

// Subject returns whose life decides whether the lock is still needed: without a step, the whole run's.
func (l Lock) Subject() Holder {
	if l.Purpose != "" {
		l.Holder.Step = ""
	}
	return l.Holder
}

// InUse reports whether a step or a run depends on the lock now.
func (l Lock) InUse(now time.Time) bool {
	return l.Held() && (l.Purpose != ForWaiting || now.Before(l.Expires))
}

// Keeps reports whether the lock keeps the cluster for people to look at.
func (l Lock) Keeps(now time.Time) bool { return l.Kept && now.Before(l.Expires) }

// Held reports whether the lock has not been released. A held lock that has expired still protects
// the cluster, until a sweep has found out what became of its holder.
func (l Lock) Held() bool { return l.Released.IsZero() }

// Locks returns the readable locks on cluster, oldest first, and an error for each other one.
func Locks(cluster *rayv1.RayCluster) ([]Lock, []error) {
	var locks []Lock
	var unreadable []error
	for name, value := range cluster.Annotations {
		id, isLock := strings.CutPrefix(name, lockPrefix)
		if !isLock {
			continue
		}
		if lock, err := decodeLock(id, value); err != nil {
			unreadable = append(unreadable, fmt.Errorf("annotation %s: %w", name, err))
		} else {
			locks = append(locks, lock)
		}
	}
	slices.SortFunc(locks, func(a, b Lock) int { return cmp.Or(a.Acquired.Compare(b.Acquired), a.Holder.Compare(b.Holder)) })
	slices.SortFunc(unreadable, func(a, b error) int { return cmp.Compare(a.Error(), b.Error()) })
	return locks, unreadable
}

// LockOf returns holder's lock on cluster, if it has a readable one.
func LockOf(cluster *rayv1.RayCluster, holder Holder) (Lock, bool) {
	id := holder.ID()
	lock, err := decodeLock(id, cluster.Annotations[lockPrefix+id])
	return lock, err == nil
}

func decodeLock(id, value string) (Lock, error) {
	var lock Lock
	err := json.Unmarshal([]byte(value), &lock)
	switch {
	case lock.Version > lockVersion:
		return Lock{}, fmt.Errorf("format version %d is newer than this rayshare: upgrade it", lock.Version)
	case err != nil:
		return Lock{}, fmt.Errorf("not a lock: %w", err)
	case lock.Version != lockVersion || lock.Expires.IsZero():
		return Lock{}, errors.New("not a lock: it lacks a version or an expiry")
	case lock.Holder.ID() != id:
		return Lock{}, errors.New("the lock's holder does not match its name")
	}
	return lock, nil
}

// PutLock writes a lock.
func PutLock(cluster *rayv1.RayCluster, lock Lock) {
	lock.Version = lockVersion
	for _, t := range []*time.Time{&lock.Acquired, &lock.Expires, &lock.Released} {
		*t = t.UTC().Truncate(time.Millisecond)
	}
	value, _ := json.Marshal(lock) //nolint:errchkjson // only a year past 9999 fails, and durations cannot reach it
	metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, lockPrefix+lock.Holder.ID(), string(value))
}

// RemoveLock takes holder's lock away.
func RemoveLock(cluster *rayv1.RayCluster, holder Holder) {
	delete(cluster.Annotations, lockPrefix+holder.ID())
}

// ReleaseLock starts the lock's idle time, or its keep if keepUntil is set, unless that has been done.
func ReleaseLock(cluster *rayv1.RayCluster, holder Holder, keepUntil, now time.Time) {
	lock, found := LockOf(cluster, holder)
	if !found || !lock.Held() {
		return
	}
	lock.Released, lock.Kept = now, keepUntil.After(now)
	if lock.Expires = now.Add(time.Duration(lock.IdleSeconds) * time.Second); lock.Kept {
		lock.Expires = keepUntil
	}
	if PutLock(cluster, lock); lock.Purpose == ForWaiting {
		RemoveLock(cluster, holder)
	}
}

// Tidy is the last change of every write. It reads the locks once, since there may be hundreds.
func Tidy(cluster *rayv1.RayCluster, now time.Time) {
	locks, unreadable := Locks(cluster)
	prune(cluster, locks, now)
	if !WorkersAway(cluster) {
		delete(cluster.Annotations, droppedAnnotation)
	}
	// People delete clusters by this label, so it has to tell the truth.
	delete(cluster.Labels, KeepLabel)
	if len(unreadable) == 0 && slices.ContainsFunc(locks, func(lock Lock) bool { return lock.Keeps(now) }) &&
		!slices.ContainsFunc(locks, func(lock Lock) bool { return lock.InUse(now) }) {
		cluster.Labels[KeepLabel] = "true"
	}
}

// prune removes the locks that cannot decide when the cluster or its workers go. Of the released ones, the last
// to expire stays, and so do the last keep and the last to hold the workers.
func prune(cluster *rayv1.RayCluster, locks []Lock, now time.Time) {
	slices.SortStableFunc(locks, func(a, b Lock) int { return b.Expires.Compare(a.Expires) })
	haveLatest, holdsWorkers := map[bool]bool{}, -1
	for i, lock := range locks {
		if !lock.Held() && (holdsWorkers < 0 || lock.workersUntil().After(locks[holdsWorkers].workersUntil())) {
			holdsWorkers = i
		}
	}
	for i, lock := range locks {
		switch {
		// Its run may remove what it has left, so the cluster is looked at again once it is unused.
		case lock.Purpose == ForLeftovers && slices.ContainsFunc(locks, func(other Lock) bool {
			return other.Run == lock.Run && other.Purpose == "" && other.Held()
		}):
			RemoveLock(cluster, lock.Holder)
		case lock.InUse(now):
		case lock.Held() || haveLatest[lock.Kept] && i != holdsWorkers:
			RemoveLock(cluster, lock.Holder)
		default:
			haveLatest[lock.Kept] = true
		}
	}
}

// HasRoomForLock reports whether the cluster's annotations can take another.
func HasRoomForLock(cluster *rayv1.RayCluster) bool {
	size := 0
	for name, value := range cluster.Annotations {
		size += len(name) + len(value)
	}
	return size < annotationBudget
}

// Turn decides a step's place in a queue.
type Turn struct {
	Priority int32     `json:"priority,omitempty"`
	Arrived  time.Time `json:"arrived"`
}

// Compare puts the earlier turn first.
func (t Turn) Compare(other Turn) int {
	return cmp.Or(cmp.Compare(other.Priority, t.Priority), t.Arrived.Compare(other.Arrived))
}

// Turn returns that of the lock's step.
func (l Lock) Turn() Turn { return Turn{l.Priority, l.Acquired.UTC().Truncate(time.Millisecond)} }

// Turns returns those that a queue's lock shows.
func (l Lock) Turns() []Turn { return append([]Turn{l.Turn()}, ptr.Deref(l.Behind, nil)...) }

// ByTurn orders a queue. All processes break a tie alike, or each would wait for the other.
func ByTurn(a, b Lock) int { return cmp.Or(a.Turn().Compare(b.Turn()), a.Holder.Compare(b.Holder)) }

// Users names those who depend on the cluster now.
func Users(cluster *rayv1.RayCluster, now time.Time) []string {
	var users []string
	locks, unreadable := Locks(cluster)
	for _, lock := range locks {
		if lock.InUse(now) {
			users = append(users, lock.Holder.Kind+" "+lock.Holder.Name)
		}
	}
	if len(unreadable) > 0 {
		users = append(users, "the holder of a lock that cannot be read")
	}
	slices.Sort(users)
	return slices.Compact(users)
}
