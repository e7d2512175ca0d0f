// Package lanes is a work queue for many tenants. Each has lanes of its own, so one whose work hangs holds up no other.
// A worker exists only while there is work, so an idle lane costs no goroutine.
package lanes

import (
	"context"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
)

const panicRetry = time.Minute

// Queue merges the requests for one name, and never has two workers on it.
type Queue struct {
	items workqueue.TypedDelayingInterface[item]
}

type item struct {
	lane *Lane
	name string
}

// Start returns a queue that works until ctx ends.
func Start(ctx context.Context) *Queue {
	q := &Queue{workqueue.NewTypedDelayingQueue[item]()}
	context.AfterFunc(ctx, q.items.ShutDown)
	go func() {
		for next, ended := q.items.Get(); !ended; next, ended = q.items.Get() {
			next.lane.take(next)
		}
	}()
	return q
}

// Work handles one name, and returns when to be called for it again, or 0.
type Work func(name string) (again time.Duration)

// Lane does one kind of work for one tenant.
type Lane struct {
	queue *Queue
	work  Work

	mu      sync.Mutex
	due     []item
	free    int
	closed  bool
	workers sync.WaitGroup
}

// Lane returns a lane that has at most width workers at once.
func (q *Queue) Lane(width int, work Work) *Lane {
	return &Lane{queue: q, work: work, free: width}
}

// Add asks for work on name. It does not block.
func (l *Lane) Add(name string) { l.queue.items.Add(item{l, name}) }

// Close drops the work that has not begun, and waits for the rest.
func (l *Lane) Close() {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	l.workers.Wait()
}

func (l *Lane) take(next item) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		l.queue.items.Done(next)
		return
	}
	if l.due = append(l.due, next); l.free > 0 {
		l.free--
		l.workers.Go(func() {
			for next, found := l.pop(); found; next, found = l.pop() {
				if again := l.do(next.name); again > 0 {
					l.queue.items.AddAfter(next, again)
				}
				l.queue.items.Done(next)
			}
		})
	}
}

// pop ends the caller's time as a worker if it finds nothing.
func (l *Lane) pop() (next item, found bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.due) > 0 && !l.closed {
		next, l.due = l.due[0], l.due[1:]
		return next, true
	}
	for _, dropped := range l.due {
		l.queue.items.Done(dropped)
	}
	l.due = nil
	l.free++
	return item{}, false
}

// do keeps one tenant's odd object from ending the work of all.
func (l *Lane) do(name string) (again time.Duration) {
	defer func() {
		if cause := recover(); cause != nil {
			slog.Error("panic", "name", name, "cause", cause, "stack", string(debug.Stack()))
			again = panicRetry
		}
	}()
	return l.work(name)
}
