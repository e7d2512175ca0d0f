package agent

import (
	"golang.org/x/sys/unix"
)

// hideMemory keeps jobs, which run as the same user, from reading each other's variables out of this process.
func hideMemory() error { return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) }
