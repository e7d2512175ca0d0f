package node

import (
	"context"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/rayshare/rayshare/internal/files"
)

// ShareInterval is how often a transfer's progress goes to the head. That also keeps up its claim on a pack.
const ShareInterval = time.Second

// Meter counts the bytes of one transfer after another. It is safe for concurrent use.
type Meter struct {
	mu       sync.Mutex
	progress Progress
}

// Begin starts to count anew.
func (m *Meter) Begin(what string, total int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.progress = Progress{What: what, Total: total}
}

// Write counts p.
func (m *Meter) Write(p []byte) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.progress.Done += int64(len(p))
	return len(p), nil
}

// Advance sets the count.
func (m *Meter) Advance(done int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.progress.Done = done
}

// Progress returns the count.
func (m *Meter) Progress() Progress {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.progress
}

// Count returns a source whose files are counted as they are read.
func (m *Meter) Count(source files.Source) files.Source {
	return func(sink files.Sink) error {
		return source(func(entry files.Entry, contents io.Reader) error { return sink(entry, io.TeeReader(contents, m)) })
	}
}

// Share tells the head what a meter says, until the result is called.
func (c Client) Share(ctx context.Context, job string, meter *Meter) (stop func()) {
	ctx, stop = context.WithCancel(ctx)
	c.Patience = 0
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(ShareInterval):
				// The transfer itself says if the head does not answer.
				_ = c.Call(ctx, http.MethodPut, "/jobs/"+job+"/progress", meter.Progress(), nil)
			}
		}
	}()
	return stop
}
