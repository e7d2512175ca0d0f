// Package listing remembers a tree of files in little memory, and finds what has changed in it since.
// It follows no link, and leaves out mounts and Python's bytecode caches.
package listing

import (
	"hash/maphash"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	bytecodeCache = "__pycache__"
	// walkers bounds the CPUs that a look takes from jobs.
	walkers = 4
)

// Listing is a tree as it was.
type Listing struct {
	root string
	top  *folder
	// Bytes is the size of its files.
	Bytes int64
}

// folder has its entries in one order throughout.
type folder struct {
	// names each end in a slash.
	names  string
	stamps []uint64
	// folders has nil for all else.
	folders []*folder
}

var seed = maphash.MakeSeed()

// stamp leaves out the time of the last change: a new hard link moves that, and so does an overlay's copying of a file.
func stamp(stat *unix.Stat_t) uint64 {
	fields := [3]int64{int64(stat.Mode)}
	if !isFolder(stat) {
		fields[1], fields[2] = stat.Size, stat.Mtim.Nano()
	}
	return maphash.Comparable(seed, fields)
}

func isFolder(stat *unix.Stat_t) bool { return stat.Mode&unix.S_IFMT == unix.S_IFDIR }

// walk is one pass over a tree.
type walk struct {
	errgroup.Group
	// skipped has, for a folder, the names in it that are left out.
	skipped map[string][]string
}

func newWalk(skip []string) *walk {
	w := &walk{skipped: map[string][]string{}}
	w.SetLimit(walkers - 1)
	for _, path := range append(Mounts(), skip...) {
		w.skipped[filepath.Dir(path)] = append(w.skipped[filepath.Dir(path)], filepath.Base(path))
	}
	return w
}

// fork does work beside the caller if a walker is free.
func (w *walk) fork(work func()) {
	if !w.TryGo(func() error { work(); return nil }) {
		work()
	}
}

// names returns those in an open folder that are not left out. What cannot be read, a job cannot read either.
func (w *walk) names(open *os.File) []string {
	names, _ := open.Readdirnames(-1)
	skipped := w.skipped[open.Name()]
	return slices.DeleteFunc(names, func(name string) bool { return name == bytecodeCache || slices.Contains(skipped, name) })
}

// within calls work with a folder open, unless it cannot be opened.
func within(path string, work func(open *os.File, descriptor int)) {
	descriptor, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err == nil {
		open := os.NewFile(uintptr(descriptor), path)
		defer open.Close() //nolint:errcheck // it was only read
		work(open, descriptor)
	}
}

// Take lists all below root but the paths in skip.
func Take(root string, skip ...string) *Listing {
	w, l := newWalk(skip), &Listing{root: root, top: &folder{}}
	var bytes atomic.Int64
	w.list(root, l.top, &bytes)
	_ = w.Wait()
	l.Bytes = bytes.Load()
	return l
}

func (w *walk) list(path string, f *folder, bytes *atomic.Int64) {
	var kept []string
	within(path, func(open *os.File, descriptor int) {
		names := w.names(open)
		f.stamps, f.folders = make([]uint64, 0, len(names)), make([]*folder, 0, len(names))
		for _, name := range names {
			var stat unix.Stat_t
			if unix.Fstatat(descriptor, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil {
				continue
			}
			var below *folder
			if bytes.Add(stat.Size); isFolder(&stat) {
				below = &folder{}
			}
			kept, f.stamps, f.folders = append(kept, name), append(f.stamps, stamp(&stat)), append(f.folders, below)
		}
	})
	f.names = strings.Join(append(kept, ""), "/")
	for i, below := range f.folders {
		if below != nil {
			w.fork(func() { w.list(filepath.Join(path, kept[i]), below, bytes) })
		}
	}
}
