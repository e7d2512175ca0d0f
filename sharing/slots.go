package sharing

import (
	"cmp"
	"context"
	"slices"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
)

// line is this process's steps that wait for a job slot on one cluster. They share one lock, which
// shows other processes when the first of them came: a thousand waiting steps must not fill the
// cluster's annotations.
type line struct {
	cluster ClusterRef
	// steps are in the order of their turns.
	steps []Lock
}

// takeSlot reports whether it is the claim's turn, and updates the line's lock on cluster either way.
func (p *Pool) takeSlot(cluster *rayv1.RayCluster, claim Claim) bool {
	now, mine, marker := p.clock.Now(), claim.Lock, claim.Lock.For(ForWaiting)
	mine.Acquired = mine.Acquired.Truncate(time.Millisecond)
	next, othersWait := p.joinLine(claim.Key, RefTo(cluster), mine)
	first, jobs := !othersWait || before(mine, next), 0
	locks, _ := Locks(cluster)
	for _, lock := range locks {
		switch {
		case !lock.InUse(now):
		case lock.Purpose == "":
			jobs++
		case lock.Purpose == ForWaiting && lock.Holder != marker.Holder && before(lock, mine):
			first = false
		}
	}
	granted := first && jobs < claim.MaxJobs
	switch {
	case granted && !othersWait:
		removeLock(cluster, marker.Holder)
		return true
	case granted || othersWait && before(next, mine):
		marker.Acquired = next.Acquired
	default:
		marker.Acquired = mine.Acquired
	}
	stored, found := LockOf(cluster, marker.Holder)
	// Two processes of one task have the same line's lock. If each corrected the other's time at once, they would never stop.
	due := stored.Expires.Add(p.lifetime/renewalsPerLifetime - p.lifetime)
	if !found || granted || marker.Acquired.Before(stored.Acquired) || !now.Before(due) {
		marker.Expires = now.Add(p.lifetime)
		putLock(cluster, marker)
	}
	return granted
}

// byArrival orders a line. All processes break a tie alike, or each would wait for the other.
func byArrival(a, b Lock) int {
	return cmp.Or(a.Acquired.Compare(b.Acquired), cmp.Compare(a.Holder.UID, b.Holder.UID), cmp.Compare(a.Holder.Step, b.Holder.Step),
		cmp.Compare(a.Holder.Attempt, b.Holder.Attempt))
}

func before(a, b Lock) bool { return byArrival(a, b) < 0 }

// joinLine adds a step to its line, and returns the first of the others.
func (p *Pool) joinLine(key Key, cluster ClusterRef, step Lock) (first Lock, found bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lines[key.Hash] == nil {
		p.lines[key.Hash] = &line{}
	}
	line := p.lines[key.Hash]
	line.cluster = cluster
	place, present := slices.BinarySearchFunc(line.steps, step, byArrival)
	if !present {
		line.steps = slices.Insert(line.steps, place, step)
	}
	switch {
	case len(line.steps) == 1:
		return Lock{}, false
	case place == 0:
		return line.steps[1], true
	}
	return line.steps[0], true
}

// FirstInLine returns this process's steps that get the next job slot of their clusters. No change to
// a cluster matters to the steps behind them.
func (p *Pool) FirstInLine() []Holder {
	p.mu.Lock()
	defer p.mu.Unlock()
	var first []Holder
	for _, line := range p.lines {
		first = append(first, line.steps[0].Holder)
	}
	return first
}

// LeaveLine takes a step that no longer wants a job slot out of its line. If it was the last, the
// line's lock goes at once, so that nobody waits behind it until it expires.
func (p *Pool) LeaveLine(ctx context.Context, key Key, step Lock) error {
	emptied := p.forget(step.Holder)[key.Hash]
	if emptied == nil {
		return nil
	}
	return p.editIfPresent(ctx, emptied.cluster, func(cluster *rayv1.RayCluster) { removeLock(cluster, step.For(ForWaiting).Holder) })
}
