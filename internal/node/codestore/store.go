// Package codestore gives Ray the folders that it downloads and installs jobs' code into. Ray would keep one for each
// text. Here, jobs get the same folder only if a fresh cluster would have given them the same code.
package codestore

import (
	"crypto/rand"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/files/listing"
	"github.com/rayshare/rayshare/internal/node"
)

// Part is one URI, or one list of packages, of a runtime environment.
type Part struct {
	node.Hook
	// Lease stands for that environment.
	Lease string `json:"lease"`
	// Field is its name there, such as pip.
	Field string          `json:"field"`
	Value json.RawMessage `json:"value"`
	// Variables are its env_vars.
	Variables map[string]string `json:"variables"`
	// Private names those that come from the step's env, and may be Secrets.
	Private []string `json:"-"`
	// Ahead is set if no job has asked for it yet.
	Ahead bool `json:"ahead,omitempty"`
}

// Place is where a part is set up.
type Place struct {
	Folder string `json:"folder"`
	// Cache is where all installers keep their downloads. One that is given a Secret has none, since that could end up there.
	Cache string `json:"cache,omitempty"`
}

// Downloads reports whether it is a URI.
func (p Part) Downloads() bool { return p.Field == "working_dir" || p.Field == "py_modules" }

// Store has the folders of one node.
type Store struct {
	// Folder holds them.
	Folder string

	mu      sync.Mutex
	entries []*entry
}

// cacheName is that of the entry for Place.Cache. It is leased only during a set-up.
const cacheName = "cache"

type entry struct {
	name, folder string
	// run is empty if any run may have it.
	run string
	// job is the first to have asked for it.
	job        string
	made, used time.Time
	leases     map[string]node.Hook
	// checked is the last run for which the folder was found unchanged.
	checked string
	// stale is set once no further job may have it.
	stale bool

	// contents are what Ray has put there, as of listed.
	contents func() (contents *listing.Listing, listed time.Time)
	complete bool
}

// Lease returns the place for a part. Ray sets it up if it has not done so before.
func (s *Store) Lease(part Part) (place Place, err error) {
	name, pinned, secret := part.name()
	var run string
	if !pinned {
		run = part.Run
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	own, err := s.lease(part, name, run, func(e *entry) bool {
		// An earlier step of the run may have replaced what a URI leads to.
		early := part.Downloads() && !pinned && e.job != part.Job && e.made.UnixMilli() < part.Since
		return !early && e.intactFor(part.Run)
	})
	if err != nil {
		return place, err
	}
	// It would be older than its first job. That still finds its downloads.
	own.stale = part.Ahead && !pinned
	if place.Folder = own.folder; part.Downloads() || secret || own.complete {
		return place, nil
	}
	cache, err := s.lease(part, cacheName, "", func(*entry) bool { return true })
	if err != nil {
		return place, err
	}
	cache.relist()
	place.Cache, cache.complete = cache.folder, true
	return place, nil
}

// lease takes the first entry that fits, or a new one. The caller holds mu.
func (s *Store) lease(part Part, name, run string, fits func(*entry) bool) (*entry, error) {
	i := slices.IndexFunc(s.entries, func(e *entry) bool { return e.name == name && e.run == run && !e.stale && fits(e) })
	if i < 0 {
		e := &entry{name: name, folder: filepath.Join(s.Folder, rand.Text()[:12]), run: run, job: part.Job, made: time.Now(),
			leases: map[string]node.Hook{}, checked: part.Run}
		e.relist()
		if err := os.MkdirAll(e.folder, 0o750); err != nil {
			return nil, err
		}
		i, s.entries = len(s.entries), append(s.entries, e)
	}
	s.entries[i].leases[part.Lease] = part.Hook
	return s.entries[i], nil
}

// relist has the folder listed when its contents are next asked for.
func (e *entry) relist() {
	e.contents = sync.OnceValues(func() (*listing.Listing, time.Time) { return listing.Take(e.folder), time.Now().Add(-time.Second) })
}

// intactFor finds what another run's job has installed into a folder by itself.
func (e *entry) intactFor(run string) bool {
	if e.checked != run && e.complete {
		contents, listed := e.contents()
		e.checked, e.stale = run, len(contents.Changes(listing.Scope{Since: listed})) > 0
	}
	return !e.stale
}

// Complete notes that Ray has set up all of a lease's folders. No process of its job may have started.
func (s *Store) Complete(lease string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.entries {
		if _, held := e.leases[lease]; held && e.name == cacheName {
			delete(e.leases, lease)
			e.used = time.Now()
		} else if held {
			e.contents()
			e.complete = true
		}
	}
}

// Return ends a lease.
func (s *Store) Return(lease string) {
	s.release(func(other string, _ node.Hook) bool { return other == lease }, nil)
}

// EndRuns gives up the folders that only these runs could have. It ends their leases too, but for those of the spared jobs:
// Ray does not if a job has ended during its set-up.
func (s *Store) EndRuns(runs, spared []string) {
	s.release(func(_ string, hook node.Hook) bool {
		return slices.Contains(runs, hook.Run) && !slices.Contains(spared, hook.Job)
	}, runs)
}

func (s *Store) release(ends func(lease string, hook node.Hook) bool, runs []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.entries {
		if len(e.leases) > 0 {
			e.used = time.Now()
		}
		maps.DeleteFunc(e.leases, ends)
		e.stale = e.stale || !e.complete && len(e.leases) == 0 || e.run != "" && slices.Contains(runs, e.run)
	}
}

// Trim removes the stale folders that have no lease. Of the other idle ones it removes the oldest for as long as their bytes are tooMany.
func (s *Store) Trim(tooMany func(idle int64) bool) {
	for e := s.takeIdle(tooMany); e != nil; e = s.takeIdle(tooMany) {
		// What stays counts against the disk, which is all the harm.
		_ = files.Remove(e.folder)
	}
}

func (s *Store) takeIdle(tooMany func(int64) bool) (taken *entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var idle int64
	for _, e := range s.entries {
		if len(e.leases) > 0 {
			continue
		}
		if e.stale {
			taken = e
			break
		}
		contents, _ := e.contents()
		if idle += contents.Bytes; taken == nil || e.used.Before(taken.used) {
			taken = e
		}
	}
	if taken == nil || !taken.stale && !tooMany(idle) {
		return nil
	}
	s.entries = slices.DeleteFunc(s.entries, func(e *entry) bool { return e == taken })
	return taken
}
