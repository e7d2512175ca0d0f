package main

import (
	"io"
	"sync/atomic"
	"time"
)

// jobLog is standard output, for a job's log.
type jobLog struct {
	out     io.Writer
	written atomic.Int64
}

// Write drops what cannot be written: a job goes on though nobody reads its log.
func (l *jobLog) Write(p []byte) (int, error) {
	_, _ = l.out.Write(p)
	l.written.Add(int64(len(p)))
	return len(p), nil
}

// drain gives a container runtime time to read a long log. containerd 1.6 drops what is still in the
// pipe when the container exits, and a log's end is what people need most.
func (l *jobLog) drain() {
	const oneRead = 4 << 10
	if l.written.Load() > oneRead {
		time.Sleep(time.Second)
	}
}
