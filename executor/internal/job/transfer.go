package job

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/rayshare/rayshare/executor/internal/cargo"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/submitter"
)

const (
	// sayInterval is how often a step's message follows its files. Engines store each new message.
	sayInterval = 5 * time.Second
	// An advance waits for a transfer for up to transferWait, and for one of at least largeTransfer bytes for one glance.
	transferWait, glance = 5 * time.Second, 100 * time.Millisecond
	largeTransfer        = 8 << 20
)

// transfer moves files in the background, since that may take longer than an advance.
type transfer struct {
	meter  node.Meter
	cancel context.CancelFunc
	done   chan struct{}
	// These are set once it is done: the first two of code that was sent, and the others of outputs that were fetched.
	cargo  *cargo.Cargo
	err    error
	report submitter.Report
	// values is the job's object with the values of its files added.
	values json.RawMessage
}

func (t *transfer) finished() bool {
	if t == nil {
		return false
	}
	select {
	case <-t.done:
		return true
	default:
		return false
	}
}

func (a *Attempt) startTransfer(ctx context.Context, work func(context.Context, *transfer)) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	t := &transfer{cancel: cancel, done: make(chan struct{})}
	a.transfer = t
	go func() {
		defer close(t.done)
		defer cancel()
		work(ctx, t)
	}()
}

func (t *transfer) stop() {
	t.cancel()
	<-t.done
}

func (a *Attempt) stopTransfer() {
	if a.transfer != nil {
		a.transfer.stop()
		a.transfer = nil
	}
}

// awaitTransfer returns nil once the attempt's transfer is done.
func (m *Manager) awaitTransfer(a *Attempt, reason string) error {
	for began := time.Now(); ; {
		select {
		case <-a.transfer.done:
			return nil
		case <-time.After(glance):
		}
		if now := a.transfer.meter.Progress(); now.Total >= largeTransfer || time.Since(began) >= transferWait {
			// Somebody may be watching, and looking costs nothing.
			return m.moving(a, m.Now().Add(-2*time.Second), now, reason)
		}
	}
}

// progress is what has been seen of a step's files.
type progress struct {
	last, said node.Progress
	// moved is when last changed, and saidAt when said did.
	moved, saidAt time.Time
}

// moving returns the wait for a transfer that has come this far. With since, it is one that only asking again can end.
func (m *Manager) moving(a *Attempt, since time.Time, now node.Progress, reason string) error {
	p := &a.progress
	if now.What != "" && now != p.last {
		p.last, p.moved = now, m.Now()
	}
	if now.What != p.said.What || m.Now().Sub(p.saidAt) >= sayInterval {
		p.said, p.saidAt = now, m.Now()
	}
	if p.said.What != "" {
		reason += " (" + p.said.String() + ")"
	}
	return &result.Wait{Reason: reason, PollingSince: since, Progress: now}
}

// idleSince returns when the step's files last moved, or since if that is later.
func (a *Attempt) idleSince(since time.Time) time.Time {
	if a.progress.moved.After(since) {
		return a.progress.moved
	}
	return since
}

// StartingSince returns the time from which startTimeout counts. Files of any size may be on their way, for as long as they move.
func (a *Attempt) StartingSince() time.Time { return a.idleSince(cmp.Or(a.Dequeued, a.Created)) }
