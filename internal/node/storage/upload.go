package storage

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/rayshare/rayshare/internal/node"
)

// Upload is a pack that arrives in parts, in any order, and some of them twice.
type Upload struct {
	path  string
	cache *Cache

	mu sync.Mutex
	// whole has the offsets of the parts that have arrived, and size their bytes.
	whole   map[int64]bool
	size    int64
	touched time.Time
	// closed is set once it has been committed or given up, and result is what came of that.
	closed bool
	result error
}

// Store takes a part. It gives the upload up as soon as that is known not to fit.
func (u *Upload) Store(offset int64, data []byte, least int64) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.touched = time.Now(); u.closed || u.whole[offset] {
		return u.result
	}
	err := u.cache.MakeRoom(max(least-u.size, int64(len(data))))
	if err == nil {
		err = u.cache.disk.Explain(writeAt(u.path, offset, data))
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

func (u *Upload) giveUp(why error) {
	// If it stays, it goes with the job's folder.
	_ = os.Remove(u.path)
	u.closed, u.whole, u.result = true, nil, node.Refuse(http.StatusConflict, "%v", why)
}

// GiveUpIfStale frees the room of an upload whose sender has gone.
func (u *Upload) GiveUpIfStale() (stale bool) {
	if !u.mu.TryLock() {
		return false
	}
	defer u.mu.Unlock()
	if stale = !u.touched.IsZero() && time.Since(u.touched) > 5*node.PartTimeout; stale && !u.closed {
		u.giveUp(errors.New("its sender was silent for too long"))
	}
	return stale
}

// NewUpload returns one that arrives at a path.
func (c *Cache) NewUpload(path string) (*Upload, error) {
	return &Upload{path: path, cache: c, whole: map[int64]bool{}}, os.MkdirAll(filepath.Dir(path), 0o700)
}

// Commit has use take the upload's file, once however often it is asked. It fails with incomplete unless that has the size.
func (u *Upload) Commit(size int64, incomplete error, use func(file string) error) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.touched = time.Now(); u.closed {
		return u.result
	}
	info, err := os.Stat(u.path)
	if err == nil && (u.size != size || info.Size() != size) {
		err = incomplete
	}
	if err == nil {
		err = use(u.path)
	}
	if u.closed, u.whole = true, nil; err != nil {
		u.giveUp(u.cache.disk.Explain(err))
	}
	return u.result
}
