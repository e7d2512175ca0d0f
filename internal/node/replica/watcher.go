package replica

import (
	"errors"
	"maps"
	"os"
	"path"
	"sync"
)

// Watcher learns of the changes in all of a node's folders. It has one inotify instance, since all pods of a user on a machine share 128.
type Watcher struct {
	// events is -1 if the system gives none. All folders are then scanned at every look.
	events int
	// flag is a pipe, which has a byte while up is set.
	flag [2]*os.File

	// mu guards all below, and each folder's watch.
	mu      sync.Mutex
	up      bool
	buffer  []byte
	places  map[int]place
	folders map[*watch]bool
}

// watch is what is known of one folder since its last look.
type watch struct {
	// dirty has the names to look at, with true for a file that has been written to, whatever its stamp says.
	dirty map[string]bool
	// overflowed is set if events were lost.
	overflowed bool
	// marks counts the reasons to look, and settled is that count when the other nodes last had all.
	marks, settled int64
}

type place struct {
	*watch
	name string
}

// event is about a name in a watched folder. Without a name it is about the watch itself.
type event struct {
	place                    int
	name                     string
	written, ended, overflow bool
}

// NewWatcher returns one that lasts until Close.
func NewWatcher() (w *Watcher, err error) {
	w = &Watcher{events: openEvents(), buffer: make([]byte, 64<<10), places: map[int]place{}, folders: map[*watch]bool{}}
	w.flag[0], w.flag[1], err = os.Pipe()
	return w, err
}

// Close is called once no folder is in use.
func (w *Watcher) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	closeEvents(w.events)
	w.events = -1
	return errors.Join(w.flag[0].Close(), w.flag[1].Close())
}

// Descriptors let a process see in one call that all nodes have what it has written: none is readable then, if it polls them in this order.
// The kernel queues an event before a write returns, and the flag is up from before that is read until the change is everywhere.
func (w *Watcher) Descriptors() []int {
	if w.events < 0 {
		return []int{int(w.flag[0].Fd())}
	}
	return []int{w.events, int(w.flag[0].Fd())}
}

func (w *Watcher) setFlag(up bool) {
	// A pipe that is open at both ends takes and gives one byte.
	if up && !w.up {
		_, _ = w.flag[1].Write([]byte{0})
	} else if w.up && !up {
		_, _ = w.flag[0].Read(w.buffer[:1])
	}
	w.up = up
}

// with calls do under the lock, once all events are read.
func (w *Watcher) with(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.setFlag(true)
	readEvents(w.events, w.buffer, w.note)
	do()
	for folder := range w.folders {
		if folder.marks != folder.settled {
			return
		}
	}
	w.setFlag(false)
}

// Drain reads the events of folders that nobody looks at any more.
func (w *Watcher) Drain() { w.with(func() {}) }

func (w *Watcher) note(e event) {
	at, known := w.places[e.place]
	switch {
	case e.overflow:
		for folder := range w.folders {
			folder.overflowed = true
			folder.marks++
		}
	case e.ended:
		delete(w.places, e.place)
	case known:
		at.mark(path.Join(at.name, e.name), e.written)
	}
}

func (w *watch) mark(name string, written bool) {
	w.dirty[name] = w.dirty[name] || written
	w.marks++
}

// add reports whether a folder's events will come. One that has been renamed keeps its watch, and gets its new name here.
func (w *Watcher) add(at place, location string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	id, err := addWatch(w.events, location)
	if err == nil {
		w.places[id] = at
	}
	return err == nil
}

func (w *Watcher) forget(folder *watch) {
	w.with(func() {
		delete(w.folders, folder)
		maps.DeleteFunc(w.places, func(id int, at place) bool {
			if at.watch == folder {
				removeWatch(w.events, id)
			}
			return at.watch == folder
		})
	})
	// Each removal is an event.
	w.Drain()
}
