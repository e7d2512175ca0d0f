// Package parts moves a stream of any length as several requests at once, in bounded memory.
package parts

import (
	"context"
	"errors"
	"io"
	"iter"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
)

const (
	// Size is the most that Fetch takes in one part.
	Size = 4 << 20
	// ahead is how many bytes Fetch holds for its reader. A small part counts as leastWeight, which bounds the requests.
	ahead, leastWeight = 4 * Size, 1 << 20
)

// Send cuts what write writes into parts of the given size, and passes on atOnce of them at a time. Only the last is
// shorter, and there is at least one. It returns the length of the whole.
func Send(ctx context.Context, size, atOnce int, write func(io.Writer) error,
	send func(ctx context.Context, part Part) error) (int64, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	c := &cutter{size: size, free: make(chan []byte, atOnce+1), failed: ctx.Done()}
	for range atOnce {
		c.free <- nil
	}
	var sending sync.WaitGroup
	c.send = func(part Part) {
		sending.Go(func() {
			if err := send(ctx, part); err != nil {
				cancel(err)
			}
			c.free <- part.Data[:0]
		})
	}
	if err := write(c); err != nil {
		cancel(err)
	} else {
		c.next.Last = true
		c.send(c.next)
	}
	sending.Wait()
	return c.next.Offset + int64(len(c.next.Data)), context.Cause(ctx)
}

// Part is a piece of a stream.
type Part struct {
	// Number counts from 0.
	Number int
	Offset int64
	Data   []byte
	Last   bool
}

type cutter struct {
	size   int
	next   Part
	free   chan []byte
	send   func(Part)
	failed <-chan struct{}
}

var errStopped = errors.New("a part could not be sent")

func (c *cutter) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		// A full part waits for the next byte, which shows that it is not the last.
		if len(c.next.Data) == c.size {
			c.send(c.next)
			c.next = Part{Number: c.next.Number + 1, Offset: c.next.Offset + int64(c.size)}
			select {
			case c.next.Data = <-c.free:
			case <-c.failed:
				return 0, errStopped
			}
		}
		n := min(len(rest), c.size-len(c.next.Data))
		// Most streams are tiny, and get no whole buffer.
		if needed := len(c.next.Data) + n; needed > cap(c.next.Data) && needed > leastWeight/4 {
			c.next.Data = append(make([]byte, 0, c.size), c.next.Data...)
		}
		c.next.Data, rest = append(c.next.Data, rest[:n]...), rest[n:]
	}
	return len(p), nil
}

// Range is a part that can be fetched.
type Range struct {
	Offset, Length int64
	// Fill reads the bytes at offset into all of data.
	Fill func(ctx context.Context, offset int64, data []byte) error
}

// Ranges cuts something of a known size into parts.
func Ranges(size int64, fill func(ctx context.Context, offset int64, data []byte) error) iter.Seq[Range] {
	return func(yield func(Range) bool) {
		for offset := int64(0); offset < size && yield(Range{offset, min(Size, size-offset), fill}); {
			offset += Size
		}
	}
}

var buffers = sync.Pool{New: func() any { return new([Size]byte) }}

// Fetch has read read the ranges as one stream, while it fetches those that come next. A range that fails fails the whole.
func Fetch(ctx context.Context, ranges iter.Seq[Range], read func(io.Reader) error) error {
	group, ctx := errgroup.WithContext(ctx)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	j := &joiner{ctx: ctx, queue: make(chan chan []byte, ahead/leastWeight), room: semaphore.NewWeighted(ahead)}
	group.Go(func() error {
		for part := range ranges {
			if j.room.Acquire(ctx, max(part.Length, leastWeight)) != nil {
				return nil
			}
			arrived := make(chan []byte, 1)
			j.queue <- arrived
			group.Go(func() error {
				data := Borrow(part.Length)
				err := part.Fill(ctx, part.Offset, data)
				if err == nil {
					arrived <- data
				} else if ctx.Err() != nil {
					return nil //nolint:nilerr // whoever has ended the context says why
				}
				return err
			})
		}
		close(j.queue)
		return nil
	})
	group.Go(func() error {
		err := read(j)
		if err == nil {
			cancel()
		}
		return err
	})
	return group.Wait()
}

// Borrow returns a buffer of at most Size bytes.
func Borrow(length int64) []byte {
	if length < leastWeight {
		return make([]byte, length)
	}
	return buffers.Get().(*[Size]byte)[:length]
}

// Return takes a buffer back.
func Return(data []byte) {
	if cap(data) == Size {
		buffers.Put((*[Size]byte)(data[:Size]))
	}
}

type joiner struct {
	ctx         context.Context
	queue       chan chan []byte
	room        *semaphore.Weighted
	part, fresh []byte
}

func (j *joiner) Read(p []byte) (int, error) {
	for len(j.fresh) == 0 {
		if j.part != nil {
			Return(j.part)
			j.room.Release(max(int64(len(j.part)), leastWeight))
			j.part = nil
		}
		var arrived chan []byte
		select {
		case arrived = <-j.queue:
		case <-j.ctx.Done():
			return 0, context.Cause(j.ctx)
		}
		if arrived == nil {
			return 0, io.EOF
		}
		select {
		case j.part = <-arrived:
			j.fresh = j.part
		case <-j.ctx.Done():
			return 0, context.Cause(j.ctx)
		}
	}
	n := copy(p, j.fresh)
	j.fresh = j.fresh[n:]
	return n, nil
}
