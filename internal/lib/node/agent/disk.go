package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/rayshare/rayshare/internal/lib/files"
	"github.com/rayshare/rayshare/internal/lib/node"
	"github.com/rayshare/rayshare/internal/lib/parts"
)

// disk says how much room the agent's folder has.
type disk struct {
	folder, pod string
	limit       int64
	evicts      bool

	mu sync.Mutex
	// used counts against limit. Measuring it is slow, so in between it follows the file system's free space.
	used, freeThen int64
	measureAt      time.Time
}

// space returns the bytes that are free, and those that there are.
func (d *disk) space() (free, total int64) {
	free, total = files.Space(d.folder)
	if d.limit == 0 || d.limit >= total {
		return free, total
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if began := time.Now(); began.After(d.measureAt) {
		d.used, d.freeThen = 0, free
		_ = filepath.Walk(d.folder, func(_ string, info fs.FileInfo, err error) error {
			if err == nil {
				d.used += info.Size()
			}
			return nil
		})
		d.measureAt = time.Now().Add(200 * time.Since(began))
	}
	return max(min(free, d.limit-d.used-(d.freeThen-free)), 0), d.limit
}

// room returns the bytes that the agent may still take.
func (d *disk) room() int64 {
	free, total := d.space()
	room := free - files.Reserve(total)
	// By default the kubelet evicts pods once a tenth of its disk is left. If less is left now, this one does not.
	if free, total := files.Space(d.folder); d.evicts && free > total/10 {
		room = min(room, free-total/10-parts.Size*16)
	}
	return room
}

// describe names the disk and the cure.
func (d *disk) describe() string {
	free, total := d.space()
	cure := fmt.Sprintf("give the pod a larger one as the volume %s under cluster.volumes", node.JobsVolume)
	if total == d.limit {
		cure = fmt.Sprintf("raise its limit of ephemeral-storage, or the sizeLimit of the volume %s under cluster.volumes", node.JobsVolume)
	}
	return fmt.Sprintf("the disk of pod %s at %s has %s of %s free, and %s to spare; %s, or use files.byReference",
		d.pod, d.folder, node.Bytes(free), node.Bytes(total), node.Bytes(d.room()), cure)
}

func (d *disk) refuse(size int64) error {
	return node.Refuse(http.StatusInsufficientStorage, "there is no room for %s more: %s", node.Bytes(size), d.describe())
}

// explain names the disk in an error that comes from its being full.
func (d *disk) explain(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return node.Refuse(http.StatusInsufficientStorage, "there is no room: %s", d.describe())
	}
	return err
}
