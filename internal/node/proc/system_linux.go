package proc

import "golang.org/x/sys/unix"

// SetMark gives a process a number that all its descendants inherit, whatever they do to their environment,
// session or parent. It is their soft limit of resident memory, which Linux does not enforce; so it should be huge.
func (p Process) SetMark(mark int64) error {
	return unix.Prlimit(p.ID, unix.RLIMIT_RSS, &unix.Rlimit{Cur: uint64(mark), Max: unix.RLIM_INFINITY}, nil) //nolint:gosec // it is positive
}

// AdoptOrphans makes this process the parent of each of its descendants that loses its own.
func AdoptOrphans() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }
