package agent

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/rayshare/rayshare/internal/lib/files"
)

// discard frees the room that a large file takes in a pack, if the file system can.
func discard(entry files.Entry) {
	if entry.Size < 1<<20 {
		return
	}
	if file, err := os.OpenFile(entry.Source, os.O_WRONLY, 0); err == nil {
		_ = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, entry.Offset, entry.Size)
		_ = file.Close()
	}
}

// hideMemory keeps jobs, which run as the same user, from reading each other's variables out of this process.
func hideMemory() error { return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) }
