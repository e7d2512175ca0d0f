package head

import (
	"cmp"
	"io"
	"net/http"
	"time"

	"github.com/rayshare/rayshare/internal/files/parts"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/node/serve"
	"github.com/rayshare/rayshare/internal/node/storage"
)

func (h *Head) receivePart(w http.ResponseWriter, r *http.Request) error {
	id, name, offset, length := r.PathValue("job"), r.PathValue("upload"), serve.Number(r, "offset"), serve.Number(r, "length")
	if offset < 0 || offset%parts.Size != 0 || length < 0 || length > parts.Size {
		return node.Refuse(http.StatusBadRequest, "a part has at most %d bytes, and begins at a multiple of that", parts.Size)
	}
	// A sender that has gone without a word must not keep its buffer.
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(node.PartTimeout))
	return h.buffers.With(r.Context(), length, func(data []byte) error {
		if _, err := io.ReadFull(r.Body, data); err != nil {
			return err
		} else if node.Checksum(data) != r.Header.Get(node.ChecksumHeader) {
			return node.ErrDamaged
		}
		var u *storage.Upload
		if err := h.withLive(id, func(j *knownJob) (err error) {
			if j.uploads[name] == nil {
				j.uploads[name], err = h.Cache.NewUpload(h.JobFolder(id, "uploads", name))
			}
			u = j.uploads[name]
			return err
		}); err != nil {
			return err
		}
		return u.Store(offset, data, serve.Number(r, "least"))
	})
}

func (h *Head) commitPack(id, name string, commit node.Commit) error {
	var u *storage.Upload
	if err := h.withLive(id, func(j *knownJob) error {
		u = j.uploads[commit.Upload]
		return nil
	}); err != nil || u == nil {
		return cmp.Or(err, h.errForgotten(id))
	}
	return u.Commit(commit.Size, h.errForgotten(id), func(file string) error {
		return h.withLive(id, func(*knownJob) error {
			delete(h.senders, name)
			h.sent.Fire()
			return h.Cache.Add(name, id, file)
		})
	})
}
