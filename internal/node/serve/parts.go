package serve

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/files/parts"
	"github.com/rayshare/rayshare/internal/node"
)

// maxBuffered bounds the memory for the parts that are on their way, however many ask.
const maxBuffered = 10 * parts.Size

// With lends use a buffer, once there is room for it.
func (b Buffers) With(ctx context.Context, length int64, use func([]byte) error) error {
	if err := b.room.Acquire(ctx, length); err != nil {
		return err
	}
	defer b.room.Release(length)
	data := parts.Borrow(length)
	defer parts.Return(data)
	return use(data)
}

// Part answers with the part of a file that a request names.
func (b Buffers) Part(w http.ResponseWriter, r *http.Request, from io.ReaderAt) error {
	offset, length := Number(r, "offset"), Number(r, "length")
	if offset < 0 || length < 0 || length > parts.Size {
		return node.Refuse(http.StatusBadRequest, "a part needs an offset, and a length of at most %d", parts.Size)
	}
	return b.With(r.Context(), length, func(data []byte) error {
		if _, err := from.ReadAt(data, offset); errors.Is(err, files.ErrChanged) {
			return node.Refuse(http.StatusConflict, "%v; let what writes it end before the job does", err)
		} else if err != nil {
			return node.Refuse(http.StatusConflict, "%v", err)
		}
		w.Header().Set(node.ChecksumHeader, node.Checksum(data))
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("Content-Length", strconv.Itoa(len(data)))
		// A reader that has gone without a word must not keep its buffer.
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(node.PartTimeout))
		_, _ = w.Write(data) //nolint:gosec // no browser has the token
		return nil
	})
}

// Buffers holds the parts that are on their way.
type Buffers struct{ room *semaphore.Weighted }

// NewBuffers returns those of one server.
func NewBuffers() Buffers { return Buffers{semaphore.NewWeighted(maxBuffered)} }
