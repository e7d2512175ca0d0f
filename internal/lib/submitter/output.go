package submitter

import (
	"io"
	"sync/atomic"
	"time"
)

// Output is standard output, for a job's log.
type Output struct {
	To      io.Writer
	written atomic.Int64
}

// Write drops what cannot be written: a job goes on though nobody reads its log.
func (o *Output) Write(p []byte) (int, error) {
	_, _ = o.To.Write(p)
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
