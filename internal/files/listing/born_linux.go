package listing

import (
	"time"

	"golang.org/x/sys/unix"
)

func bornAt(path string) time.Time {
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BTIME, &stat) != nil || stat.Mask&unix.STATX_BTIME == 0 ||
		stat.Btime.Sec == 0 {
		return time.Time{}
	}
	return time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec))
}

// overlaidAt returns when a container's root got its writable layer, or zero if root is no such overlay.
func overlaidAt(root string) time.Time {
	var system unix.Statfs_t
	if root != "/" || unix.Statfs(root, &system) != nil || system.Type != unix.OVERLAYFS_SUPER_MAGIC {
		return time.Time{}
	}
	return bornAt(root)
}
