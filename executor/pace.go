package executor

import (
	"context"
	"time"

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

// park sets the timer of a step that has to wait. The caller holds d.mu.
func (d *Driver) park(holder sharing.Holder, status Status, event awaited) {
	alike := d.parked[event].Insert(holder).Len()
	// Heartbeats ride on advances.
	d.queue.AddAfter(holder, max(status.Requeue, min(time.Duration(alike)*timerPace, d.executor.LockLifetime/6)))
}

// unpark is called with d.mu held.
func (d *Driver) unpark(holder sharing.Holder) {
	for _, steps := range d.parked {
		steps.Delete(holder)
	}
}

// wakeFirstInQueue is called with d.mu held.
func (d *Driver) wakeFirstInQueue() {
	for _, first := range d.executor.clusters.Pool.FirstInQueue() {
		if d.parked[onTurn].Has(first) {
			d.unpark(first)
			d.queue.Add(first)
		}
	}
}

// wakeOnEvents advances the steps that a watch event may have helped, until ctx ends.
func (d *Driver) wakeOnEvents(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.events:
		}
		d.mu.Lock()
		d.wakes++
		woken := d.parked[onWatch].Len()
		for holder := range d.parked[onWatch] {
			d.queue.Add(holder)
		}
		d.mu.Unlock()
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Duration(woken) * wakePace):
		}
	}
}
