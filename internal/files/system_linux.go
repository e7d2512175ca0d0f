package files

import (
	"io/fs"
	"syscall"
)

// identity returns what tells a file from one with the same size and modification time.
func identity(info fs.FileInfo) (inode uint64, changed int64) {
	stat := info.Sys().(*syscall.Stat_t)
	return stat.Ino, stat.Ctim.Nano()
}

// Space returns the bytes that are free on a folder's file system, and those that it has.
func Space(folder string) (free, total int64) {
	var stat syscall.Statfs_t
	if syscall.Statfs(folder, &stat) != nil {
		return 0, 0
	}
	return int64(stat.Bavail) * stat.Bsize, int64(stat.Blocks) * stat.Bsize //nolint:gosec // no disk is that large
}

// Occupied returns a file's size without its holes.
func Occupied(info fs.FileInfo) int64 {
	return min(info.Size(), info.Sys().(*syscall.Stat_t).Blocks*512)
}
