package submitter

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/rayshare/rayshare/internal/rayjobs"
)

const (
	reconnectDelay = 500 * time.Millisecond
	finishAttempts = 5
	finishTimeout  = 10 * time.Minute
	// stallTimeout keeps a dashboard that hangs from using up the time that is meant for a huge log.
	stallTimeout = 15 * time.Second
)

// Log copies a job's log to a writer, each byte once, in constant memory. Ray starts from the top
// on every connection, so Log skips what it has already written. It is not safe for concurrent use.
type Log struct {
	out      io.Writer
	written  int64
	finished bool
	// stop ends the running copy, and waits for it.
	stop func()
}

// NewLog returns a log that writes to out.
func NewLog(out io.Writer) *Log { return &Log{out: out} }

// Follow starts to copy the log in the background, reconnecting as needed, unless it already does
// or the job has no driver yet.
func (l *Log) Follow(ctx context.Context, ray rayjobs.Client, job rayjobs.Job) {
	if l.stop != nil || l.finished || job.DriverNode == "" {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	l.stop = func() {
		cancel()
		<-done
	}
	go func() {
		defer close(done)
		wait.JitterUntilWithContext(ctx, func(ctx context.Context) {
			// Whatever a broken connection misses, the next one or Finish brings.
			_ = l.copy(ray.FollowFile(ctx, job.DriverNode, job.LogFile()))
		}, reconnectDelay, 1, true)
	}()
}

// Started reports whether anything has been copied. Call it after Finish or Close.
func (l *Log) Started() bool { return l.written > 0 }

// Close stops following.
func (l *Log) Close() {
	if l.stop != nil {
		l.stop()
		l.stop = nil
	}
}

// Finish copies the rest of an ended job's log. Ray's stream does not end with the job.
func (l *Log) Finish(ctx context.Context, ray rayjobs.Client, job rayjobs.Job) error {
	l.Close()
	if job.DriverNode == "" || l.finished {
		return nil
	}
	l.finished = true
	ctx, cancel := context.WithTimeout(ctx, finishTimeout)
	defer cancel()
	var last error
	backoff := wait.Backoff{Duration: reconnectDelay / 2, Factor: 2, Jitter: 0.5, Steps: finishAttempts}
	err := wait.ExponentialBackoffWithContext(ctx, backoff, func(ctx context.Context) (bool, error) {
		last = l.copyWhole(ctx, ray, job)
		return last == nil, nil
	})
	if err != nil {
		return fmt.Errorf("the end of the log could not be read: %w", errors.Join(last, ctx.Err()))
	}
	return nil
}

func (l *Log) copyWhole(ctx context.Context, ray rayjobs.Client, job rayjobs.Job) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stall := time.AfterFunc(stallTimeout, cancel)
	defer stall.Stop()
	body, err := ray.OpenFile(ctx, job.DriverNode, job.LogFile(), rayjobs.WholeFile)
	return l.copy(timedReads{body, stall}, err)
}

// timedReads runs a timer only while it reads, since whoever gets the log may take their time.
type timedReads struct {
	io.ReadCloser
	stall *time.Timer
}

func (r timedReads) Read(p []byte) (int, error) {
	r.stall.Reset(stallTimeout)
	defer r.stall.Stop()
	return r.ReadCloser.Read(p)
}

func (l *Log) copy(body io.ReadCloser, err error) error {
	if err != nil {
		return err
	}
	defer body.Close()
	if _, err := io.CopyN(io.Discard, body, l.written); err != nil {
		return err
	}
	n, err := io.Copy(l.out, body)
	l.written += n
	return err
}
