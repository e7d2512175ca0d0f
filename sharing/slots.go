package sharing

import (
	"cmp"
	"context"
	"slices"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
)

// queue is this process's steps that wait for a job slot on one cluster. They share one lock, which
// shows other processes when the first of them came: a thousand waiting steps must not fill the
// cluster's annotations.
type queue struct {
	cluster ClusterRef
	// steps are in the order of their turns.
	steps []Lock
}

// takeSlot reports whether it is the claim's turn, and updates the queue's lock on cluster either way.
func (p *Pool) takeSlot(cluster *rayv1.RayCluster, claim Claim) bool {
	now, mine, marker := p.clock.Now(), claim.Lock, claim.Lock.For(ForWaiting)
	mine.Acquired = mine.Acquired.Truncate(time.Millisecond)
	next, othersWait := p.joinQueue(claim.Key, RefTo(cluster), mine)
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
	// Two processes of one task have the same queue's lock. If each corrected the other's time at once, they would never stop.
	due := stored.Expires.Add(p.lifetime/renewalsPerLifetime - p.lifetime)
	if !found || granted || marker.Acquired.Before(stored.Acquired) || !now.Before(due) {
		marker.Expires = now.Add(p.lifetime)
		putLock(cluster, marker)
	}
	return granted
}

// byArrival orders a queue. All processes break a tie alike, or each would wait for the other.
func byArrival(a, b Lock) int {
	return cmp.Or(a.Acquired.Compare(b.Acquired), cmp.Compare(a.Holder.UID, b.Holder.UID), cmp.Compare(a.Holder.Step, b.Holder.Step),
		cmp.Compare(a.Holder.Attempt, b.Holder.Attempt))
}

func before(a, b Lock) bool { return byArrival(a, b) < 0 }

// joinQueue adds a step to its queue, and returns the first of the others.
func (p *Pool) joinQueue(key Key, cluster ClusterRef, step Lock) (first Lock, found bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.queues[key.Hash] == nil {
		p.queues[key.Hash] = &queue{}
	}
	queue := p.queues[key.Hash]
	queue.cluster = cluster
	place, present := slices.BinarySearchFunc(queue.steps, step, byArrival)
	if !present {
		queue.steps = slices.Insert(queue.steps, place, step)
	}
	switch {
	case len(queue.steps) == 1:
		return Lock{}, false
	case place == 0:
		return queue.steps[1], true
	}
	return queue.steps[0], true
}

// FirstInQueue returns this process's steps that get the next job slot of their clusters. No change to
// a cluster matters to the steps behind them.
func (p *Pool) FirstInQueue() []Holder {
	p.mu.Lock()
	defer p.mu.Unlock()
	var first []Holder
	for _, queue := range p.queues {
		first = append(first, queue.steps[0].Holder)
	}
	return first
}

// LeaveQueue takes a step that no longer wants a job slot out of its queue. If it was the last, the
// queue's lock goes at once, so that nobody waits behind it until it expires.
func (p *Pool) LeaveQueue(ctx context.Context, key Key, step Lock) error {
	emptied := p.forget(step.Holder)[key.Hash]
	if emptied == nil {
		return nil
	}
	return p.editIfPresent(ctx, emptied.cluster, func(cluster *rayv1.RayCluster) { removeLock(cluster, step.For(ForWaiting).Holder) })
}

// FirstInLine is FirstInQueue.
//
// Deprecated: use FirstInQueue.
func (p *Pool) FirstInLine() []Holder { return p.FirstInQueue() }

// LeaveLine is LeaveQueue.
//
// Deprecated: use LeaveQueue.
func (p *Pool) LeaveLine(ctx context.Context, key Key, step Lock) error {
	return p.LeaveQueue(ctx, key, step)
}
