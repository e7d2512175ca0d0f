// Package leftovers knows which run each process and each new file of a node may belong to, and removes those of runs that have ended.
//
// A process carries its job's mark. A file has nothing of the kind, so it belongs to every run that has had
// processes on the node while it was made or changed.
package leftovers

import (
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/rayshare/rayshare/internal/files/listing"
	"github.com/rayshare/rayshare/internal/node/proc"
)

// clockLag is how far the times of files and processes can be behind the clock.
const clockLag = 20 * time.Millisecond

// Tracker keeps the account of one node. Its zero value looks at no file, and only at the processes that it has marked.
type Tracker struct {
	// Root is the top of the files that it looks at.
	Root string
	// Alone is set if every orphan below this process comes from Ray or a job.
	Alone bool

	list    sync.Once
	listing *listing.Listing
	// rays has Ray's own folders.
	rays   []string
	python string

	// mu is held while files are judged and removed, so that no run begins meanwhile.
	mu sync.Mutex
	// first is when the first run began. All before that is the node's own.
	first time.Time
	runs  map[string]*run
	// jobs are by their marks.
	jobs map[int64]*job
}

type run struct {
	id string
	// spans are when it has had processes here.
	spans []span
	// setUps are the leases for which Ray is installing something, in processes that have no mark.
	setUps []string
	ended  bool
}

// span has no end while it lasts.
type span struct{ from, to time.Time }

type job struct {
	id  string
	run *run
	// workers are the processes that Ray has started for it.
	workers []proc.Process
	over    bool
}

// List takes the listing that files are compared with, unless that has been done. It leaves out Ray's own folders.
// python is the environment that Ray runs in. It is no cache, though Poetry, for one, puts it under ~/.cache.
func (t *Tracker) List(python string, rays ...string) {
	t.list.Do(func() {
		if t.Root != "" {
			t.rays = withTargets(rays)
			t.python, _ = filepath.EvalSymlinks(python)
			t.listing = listing.Take(t.Root, t.rays...)
		}
	})
}

// BeginSetUp notes that Ray is about to download or install code for a run, until EndSetUp.
func (t *Tracker) BeginSetUp(runID, lease string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.arrive(runID)
	r.setUps = append(r.setUps, lease)
}

// EndSetUp may be repeated.
func (t *Tracker) EndSetUp(lease string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range t.runs {
		r.setUps = slices.DeleteFunc(r.setUps, func(other string) bool { return other == lease })
	}
}

func (t *Tracker) arrive(runID string) *run {
	now := time.Now().Add(-clockLag)
	if t.runs == nil {
		t.first, t.runs, t.jobs = now, map[string]*run{}, map[int64]*job{}
	}
	if t.runs[runID] == nil {
		t.runs[runID] = &run{id: runID}
	}
	r := t.runs[runID]
	if !r.present() {
		r.spans = append(r.spans, span{from: now})
	}
	return r
}

// Begin notes that a job is about to act here, in a worker of Ray's with this ID.
func (t *Tracker) Begin(runID, jobID string, worker int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.arrive(runID)
	if p := proc.Find(worker); p.ID != 0 {
		mark := t.markOf(jobID, r)
		t.jobs[mark].workers = append(slices.DeleteFunc(t.jobs[mark].workers, proc.Process.Ended), p)
		// Without the mark, what it leaves counts as nobody's.
		_ = p.SetMark(mark)
	}
}

func (t *Tracker) markOf(id string, r *run) int64 {
	for mark, j := range t.jobs {
		if j.id == id {
			return mark
		}
	}
	const huge = 1 << 61
	mark := huge + rand.Int64N(huge) //nolint:gosec // it only has to differ from others
	t.jobs[mark] = &job{id: id, run: r}
	return mark
}

// End notes that Ray will start no more processes for a job.
func (t *Tracker) End(jobID string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, j := range t.jobs {
		j.over = j.over || j.id == jobID
	}
}

// Tick notes which runs have no processes left. It returns the memory that each job has now.
func (t *Tracker) Tick() map[string]int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	present, memory := map[*run]bool{}, map[string]int64{}
	if !slices.ContainsFunc(t.live(), (*run).present) {
		return memory
	}
	for _, p := range t.processes() {
		if p.job != nil {
			present[p.job.run] = true
			memory[p.job.id] += p.Memory()
		}
	}
	for mark, j := range t.jobs {
		if _, has := memory[j.id]; j.over && !has {
			delete(t.jobs, mark)
		}
	}
	for _, r := range t.runs {
		if !present[r] && len(r.setUps) == 0 {
			r.leave()
		}
	}
	return memory
}

func (t *Tracker) live() (live []*run) {
	for _, r := range t.runs {
		if !r.ended {
			live = append(live, r)
		}
	}
	return live
}

func (r *run) present() bool { return len(r.spans) > 0 && r.spans[len(r.spans)-1].to.IsZero() }

func (r *run) leave() {
	if r.present() {
		r.spans[len(r.spans)-1].to = time.Now()
	}
}

// during reports whether the run has had processes at some time between two.
func (r *run) during(from, to time.Time) bool {
	return slices.ContainsFunc(r.spans, func(s span) bool { return !s.from.After(to) && (s.to.IsZero() || !s.to.Before(from)) })
}

// blame is what can be told about something whose maker is unknown.
type blame struct {
	// ended is set if a run that has ended may have made it.
	ended bool
	// makers are the live runs that may have made it, and users those that may have found it.
	makers, users []string
}

func (t *Tracker) blame(from, to time.Time) (b blame) {
	for _, r := range t.runs {
		made := r.during(from, to)
		if r.ended {
			b.ended = b.ended || made
			continue
		}
		if made {
			b.makers = append(b.makers, r.id)
		}
		if r.during(from, time.Now()) {
			b.users = append(b.users, r.id)
		}
	}
	return b
}
