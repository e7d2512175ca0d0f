package listing

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Kind is what has become of a path.
type Kind int

// The kinds of Change.
const (
	// Added stands for all below the path too.
	Added Kind = iota
	// Parent is a new folder that leads to one of the Scope's paths. What it holds has Changes of its own.
	Parent
	Changed
	Deleted
)

// Change is one difference from a listing.
type Change struct {
	Path string
	Kind Kind
	// Born is zero if the file system does not tell. At is the last change at or below the path.
	Born, At time.Time
}

// Scope says what a look for changes is about.
type Scope struct {
	// Since is from when changes count.
	Since time.Time
	// Skip has paths that are left out, and Apart paths that are reported by themselves even if their folder is new.
	Skip, Apart []string
	// Despite is a folder of the listing that counts even if it lies below one that is left out.
	Despite string
}

type comparison struct {
	*walk
	Scope
	// overlaid is when the tree got a writable layer. Any change copies all folders above it there, so nothing has changed below an older one.
	overlaid time.Time
	mu       sync.Mutex
	changes  []Change
}

// Changes returns how the tree differs now. A Parent comes after all that it holds.
func (l *Listing) Changes(scope Scope) []Change {
	c := &comparison{walk: newWalk(scope.Skip), Scope: scope, overlaid: overlaidAt(l.root)}
	c.compare(l.root, l.top)
	hides := func(skipped string) bool { return strings.HasPrefix(scope.Despite, skipped+"/") }
	if f := l.find(scope.Despite); f != nil && slices.ContainsFunc(scope.Skip, hides) && !slices.Contains(scope.Skip, scope.Despite) {
		c.compare(scope.Despite, f)
	}
	_ = c.Wait()
	slices.SortFunc(c.changes, func(a, b Change) int { return cmp.Compare(b.Path, a.Path) })
	return c.changes
}

func (l *Listing) find(path string) *folder {
	f := l.top
	for name := range strings.SplitSeq(strings.TrimPrefix(strings.TrimPrefix(path, l.root), "/"), "/") {
		i := slices.Index(strings.Split(f.names, "/"), name)
		if i < 0 || name == "" || f.folders[i] == nil {
			return nil
		}
		f = f.folders[i]
	}
	return f
}

func (c *comparison) note(change Change) {
	if !change.At.Before(c.Since) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.changes = append(c.changes, change)
	}
}

func changedAt(stat *unix.Stat_t) time.Time { return time.Unix(stat.Ctim.Unix()) }

func (c *comparison) compare(path string, f *folder) {
	var deeper []func()
	within(path, func(open *os.File, descriptor int) {
		var own, stat unix.Stat_t
		if unix.Fstat(descriptor, &own) != nil {
			return
		}
		// No name comes or goes without changing its folder, so most folders need not be read.
		var added map[string]bool
		if !changedAt(&own).Before(c.Since) {
			added = map[string]bool{}
			for _, name := range c.names(open) {
				added[name] = true
			}
		}
		skipped, rest := c.skipped[path], f.names
		for i, was := range f.stamps {
			name, after, _ := strings.Cut(rest, "/")
			if rest = after; slices.Contains(skipped, name) {
				continue
			}
			delete(added, name)
			switch {
			case unix.Fstatat(descriptor, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil:
				c.note(Change{Path: filepath.Join(path, name), Kind: Deleted, At: changedAt(&own)})
			case stamp(&stat) != was && !changedAt(&stat).Before(c.Since):
				c.note(Change{Path: filepath.Join(path, name), Kind: Changed, At: changedAt(&stat)})
			case isFolder(&stat) && !changedAt(&stat).Before(c.overlaid):
				deeper = append(deeper, func() { c.compare(filepath.Join(path, name), cmp.Or(f.folders[i], &folder{})) })
			}
		}
		for name := range added {
			deeper = append(deeper, func() { c.unlisted(filepath.Join(path, name)) })
		}
	})
	for _, work := range deeper {
		c.fork(work)
	}
}

// unlisted judges a path that the listing lacks. It may have come between the listing and Since.
func (c *comparison) unlisted(path string) {
	var stat unix.Stat_t
	if unix.Lstat(path, &stat) != nil {
		return
	}
	change := Change{Path: path, Born: bornAt(path), At: changedAt(&stat)}
	older := cmp.Or(change.Born, change.At).Before(c.Since)
	leadsOn := func(other string) bool { return strings.HasPrefix(other, path+"/") }
	switch {
	case !isFolder(&stat) && older:
		change.Kind = Changed
	case !isFolder(&stat):
	case older, slices.ContainsFunc(c.Skip, leadsOn), slices.ContainsFunc(c.Apart, leadsOn):
		c.eachIn(path, c.unlisted)
		if change.Kind = Parent; older {
			return
		}
	default:
		change.At = c.lastChange(path)
	}
	c.note(change)
}

func (c *comparison) eachIn(path string, visit func(string)) {
	var names []string
	within(path, func(open *os.File, _ int) { names = c.names(open) })
	for _, name := range names {
		visit(filepath.Join(path, name))
	}
}

func (c *comparison) lastChange(path string) (last time.Time) {
	var stat unix.Stat_t
	if unix.Lstat(path, &stat) != nil {
		return last
	}
	if last = changedAt(&stat); isFolder(&stat) {
		c.eachIn(path, func(below string) {
			if at := c.lastChange(below); at.After(last) {
				last = at
			}
		})
	}
	return last
}
