package executor

import (
	"context"
	"time"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/sharing"
)

// The more steps wait in one way, the less often each is looked at. So a fan-out costs Ray's head and
// this process the same in each second, whatever its size.
const (
	timerPace = 10 * time.Millisecond
	wakePace  = 2 * time.Millisecond
)

// awaited is what ends a step's wait, other than its timer.
type awaited int

const (
	// onWatch is any watch event.
	onWatch awaited = iota
	// onRay is nothing: Ray has to be asked.
	onRay
	// onTurn is becoming the first in its queue.
	onTurn
	// onBackoff is nothing: the pause after an error must not be cut short.
	onBackoff
	kindsAwaited
)

// park sets the timer of a step that has to wait. The caller holds r.mu.
func (r *Runner) park(holder sharing.Holder, status engine.Status, event awaited) {
	alike := r.parked[event].Insert(holder).Len()
	// Heartbeats ride on advances.
	r.queue.AddAfter(holder, max(status.Requeue, min(time.Duration(alike)*timerPace, r.executor.LockLifetime/6)))
}

// unpark is called with r.mu held.
func (r *Runner) unpark(holder sharing.Holder) {
	for _, steps := range r.parked {
		steps.Delete(holder)
	}
}

// wakeFirstInQueue is called with r.mu held.
func (r *Runner) wakeFirstInQueue() {
	for _, first := range r.executor.clusters.Pool.FirstInQueue() {
		if r.parked[onTurn].Has(first) {
			r.unpark(first)
			r.queue.Add(first)
		}
	}
}

// wakeOnEvents advances the steps that a watch event may have helped, until ctx ends.
func (r *Runner) wakeOnEvents(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.events:
		}
		r.mu.Lock()
		r.wakes++
		woken := r.parked[onWatch].Len()
		for holder := range r.parked[onWatch] {
			r.queue.Add(holder)
		}
		r.mu.Unlock()
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Duration(woken) * wakePace):
		}
	}
}
