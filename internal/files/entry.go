// Package files lists, packs, unpacks and merges trees of files. On the way a tree is a pack: a plain tar file,
// whose names are bytes and whose times have nanoseconds.
package files

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"time"
)

// Mark says what an entry of a pack means, if it is not simply a file that somebody has written.
type Mark string

// The marks.
const (
	Written Mark = ""
	// Given is a file that a job found in its folder, and has not changed.
	Given   Mark = "given"
	Deleted Mark = "deleted"
	// Unsent is a file that a node has, and that it could not send whole.
	Unsent Mark = "unsent"
	// hardLink is a second name for the earlier entry that Link names.
	hardLink Mark = "hard link"
)

// The permissions of what brings none of its own.
const (
	FileMode   fs.FileMode = 0o644
	FolderMode             = fs.ModeDir | 0o755
)

// Entry is a file, a folder or a symbolic link.
type Entry struct {
	// Name is a clean relative path, and "." for the tree's top.
	Name    string
	Mode    fs.FileMode
	Size    int64
	ModTime time.Time
	Link    string
	Mark    Mark
	// Source and Offset say where a file's bytes are on this machine.
	Source string
	Offset int64
	// Stamp is set if Source is the file itself, which somebody may change.
	Stamp Stamp
}

// Stamp differs once a file has been changed or replaced. A folder's differs only with its permissions.
type Stamp struct {
	Mode                    fs.FileMode
	Inode                   uint64
	Size, Modified, Changed int64
}

// StampOf returns a file's stamp.
func StampOf(info fs.FileInfo) Stamp {
	if info.IsDir() {
		return Stamp{Mode: info.Mode()}
	}
	inode, changed := identity(info)
	return Stamp{Mode: info.Mode(), Inode: inode, Size: info.Size(), Modified: info.ModTime().UnixNano(), Changed: changed}
}

// Sink takes the entries of a tree, one after another. Only a file has contents.
type Sink func(entry Entry, contents io.Reader) error

// Source gives the entries of a tree to a sink.
type Source func(Sink) error

// ErrChanged means that a file is no longer as it was listed.
var ErrChanged = errors.New("it changed while it was being read")

// IsFile reports whether the entry has contents.
func (e Entry) IsFile() bool { return e.Mode.IsRegular() && (e.Mark == Written || e.Mark == Given) }

// Read has read read a file's bytes from offset on. It fails with ErrChanged if they may not be those that were listed. A
// file that has only grown, as a log does, gives the length that it had.
func (e Entry) Read(offset int64, read func(io.Reader) error) error {
	if !e.IsFile() || e.Size == 0 {
		return read(bytes.NewReader(nil))
	}
	file, err := os.Open(e.Source)
	if errors.Is(err, fs.ErrNotExist) && e.Stamp != (Stamp{}) {
		return fmt.Errorf("%s: %w", e.Source, ErrChanged)
	} else if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // it was only read
	if _, err := file.Seek(e.Offset+offset, io.SeekStart); err != nil {
		return err
	}
	// With this type, a copy to another file stays within the kernel.
	err = read(&io.LimitedReader{R: file, N: e.Size - offset})
	if info, statErr := file.Stat(); statErr == nil && e.Stamp != (Stamp{}) {
		if now := StampOf(info); now != e.Stamp && (now.Inode != e.Stamp.Inode || now.Size <= e.Size) {
			return fmt.Errorf("%s: %w", e.Source, ErrChanged)
		}
	}
	return err
}

// From returns a source of entries that are on this machine.
func From(entries []Entry) Source {
	return func(sink Sink) error {
		for _, entry := range entries {
			if err := entry.Read(0, func(contents io.Reader) error { return sink(entry, contents) }); err != nil {
				return err
			}
		}
		return nil
	}
}

// Within returns name as seen from top, if it is top or lies below that.
func Within(top, name string) (string, bool) {
	if top == "." {
		return name, true
	} else if name == top {
		return ".", true
	}
	return strings.CutPrefix(name, top+"/")
}

// TotalSize returns the bytes in the entries' files.
func TotalSize(entries []Entry) (size int64) {
	for _, entry := range entries {
		size += entry.Size
	}
	return size
}

const blockSize = 256 << 10

// SameContents reports whether two entries are equal in all but their names, times and permissions.
func SameContents(a, b Entry) (same bool, err error) {
	if same = a.Mode.Type() == b.Mode.Type() && a.Size == b.Size && a.Link == b.Link; !same || a.Size == 0 {
		return same, nil
	}
	err = a.Read(0, func(first io.Reader) error {
		return b.Read(0, func(second io.Reader) error {
			one, other := make([]byte, min(a.Size, blockSize)), make([]byte, min(a.Size, blockSize))
			for left := a.Size; left > 0 && same; left -= blockSize {
				n := min(left, blockSize)
				_, firstErr := io.ReadFull(first, one[:n])
				_, secondErr := io.ReadFull(second, other[:n])
				if err := errors.Join(firstErr, secondErr); err != nil {
					return err
				}
				same = bytes.Equal(one[:n], other[:n])
			}
			return nil
		})
	})
	return same, err
}

// Under returns a source whose tree is under a name.
func (s Source) Under(name string) Source {
	return func(sink Sink) error {
		return s(func(entry Entry, contents io.Reader) error {
			if entry.Name = path.Join(name, entry.Name); entry.Mark == hardLink {
				entry.Link = path.Join(name, entry.Link)
			}
			return sink(entry, contents)
		})
	}
}
