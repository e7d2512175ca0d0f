package leftovers

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/files/listing"
	"github.com/rayshare/rayshare/internal/node"
)

const (
	orKeep     = "sharing.leftovers: keep would allow that"
	orKeepPath = "write under $TMPDIR or $RAYSHARE_JOB_DIR, or list the path in sharing.keepPaths"
)

// survey is the work on one order.
type survey struct {
	*Tracker
	node.Order
	node.Findings
	// cleans is set if a run has ended. Otherwise nothing is removed.
	cleans bool
}

// Survey removes what ended runs have left, and says what remains. actors are the IDs of processes that Ray is killing.
func (t *Tracker) Survey(order node.Order, actors []int) node.Findings {
	s := &survey{Tracker: t, Order: order}
	t.mu.Lock()
	for _, id := range order.Ended {
		if r := t.runs[id]; r != nil {
			r.ended, s.cleans = true, true
		}
	}
	first := t.first
	if first.IsZero() || !s.cleans && !order.Look {
		t.mu.Unlock()
		return s.Findings
	}
	if s.cleans {
		s.killStrays(actors)
		s.awaitFleeting()
	}
	for _, r := range t.runs {
		if r.ended {
			r.leave()
		}
	}
	written := s.noteProcesses()
	t.mu.Unlock()

	var changes []listing.Change
	if t.List(""); t.listing != nil {
		changes = t.listing.Changes(listing.Scope{
			Since: first, Despite: t.python, Skip: slices.Concat(t.rays, written,
				withTargets(order.Keep)), Apart: slices.Collect(maps.Keys(order.Folders)),
		})
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	mounts := listing.Mounts()
	for _, change := range changes {
		s.settle(change, mounts)
	}
	if s.Unclean == "" {
		maps.DeleteFunc(t.jobs, func(_ int64, j *job) bool { return j.run.ended })
		maps.DeleteFunc(t.runs, func(_ string, r *run) bool { return r.ended })
	}
	return s.Findings
}

// withTargets fills in the home folder, and adds where links lead.
func withTargets(paths []string) (all []string) {
	home, _ := os.UserHomeDir()
	for _, path := range paths {
		if rest, found := strings.CutPrefix(path, "~"); found {
			path = home + "/" + rest
		}
		path = filepath.Clean(path)
		all = append(all, path)
		if folder, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil {
			all = append(all, filepath.Join(folder, filepath.Base(path)))
		}
		if target, err := filepath.EvalSymlinks(path); err == nil {
			all = append(all, target)
		}
	}
	return all
}

func (s *survey) doubt(format string, args ...any) {
	if s.cleans {
		s.Unclean = cmp.Or(s.Unclean, fmt.Sprintf(format, args...))
	}
}

// judge notes something that has to stay for now.
func (s *survey) judge(what string, b blame, cure string) {
	for _, id := range b.makers {
		s.Note(id, what)
	}
	if b.ended {
		s.doubt("%s may be an ended run's, or in use by one that goes on; %s", what, cure)
	}
}

func (s *survey) settle(change listing.Change, mounts []string) {
	path, b := fmt.Sprintf("%.300q", change.Path), s.blameFile(change)
	switch {
	case change.Kind == listing.Changed, change.Kind == listing.Deleted:
		s.judge(path, blame{makers: b.makers}, "")
		verb := map[listing.Kind]string{listing.Changed: "changed", listing.Deleted: "deleted"}[change.Kind]
		s.doubt("a job has %s %s, which the image has; install packages with runtimeEnv, or list the path in sharing.keepPaths", verb, path)
	case change.Kind == listing.Parent:
		if s.cleans && len(b.users) == 0 {
			// It stays if it holds anything.
			_ = os.Remove(change.Path)
		}
	case !s.cleans || len(b.users) > 0:
		s.judge(path, b, orKeepPath)
	default:
		if err := listing.Remove(change.Path, mounts); err != nil {
			s.doubt("%s cannot be removed (%.200v); %s", path, err, orKeepPath)
		}
	}
}

// blameFile goes by the traces of runs, and else by the time.
func (s *survey) blameFile(change listing.Change) (b blame) {
	traced := false
	for folder, runs := range s.Folders {
		if _, within := files.Within(change.Path, folder); !within || change.Kind > listing.Parent {
			continue
		}
		for _, id := range runs {
			if traced = true; slices.Contains(s.Ended, id) {
				b.ended = true
			} else {
				b.makers, b.users = append(b.makers, id), append(b.users, id)
			}
		}
	}
	if traced {
		return b
	}
	from := change.Born
	if change.Kind > listing.Parent {
		from = change.At
	}
	return s.blame(from, change.At)
}
