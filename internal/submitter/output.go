package submitter

import (
	"errors"
	"io"
	"sync/atomic"
	"syscall"
	"time"
)

// Output is standard output, for a job's log.
type Output struct {
	To io.Writer
	// Closed, if set, is called when its reader has gone.
	Closed  func()
	written atomic.Int64
}

// Write drops what cannot be written.
func (o *Output) Write(p []byte) (int, error) {
	if _, err := o.To.Write(p); errors.Is(err, syscall.EPIPE) && o.Closed != nil {
		o.Closed()
	}
	o.written.Add(int64(len(p)))
	return len(p), nil
}

// Drain gives a container runtime time to read a long log. containerd 1.6 drops what is still in the
// pipe when the container exits, and a log's end is what people need most.
func (o *Output) Drain() {
	const oneRead = 4 << 10
	if o.written.Load() > oneRead {
		time.Sleep(time.Second)
	}
}
