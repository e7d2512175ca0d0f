// Package replica keeps a job's output paths the same in several folders. One of them, the Hub, is the truth. Each other, a Copy,
// pushes its changes there and pulls the rest. A change counts as made once every copy in use has it, so nobody has to ask before reading.
package replica

import (
	"cmp"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/node/proc"
)

// clockStep is longer than a file system's step in time. A file that is younger could change again and keep its stamp.
const clockStep = 20 * time.Millisecond

// Place is where a folder is.
type Place struct {
	Top     string
	Outputs []string
	// Scratch is a folder on the same file system, for what is arriving. Room fails unless that many more bytes fit.
	Scratch string
	Room    func(int64) error
	Watcher *Watcher
}

// Folder knows how its outputs differ from what the others have. Names are relative to its top.
type Folder struct {
	Place
	watch watch

	// mu is held from a look until its changes are noted, and while others' changes are applied.
	mu sync.Mutex
	// known has each name as the others have it, by its folder. A zero stamp means that they may have anything.
	known map[string]map[string]files.Stamp
	// unfinished has the files that were last shared while they were open.
	unfinished map[string]bool
	// blind has the names below which no event tells of a change.
	blind map[string]bool
}

// Open takes what a folder holds for what the others have, but for the names that offer picks.
func Open(place Place, offer func(name string) bool) (*Folder, error) {
	f := &Folder{
		Place: place, watch: watch{dirty: map[string]bool{}},
		known: map[string]map[string]files.Stamp{}, unfinished: map[string]bool{}, blind: map[string]bool{},
	}
	f.Watcher.with(func() { f.Watcher.folders[&f.watch] = true })
	l, err := f.look(true)
	var offered []files.Entry
	for _, entry := range l.changes {
		// The others may have an offered folder for the inputs in it, so its deletion has to be shared.
		if f.note(entry); offer(entry.Name) {
			offered = append(offered, entry)
		}
	}
	f.putOff(offered)
	return f, err
}

// Close stops watching it.
func (f *Folder) Close() { f.Watcher.forget(&f.watch) }

func (f *Folder) locate(name string) string { return filepath.Join(f.Top, name) }

// relate reports whether a name lies below an output, and whether it is one or leads to one.
func (f *Folder) relate(name string) (below, leads bool) {
	for _, output := range f.Outputs {
		rest, within := files.Within(output, name)
		_, above := files.Within(name, output)
		below, leads = below || within && rest != ".", leads || above
	}
	return below, leads
}

// describe returns a name as it is now. It follows a link that stands in an output's place.
func (f *Folder) describe(name string) (entry files.Entry, err error) {
	stat := os.Lstat
	below, _ := f.relate(name)
	if !below {
		stat = os.Stat
	}
	info, err := stat(f.locate(name))
	if err == nil {
		entry, err = files.Describe(name, f.locate(name), info)
	}
	leadsNowhere := !below && !slices.Contains(f.Outputs, name) && !entry.Mode.IsDir()
	if files.IsAbsent(err) || err == nil && (entry.Mode.Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 || leadsNowhere) {
		return files.Entry{Name: name, Mark: files.Deleted}, nil
	}
	return entry, err
}

func (f *Folder) stampOf(name string) (files.Stamp, bool) {
	stamp, found := f.known[path.Dir(name)][path.Base(name)]
	return stamp, found
}

// note says that the others have an entry.
func (f *Folder) note(entry files.Entry) {
	folder, base := path.Dir(entry.Name), path.Base(entry.Name)
	if entry.Mark == files.Deleted {
		delete(f.unfinished, entry.Name)
		if delete(f.known[folder], base); len(f.known[folder]) == 0 {
			delete(f.known, folder)
		}
		return
	}
	if f.known[folder] == nil {
		f.known[folder] = map[string]files.Stamp{}
	}
	f.known[folder][base] = entry.Stamp
}

// putOff has the next look find entries again.
func (f *Folder) putOff(entries []files.Entry) {
	if len(entries) == 0 {
		return
	}
	for _, entry := range entries {
		if _, found := f.stampOf(entry.Name); found {
			f.note(files.Entry{Name: entry.Name})
		}
	}
	f.Watcher.with(func() {
		for _, entry := range entries {
			f.watch.mark(entry.Name, false)
		}
	})
}

// look is one search for changes.
type look struct {
	*Folder
	all   bool
	dirty map[string]bool
	seen  map[string]bool
	marks int64
	// changes are in the order in which they can be applied.
	changes []files.Entry
	// writing has the files that anybody has open for writing. Finding that out is slow.
	writing func() map[string]bool
}

// look goes by events, or with all looks at everything. The caller holds mu, and notes the changes or puts them off.
func (f *Folder) look(all bool) (*look, error) {
	l := &look{Folder: f, all: all, seen: map[string]bool{}, writing: sync.OnceValue(proc.BeingWritten)}
	f.Watcher.with(func() {
		l.dirty, l.marks, f.watch.dirty = f.watch.dirty, f.watch.marks, map[string]bool{}
		if all || f.watch.overflowed {
			l.dirty["."], f.watch.overflowed = false, false
		}
	})
	for name := range f.blind {
		l.dirty[name] = l.dirty[name] || false
	}
	clear(f.blind)
	var err error
	for _, name := range slices.SortedFunc(maps.Keys(l.dirty), parentsFirst) {
		if !l.covered(name) {
			err = cmp.Or(err, l.visit(name))
		}
	}
	inOrder(l.changes)
	if err != nil {
		f.blind["."] = true
	}
	if len(f.blind) > 0 {
		f.Watcher.with(func() { f.watch.marks++ })
		if slices.ContainsFunc(l.changes, func(e files.Entry) bool { return time.Since(time.Unix(0, e.Stamp.Changed)).Abs() < clockStep }) {
			time.Sleep(clockStep)
		}
	}
	return l, err
}

func parentsFirst(a, b string) int {
	return cmp.Compare(strings.TrimPrefix(a+"/", "./"), strings.TrimPrefix(b+"/", "./"))
}

// inOrder puts deletions first, from the bottom up, and then each folder before what it holds.
func inOrder(entries []files.Entry) {
	slices.SortFunc(entries, func(a, b files.Entry) int {
		switch {
		case a.Mark == files.Deleted && b.Mark == files.Deleted:
			return parentsFirst(b.Name, a.Name)
		case a.Mark == files.Deleted:
			return -1
		case b.Mark == files.Deleted:
			return 1
		}
		return parentsFirst(a.Name, b.Name)
	})
}

func (l *look) covered(name string) bool {
	for ; name != "."; name = path.Dir(name) {
		if l.seen[name] {
			return true
		}
	}
	return l.seen["."]
}

func (l *look) visit(name string) error {
	below, leads := l.relate(name)
	if !below && !leads {
		return nil
	}
	l.seen[name] = true
	if !below {
		// What it leads to may come and go elsewhere.
		if _, notLink := os.Readlink(l.locate(name)); notLink == nil {
			l.blind[name] = true
		}
	}
	entry, err := l.describe(name)
	if err != nil {
		return err
	}
	was, known := l.stampOf(name)
	switch {
	case name == ".", entry.Mark == files.Deleted && !known:
	case entry.Mark == files.Deleted, entry.Stamp != was, entry.IsFile() &&
		(l.dirty[name] || l.unfinished[name] && (l.all || !l.isOpen(entry))):
		l.changes = append(l.changes, entry)
	}
	if !entry.Mode.IsDir() {
		l.deleteBelow(name)
		return nil
	}
	// Before it is read, so that nothing comes in between.
	if !l.Watcher.add(place{&l.watch, name}, entry.Source) {
		l.blind[name] = true
	}
	children, err := os.ReadDir(entry.Source)
	if err != nil && !files.IsAbsent(err) {
		return err
	}
	names := slices.Collect(maps.Keys(l.known[name]))
	for _, child := range children {
		if _, known := l.known[name][child.Name()]; !known {
			names = append(names, child.Name())
		}
	}
	for _, child := range names {
		if err := l.visit(path.Join(name, child)); err != nil {
			return err
		}
	}
	return nil
}

func (l *look) deleteBelow(folder string) {
	for child := range l.known[folder] {
		l.changes = append(l.changes, files.Entry{Name: path.Join(folder, child), Mark: files.Deleted})
		l.deleteBelow(path.Join(folder, child))
	}
}

func (l *look) isOpen(entry files.Entry) bool {
	return !surelyClosed(entry.Source) && l.writing()[realPath(entry.Source)]
}

func realPath(location string) string {
	resolved, _ := filepath.EvalSymlinks(location)
	return resolved
}

// Choice is what becomes of a file that has changed.
type Choice int

// The choices.
const (
	Share Choice = iota
	// Hold leaves it for later.
	Hold
	// Disown tells the hub that this node will never have it whole.
	Disown
)

// Chooser is told whether anybody has the file open for writing.
type Chooser func(entry files.Entry, open bool) Choice

// Everything is for a job that has ended: its files are as whole as they will be.
func Everything(files.Entry, bool) Choice { return Share }

// FinishedBy picks what nobody is writing, and what a process is: that may have flushed it for others to read.
func FinishedBy(p proc.Process) Chooser {
	own := sync.OnceValue(p.Writing)
	return func(entry files.Entry, open bool) Choice {
		if open && !slices.Contains(own(), realPath(entry.Source)) {
			return Hold
		}
		return Share
	}
}

// choose returns the changes to share now, and puts the others off.
func (l *look) choose(chooser Chooser) (chosen []files.Entry) {
	var held []files.Entry
	for _, entry := range l.changes {
		choice, open := Share, entry.IsFile() && l.isOpen(entry)
		if entry.IsFile() {
			choice = chooser(entry, open)
		}
		switch choice {
		case Hold:
			held = append(held, entry)
			continue
		case Disown:
			entry = files.Entry{Name: entry.Name, Mark: files.Unsent}
		case Share:
		}
		if chosen = append(chosen, entry); open {
			l.unfinished[entry.Name] = true
		} else {
			delete(l.unfinished, entry.Name)
		}
	}
	l.putOff(held)
	return chosen
}

// Closed returns the changed files that nobody is writing, as they are now.
func (f *Folder) Closed() map[string]files.Stamp {
	f.mu.Lock()
	defer f.mu.Unlock()
	// What cannot be listed is reported when it is shared.
	l, _ := f.look(false)
	f.putOff(l.changes)
	closed := map[string]files.Stamp{}
	for _, entry := range l.changes {
		if entry.IsFile() && !l.isOpen(entry) {
			closed[entry.Name] = entry.Stamp
		}
	}
	return closed
}

// Receipt stands for all that a folder held when it was shared.
type Receipt struct {
	// Sequence is the hub's number up to which every copy must have its changes.
	Sequence int64
	marks    int64
}

// Settle is called once every copy has those. It reports whether nothing has come since.
func (f *Folder) Settle(receipt Receipt) (settled bool) {
	f.Watcher.with(func() {
		f.watch.settled = max(f.watch.settled, receipt.marks)
		settled = f.watch.settled == f.watch.marks
	})
	return settled
}
