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
	// used counts against limit. Measuring it is slow, so in between it is guessed from the file system's free space.
	used, freeThen int64
	measureAt      time.Time
}

// space returns the bytes that are free, and those that there are. Other pods write to the same file system,
// so a guess that leaves no more than wanted is not believed.
func (d *disk) space(wanted int64) (free, total int64) {
	free, total = files.Space(d.folder)
	if d.limit == 0 || d.limit >= total {
		return free, total
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	left := d.limit - d.used - max(d.freeThen-free, 0)
	if began := time.Now(); began.After(d.measureAt) || left <= wanted {
		d.used, d.freeThen = 0, free
		_ = filepath.Walk(d.folder, func(_ string, info fs.FileInfo, err error) error {
			if err == nil {
				// The parts of an upload come in any order.
				d.used += files.Occupied(info)
			}
			return nil
		})
		left, d.measureAt = d.limit-d.used, time.Now().Add(200*time.Since(began))
	}
	return max(min(free, left), 0), d.limit
}

// room returns the bytes that the agent may still take. It is exact if they are fewer than wanted.
func (d *disk) room(wanted int64) int64 {
	free, total := d.space(wanted + files.Reserve(d.limit))
	room := free - files.Reserve(total)
	// By default the kubelet evicts pods once a tenth of its disk is left. If less is left now, this one does not.
	if free, total := files.Space(d.folder); d.evicts && free > total/10 {
		room = min(room, free-total/10-parts.Size*16)
	}
	return room
}

// crowdedBy reports whether idle bytes are more than is free besides the last tenth of the disk, at which the kubelet evicts pods.
func (d *disk) crowdedBy(idle int64) bool {
	free, total := d.space(idle + d.limit/10)
	return idle > free-total/10
}

// describe names the disk and the cure.
func (d *disk) describe() string {
	free, total := d.space(0)
	cure := fmt.Sprintf("give the pod a larger one as the volume %s under cluster.volumes", node.JobsVolume)
	if total == d.limit {
		cure = fmt.Sprintf("raise its limit of ephemeral-storage, or the sizeLimit of the volume %s under cluster.volumes", node.JobsVolume)
	}
	return fmt.Sprintf("the disk of pod %s at %s has %s of %s free, and %s to spare; %s, or use files.byReference",
		d.pod, d.folder, node.Bytes(free), node.Bytes(total), node.Bytes(d.room(0)), cure)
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
