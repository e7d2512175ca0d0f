package submitter

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/rayshare/rayshare/internal/ray"
)

const (
	minLogPause, maxLogPause = 500 * time.Millisecond, 3 * time.Second
	finishAttempts           = 5
	finishTimeout            = 10 * time.Minute
	// stallTimeout keeps a dashboard that hangs from using up the time that is meant for a huge log.
	stallTimeout = 15 * time.Second

	// A log up to smallLog is read whole each time. Of a longer one only the last lines are, at most maxWindow bytes.
	smallLog   = 256 << 10
	firstLines = 512
	maxWindow  = 8 << 20
	// anchorSize is how much of what has been written must be found again among those lines.
	anchorSize = 16 << 10
)

// restartNote stands where the log is printed again.
const restartNote = "\nrayshare: lines that repeat have hidden a part of the log, so here it is again from the top\n"

var errLogDiffers = errors.New("the log is not what has been printed")

// Log copies a job's log to a writer, each byte once, in bounded memory. It polls, since Ray never frees
// a stream. Ray takes no offset either, so Log has to find its place in each answer. It is not safe for concurrent use.
type Log struct {
	out      printed
	finished bool
	// stop ends the running copy, and waits for it.
	stop func()
}

// printed is a writer that can recognise what it has written.
type printed struct {
	io.Writer
	size     int64
	checksum uint32
	anchor   []byte
}

func (p *printed) Write(text []byte) (int, error) {
	n, err := p.Writer.Write(text)
	p.size += int64(n)
	p.checksum = crc32.Update(p.checksum, crc32.IEEETable, text[:n])
	p.anchor = append(p.anchor, text[max(n-anchorSize, 0):n]...)
	p.anchor = p.anchor[max(len(p.anchor)-anchorSize, 0):]
	return n, err
}

// NewLog returns a log that writes to out.
func NewLog(out io.Writer) *Log { return &Log{out: printed{Writer: out}} }

// Follow starts to copy the log in the background, unless it already does or the job has no driver yet.
func (l *Log) Follow(ctx context.Context, dashboard ray.Client, job ray.Job) {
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
		for began := time.Now(); ctx.Err() == nil; {
			asked := time.Now()
			// Whatever one read misses, the next one or Finish brings.
			if l.out.size <= smallLog || !l.copyEnd(ctx, dashboard, job) {
				_ = l.copyWhole(ctx, dashboard, job)
			}
			// A busy dashboard, or a log that has to be read whole, is asked less often.
			pause := max(min(minLogPause+time.Since(began)/20, maxLogPause), min(2*time.Since(asked), time.Minute))
			select {
			case <-ctx.Done():
			case <-time.After(wait.Jitter(pause, 0.2)):
			}
		}
	}()
}

// Started reports whether anything has been copied. Call it after Finish or Close.
func (l *Log) Started() bool { return l.out.size > 0 }

// Close stops following.
func (l *Log) Close() {
	if l.stop != nil {
		l.stop()
		l.stop = nil
	}
}

// Finish copies the rest of an ended job's log.
func (l *Log) Finish(ctx context.Context, dashboard ray.Client, job ray.Job) error {
	l.Close()
	if job.DriverNode == "" || l.finished {
		return nil
	}
	l.finished = true
	ctx, cancel := context.WithTimeout(ctx, finishTimeout)
	defer cancel()
	var last error
	backoff := wait.Backoff{Duration: minLogPause / 2, Factor: 2, Jitter: 0.5, Steps: finishAttempts}
	err := wait.ExponentialBackoffWithContext(ctx, backoff, func(ctx context.Context) (bool, error) {
		last = l.copyWhole(ctx, dashboard, job)
		return last == nil, nil
	})
	if err != nil {
		return fmt.Errorf("the end of the log could not be read: %w", errors.Join(last, ctx.Err()))
	}
	return nil
}

// copyEnd copies what is new among the log's last lines. It returns false if it cannot tell what that is.
func (l *Log) copyEnd(ctx context.Context, dashboard ray.Client, job ray.Job) bool {
	for lines := firstLines; lines <= maxWindow; lines *= 8 {
		var window []byte
		if err := readLog(ctx, dashboard, job, lines, func(body io.Reader) (err error) {
			window, err = io.ReadAll(io.LimitReader(body, maxWindow))
			return err
		}); err != nil {
			// The whole log would fare no better.
			return true
		}
		switch at := bytes.Index(window, l.out.anchor); {
		case len(window) == maxWindow, at >= 0 && bytes.Contains(window[at+1:], l.out.anchor):
			return false
		case at >= 0:
			_, _ = l.out.Write(window[at+len(l.out.anchor):])
			return true
		}
	}
	return false
}

// copyWhole reads the log from the top, which also proves that copyEnd has found the right places.
func (l *Log) copyWhole(ctx context.Context, dashboard ray.Client, job ray.Job) error {
	return readLog(ctx, dashboard, job, ray.WholeFile, func(body io.Reader) error {
		skipped := crc32.NewIEEE()
		if _, err := io.CopyN(skipped, body, l.out.size); err != nil {
			return err
		}
		if skipped.Sum32() != l.out.checksum {
			l.out = printed{Writer: l.out.Writer}
			_, err := io.WriteString(l.out.Writer, restartNote)
			return errors.Join(errLogDiffers, err)
		}
		_, err := io.Copy(&l.out, body)
		return err
	})
}

func readLog(ctx context.Context, dashboard ray.Client, job ray.Job, lines int, read func(io.Reader) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stall := time.AfterFunc(stallTimeout, cancel)
	defer stall.Stop()
	body, err := dashboard.OpenFile(ctx, job.DriverNode, job.LogFile(), lines)
	if err != nil {
		return err
	}
	defer body.Close()
	return read(timedReads{body, stall})
}

// timedReads runs a timer only while it reads, since whoever gets the log may take their time.
type timedReads struct {
	io.Reader
	stall *time.Timer
}

func (r timedReads) Read(p []byte) (int, error) {
	r.stall.Reset(stallTimeout)
	defer r.stall.Stop()
	return r.Reader.Read(p)
}
