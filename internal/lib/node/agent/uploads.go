package agent

import (
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/rayshare/rayshare/internal/lib/node"
	"github.com/rayshare/rayshare/internal/lib/parts"
)

// upload is a pack that arrives in parts, in any order, and some of them twice.
type upload struct {
	path string

	mu sync.Mutex
	// whole has the offsets of the parts that have arrived, and size their bytes.
	whole   map[int64]bool
	size    int64
	touched time.Time
	// closed is set once it has been committed or given up, and result is what came of that.
	closed bool
	result error
}

func (h *head) receivePart(w http.ResponseWriter, r *http.Request) error {
	id, name, offset, length := r.PathValue("job"), r.PathValue("upload"), number(r, "offset"), number(r, "length")
	if offset < 0 || offset%parts.Size != 0 || length < 0 || length > parts.Size {
		return node.Refuse(http.StatusBadRequest, "a part has at most %d bytes, and begins at a multiple of that", parts.Size)
	}
	// A sender that has gone without a word must not keep its buffer.
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(node.PartTimeout))
	return h.withBuffer(r.Context(), length, func(data []byte) error {
		if _, err := io.ReadFull(r.Body, data); err != nil {
			return err
		} else if node.Checksum(data) != r.Header.Get(node.ChecksumHeader) {
			return node.ErrDamaged
		}
		var u *upload
		if err := h.withLive(id, func(j *headJob) error {
			if u = j.uploads[name]; u == nil {
				u = &upload{path: h.jobFolder(id, "uploads", name), whole: map[int64]bool{}}
				j.uploads[name] = u
			}
			return os.MkdirAll(filepath.Dir(u.path), 0o700)
		}); err != nil {
			return err
		}
		return h.store(u, offset, data, number(r, "least"))
	})
}

// store gives an upload up as soon as it is known not to fit.
func (h *head) store(u *upload, offset int64, data []byte, least int64) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.touched = time.Now(); u.closed || u.whole[offset] {
		return u.result
	}
	err := h.cache.makeRoom(max(least-u.size, int64(len(data))))
	if err == nil {
		err = h.disk.explain(writeAt(u.path, offset, data))
	}
	if err != nil {
		u.giveUp(err)
		return u.result
	}
	u.whole[offset], u.size = true, u.size+int64(len(data))
	return nil
}

func writeAt(path string, offset int64, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(data, offset)
	return errors.Join(err, file.Close())
}

func (u *upload) giveUp(why error) {
	// If it stays, it goes with the job's folder.
	_ = os.Remove(u.path)
	u.closed, u.whole, u.result = true, nil, node.Refuse(http.StatusConflict, "%v", why)
}

// giveUpIfStale frees the room of an upload whose sender has gone.
func (u *upload) giveUpIfStale() (stale bool) {
	if !u.mu.TryLock() {
		return false
	}
	defer u.mu.Unlock()
	if stale = !u.touched.IsZero() && time.Since(u.touched) > 5*node.PartTimeout; stale && !u.closed {
		u.giveUp(errors.New("its sender was silent for too long"))
	}
	return stale
}

// commit has use take an upload's file, once however often it is asked.
func (h *head) commit(id string, commit node.Commit, use func(file string) error) error {
	var u *upload
	if err := h.withLive(id, func(j *headJob) error {
		u = j.uploads[commit.Upload]
		return nil
	}); err != nil {
		return err
	} else if u == nil {
		return h.errForgotten(id)
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.touched = time.Now(); u.closed {
		return u.result
	}
	info, err := os.Stat(u.path)
	if err == nil && (u.size != commit.Size || info.Size() != commit.Size) {
		err = h.errForgotten(id)
	}
	if err == nil {
		err = use(u.path)
	}
	if u.closed, u.whole = true, nil; err != nil {
		u.giveUp(h.disk.explain(err))
	}
	return u.result
}

func (h *head) commitPack(id, name string, commit node.Commit) error {
	return h.commit(id, commit, func(file string) error {
		return h.withLive(id, func(*headJob) error {
			delete(h.senders, name)
			h.sent.fire()
			return h.cache.add(name, id, file)
		})
	})
}
