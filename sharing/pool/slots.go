package pool

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"k8s.io/utils/ptr"

	"github.com/rayshare/rayshare/sharing"
)

// queue is this process's steps that wait for a job slot on one cluster. They share one lock, which
// shows other processes the turns of the first few: a thousand waiting steps must not fill the
// cluster's annotations.
type queue struct {
	cluster sharing.ClusterRef
	// steps are in the order of their turns.
	steps []sharing.Lock
	// first is another queue's lock whose turn it has been since due, with a slot free for it.
	first sharing.Lock
	due   time.Time
}

// turnTimeout is how long a free slot waits for the step whose turn it is. One that is only slow gets its place back when it asks again.
const turnTimeout = 5 * time.Second

// listedTurns is how many of a queue's steps its lock shows, and so up to where a step knows its place exactly.
const listedTurns = 10

// takeSlot returns nil if it is the claim's turn and cluster has a slot. It updates the queue's lock on cluster either way.
func (p *Pool) takeSlot(cluster *rayv1.RayCluster, claim Claim) *WaitError {
	p.dropLapsed(cluster, claim)
	ahead := p.stepsAhead(cluster, claim)
	granted := ahead == 0 && hasSlot(cluster, claim)
	if p.markQueue(cluster, claim, granted); granted {
		return nil
	}
	if needs := ptr.Deref(claim.Lock.Needs, nil); needs != nil && (claim.MaxJobs == 0 || !fits(cluster, claim)) {
		where := "cluster " + cluster.Name + ", which has"
		if claim.MaxClusters > 1 {
			where = fmt.Sprintf("one of up to %d clusters (sharing.maxClusters), which each have", claim.MaxClusters)
		}
		return &WaitError{Queued: true,
			reason: fmt.Sprintf("%s (sharing.needs) on %s %s for all steps; %s", needs, where, claim.Capacity.Of(needs), place(ahead))}
	}
	where := fmt.Sprintf("cluster %s, which runs %d at once (sharing.maxJobs)", cluster.Name, claim.MaxJobs)
	if claim.MaxClusters > 1 {
		where = fmt.Sprintf("one of up to %d clusters (sharing.maxClusters), which each run %d at once (sharing.maxJobs)", claim.MaxClusters,
			claim.MaxJobs)
	}
	return &WaitError{Queued: true, reason: fmt.Sprintf("a job slot on %s; %s", where, place(ahead))}
}

// watchTurn notes whose turn it is while a slot is free. A process that has been killed leaves its queue's lock behind.
func (p *Pool) watchTurn(cluster *rayv1.RayCluster, claim Claim, free bool) {
	now, first := p.clock.Now(), sharing.Lock{}
	if others := waitingLocks(cluster, claim, now); free && len(others) > 0 {
		first = slices.MinFunc(others, sharing.ByTurn)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if q := p.queues[claim.Key.Hash]; q != nil && q.steps[0].Holder == claim.Lock.Holder && sharing.ByTurn(q.first, first) != 0 {
		q.first, q.due = first, now
	}
}

// dropLapsed removes the lock of a queue that has let its turn pass.
func (p *Pool) dropLapsed(cluster *rayv1.RayCluster, claim Claim) {
	p.mu.Lock()
	q := ptr.Deref(p.queues[claim.Key.Hash], queue{})
	p.mu.Unlock()
	if lock, found := sharing.LockOf(cluster, q.first.Holder); found && sharing.ByTurn(lock, q.first) == 0 &&
		p.clock.Since(q.due) >= turnTimeout {
		sharing.RemoveLock(cluster, lock.Holder)
	}
}

// waitingLocks returns those of other queues than the claim's.
func waitingLocks(cluster *rayv1.RayCluster, claim Claim, now time.Time) []sharing.Lock {
	locks, _ := sharing.Locks(cluster)
	return slices.DeleteFunc(locks, func(lock sharing.Lock) bool {
		return lock.Purpose != sharing.ForWaiting || !lock.InUse(now) || lock.Holder == claim.Lock.For(sharing.ForWaiting).Holder
	})
}

// place rounds a late one down. That much is known, and the engine need not store a new message for each step of a fan-out whenever
// one ends.
func place(ahead int) string {
	if ahead < listedTurns {
		return fmt.Sprintf("it is number %d in the queue", ahead+1)
	}
	unit := int(math.Pow10(len(strconv.Itoa(ahead)) - 1))
	return fmt.Sprintf("at least %d steps are ahead of it", ahead/unit*unit)
}

func hasSlot(cluster *rayv1.RayCluster, claim Claim) bool {
	return (claim.MaxJobs == 0 || jobsOn(cluster) < claim.MaxJobs) && fits(cluster, claim)
}

// fits reports whether the steps on a cluster leave what the claim needs.
func fits(cluster *rayv1.RayCluster, claim Claim) bool {
	if claim.Lock.Needs == nil {
		return true
	}
	needs := *claim.Lock.Needs
	for _, lock := range jobLocks(cluster) {
		needs = needs.Plus(ptr.Deref(lock.Needs, nil).Of(needs))
	}
	return needs.Within(claim.Capacity)
}

func jobsOn(cluster *rayv1.RayCluster) int { return len(jobLocks(cluster)) }

func jobLocks(cluster *rayv1.RayCluster) []sharing.Lock {
	locks, _ := sharing.Locks(cluster)
	return slices.DeleteFunc(locks, func(lock sharing.Lock) bool { return !lock.Held() || lock.Purpose != "" })
}

// stepsAhead adds the claim to its queue, and counts the steps whose turns come first.
func (p *Pool) stepsAhead(cluster *rayv1.RayCluster, claim Claim) int {
	mine := claim.Lock
	ahead := p.joinQueue(claim.Key, sharing.RefTo(cluster), mine)
	for _, lock := range waitingLocks(cluster, claim, p.clock.Now()) {
		for _, turn := range lock.Turns() {
			if cmp.Or(turn.Compare(mine.Turn()), lock.Holder.Compare(mine.Holder)) < 0 {
				ahead++
			}
		}
	}
	return ahead
}

// joinQueue adds a step to its queue, and returns its index.
func (p *Pool) joinQueue(key sharing.Key, cluster sharing.ClusterRef, step sharing.Lock) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.queues[key.Hash] == nil {
		p.queues[key.Hash] = &queue{}
	}
	queue := p.queues[key.Hash]
	queue.cluster = cluster
	index, present := slices.BinarySearchFunc(queue.steps, step, sharing.ByTurn)
	if !present {
		queue.steps = slices.Insert(queue.steps, index, step)
	}
	return index
}

// markQueue brings the queue's lock on cluster up to date. If the claim is granted, that is without its step.
func (p *Pool) markQueue(cluster *rayv1.RayCluster, claim Claim, granted bool) {
	now, marker, turns := p.clock.Now(), claim.Lock.For(sharing.ForWaiting), p.firstTurns(claim, granted)
	if len(turns) == 0 {
		sharing.RemoveLock(cluster, marker.Holder)
		return
	}
	stored, found := sharing.LockOf(cluster, marker.Holder)
	// Two processes of one task have the same queue's lock. If each corrected the other's at once, they would never stop.
	due := stored.Expires.Add(p.lifetime/renewalsPerLifetime - p.lifetime)
	last := sharing.Turn{Priority: math.MinInt32}
	joined := slices.CompareFunc(append(slices.Clip(turns), last), append(stored.Turns(), last), sharing.Turn.Compare) < 0
	if found && !granted && !joined && now.Before(due) {
		return
	}
	marker.Priority, marker.Acquired, marker.Expires = turns[0].Priority, turns[0].Arrived, now.Add(p.lifetime)
	if len(turns) > 1 {
		marker.Behind = new(turns[1:])
	}
	sharing.PutLock(cluster, marker)
}

func (p *Pool) firstTurns(claim Claim, withoutOwn bool) []sharing.Turn {
	p.mu.Lock()
	defer p.mu.Unlock()
	var turns []sharing.Turn
	for _, step := range ptr.Deref(p.queues[claim.Key.Hash], queue{}).steps {
		if len(turns) == listedTurns {
			break
		}
		if !withoutOwn || step.Holder != claim.Lock.Holder {
			turns = append(turns, step.Turn())
		}
	}
	return turns
}

// FirstInQueue returns this process's steps that get the next job slot of their clusters. No change to
// a cluster matters to the steps behind them.
func (p *Pool) FirstInQueue() []sharing.Holder {
	p.mu.Lock()
	defer p.mu.Unlock()
	var first []sharing.Holder
	for _, queue := range p.queues {
		first = append(first, queue.steps[0].Holder)
	}
	return first
}

// LeaveQueue takes a step that no longer wants a job slot out of its queue. If it was the last, the
// queue's lock goes at once, so that nobody waits behind it until it expires.
func (p *Pool) LeaveQueue(ctx context.Context, key sharing.Key, step sharing.Lock) error {
	emptied := p.forget(step.Holder)[key.Hash]
	if emptied == nil {
		return nil
	}
	return p.editIfPresent(ctx, emptied.cluster, func(cluster *rayv1.RayCluster) {
		sharing.RemoveLock(cluster, step.For(sharing.ForWaiting).Holder)
	})
}
