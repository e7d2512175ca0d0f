// Package storage is a node agent's disk: the room on it, the cache of inputs, and uploads that are arriving.
package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/files/parts"
	"github.com/rayshare/rayshare/internal/node"
)

// Disk says how much room the node agent's folder has.
type Disk struct {
	Folder, Pod string
	// Limit is the bytes that the folder may hold, or 0. Evicts is set if it is on the disk that the kubelet watches.
	Limit  int64
	Evicts bool

	mu sync.Mutex
	// used counts against limit. Measuring it is slow, so in between it is guessed from the file system's free space.
	used, freeThen int64
	measureAt      time.Time
}

// space returns the bytes that are free, and those that there are. Other pods write to the same file system,
// so a guess that leaves no more than wanted is not believed.
func (d *Disk) space(wanted int64) (free, total int64) {
	free, total = files.Space(d.Folder)
	if d.Limit == 0 || d.Limit >= total {
		return free, total
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	left := d.Limit - d.used - max(d.freeThen-free, 0)
	if began := time.Now(); began.After(d.measureAt) || left <= wanted {
		d.used, d.freeThen = 0, free
		_ = filepath.Walk(d.Folder, func(_ string, info fs.FileInfo, err error) error {
			if err == nil {
				// The parts of an upload come in any order.
				d.used += files.Occupied(info)
			}
			return nil
		})
		left, d.measureAt = d.Limit-d.used, time.Now().Add(200*time.Since(began))
	}
	return max(min(free, left), 0), d.Limit
}

// Room returns the bytes that the agent may still take. It is exact if they are fewer than wanted.
func (d *Disk) Room(wanted int64) int64 {
	free, total := d.space(wanted + files.Reserve(d.Limit))
	room := free - files.Reserve(total)
	// By default the kubelet evicts pods once a tenth of its disk is left. If less is left now, this one does not.
	if free, total := files.Space(d.Folder); d.Evicts && free > total/10 {
		room = min(room, free-total/10-parts.Size*16)
	}
	return room
}

// CrowdedBy reports whether idle bytes are more than is free besides the last tenth of the disk, at which the kubelet evicts pods.
func (d *Disk) CrowdedBy(idle int64) bool {
	free, total := d.space(idle + d.Limit/10)
	return idle > free-total/10
}

// Describe names the disk and the cure.
func (d *Disk) Describe() string {
	free, total := d.space(0)
	cure := fmt.Sprintf("give the pod a larger one as the volume %s under cluster.volumes", node.JobsVolume)
	if total == d.Limit {
		cure = fmt.Sprintf("raise its limit of ephemeral-storage, or the sizeLimit of the volume %s under cluster.volumes", node.JobsVolume)
	}
	return fmt.Sprintf("the disk of pod %s at %s has %s of %s free, and %s to spare; %s, or use files.byReference",
		d.Pod, d.Folder, node.Bytes(free), node.Bytes(total), node.Bytes(d.Room(0)), cure)
}

func (d *Disk) refuse(size int64) error {
	return node.Refuse(http.StatusInsufficientStorage, "there is no room for %s more: %s", node.Bytes(size), d.Describe())
}

// Explain names the disk in an error that comes from its being full.
func (d *Disk) Explain(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return node.Refuse(http.StatusInsufficientStorage, "there is no room: %s", d.Describe())
	}
	return err
}
