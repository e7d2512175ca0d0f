//go:build !linux

package files

import "io/fs"

// These are needed only in pods.

func identity(fs.FileInfo) (inode uint64, changed int64) { return 0, 0 }

// Space knows no file system here.
func Space(string) (free, total int64) { return 0, 0 }

// Occupied knows no holes here.
func Occupied(info fs.FileInfo) int64 { return info.Size() }
