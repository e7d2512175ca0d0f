package replica

import (
	"bytes"
	"encoding/binary"

	"golang.org/x/sys/unix"
)

func openEvents() int {
	events, _ := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	return events
}

func closeEvents(events int) { _ = unix.Close(events) }

func addWatch(events int, folder string) (int, error) {
	return unix.InotifyAddWatch(events, folder,
		unix.IN_CREATE|unix.IN_DELETE|unix.IN_MOVE|unix.IN_MODIFY|unix.IN_CLOSE_WRITE|unix.IN_ATTRIB|unix.IN_ONLYDIR)
}

// removeWatch fails only if the folder has gone.
func removeWatch(events, id int) { _, _ = unix.InotifyRmWatch(events, uint32(id)) } //nolint:gosec // the kernel has given it

// readEvents returns once it has read all that were there when it began.
func readEvents(events int, buffer []byte, note func(event)) {
	for left, _ := unix.IoctlGetInt(events, unix.TIOCINQ); left > 0; {
		n, err := unix.Read(events, buffer)
		if left -= max(n, 0); err != nil && err != unix.EINTR {
			return
		}
		for rest := buffer[:max(n, 0)]; len(rest) > 0; {
			word := func(i int) uint32 { return binary.NativeEndian.Uint32(rest[4*i:]) }
			mask, end := word(1), unix.SizeofInotifyEvent+word(3)
			note(event{
				place: int(word(0)), name: string(bytes.TrimRight(rest[unix.SizeofInotifyEvent:end], "\x00")),
				written: mask&unix.IN_MODIFY != 0, ended: mask&unix.IN_IGNORED != 0, overflow: mask&unix.IN_Q_OVERFLOW != 0,
			})
			rest = rest[end:]
		}
	}
}

// surelyClosed reports whether the kernel grants a lease on a file, which it does not while anybody has that open for writing.
func surelyClosed(location string) bool {
	file, err := unix.Open(location, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer unix.Close(file) //nolint:errcheck // it was only opened
	_, err = unix.FcntlInt(uintptr(file), unix.F_SETLEASE, unix.F_RDLCK)
	return err == nil
}
