package snapshot

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/node/proc"
	"github.com/rayshare/rayshare/internal/node/serve"
	"github.com/rayshare/rayshare/internal/node/storage"
)

const (
	scanPause = 200 * time.Millisecond
	// afterStop is how long a write may go on until SIGTERM has broken it off.
	afterStop = time.Second
)

// Watch is the head's view of one job's checkpoints. It is safe for concurrent use.
type Watch struct {
	mu sync.Mutex
	// unfinished has each node's files, with when they were first named.
	unfinished map[string]map[string]time.Time
	// interrupted has those that were unfinished when the job was stopped.
	interrupted map[string]time.Time
	// arriving counts other nodes' changes that are on their way.
	arriving int
	digest   string
	rhythm   rhythm

	saving node.Saving
	heard  time.Time
}

// Writing takes a node's word on its unfinished files.
func (w *Watch) Writing(nodeID string, names [][]byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := map[string]time.Time{}
	for _, name := range names {
		now[string(name)] = cmp.Or(w.unfinished[nodeID][string(name)], time.Now())
	}
	if w.unfinished == nil {
		w.unfinished = map[string]map[string]time.Time{}
	}
	// A file that has just been closed there is yet to come.
	w.unfinished[nodeID], w.rhythm.changed = now, time.Now()
}

// Arriving notes that changes are on their way until the result is called.
func (w *Watch) Arriving() (done func()) {
	add := func(n int) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.arriving += n
	}
	add(1)
	return func() { add(-1) }
}

// Stopping notes that the job is about to get SIGTERM. Ray's driver then exits, and closes what it was writing.
func (w *Watch) Stopping() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.interrupted != nil {
		return
	}
	w.interrupted = map[string]time.Time{}
	for _, names := range w.unfinished {
		for name := range names {
			w.interrupted[name] = time.Now()
		}
	}
}

// Tell takes the word of whoever saves the snapshots.
func (w *Watch) Tell(saving node.Saving) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.saving, w.heard = saving, time.Now()
}

// Saving returns that word.
func (w *Watch) Saving(silence time.Duration) node.Saving {
	w.mu.Lock()
	defer w.mu.Unlock()
	return node.Saving{Active: w.saving.Active && time.Since(w.heard) < silence, Trouble: w.saving.Trouble}
}

// Await returns a snapshot of a folder once there is a new one, or none after a long poll.
func (w *Watch) Await(ctx context.Context, folder string, wish node.SnapshotWish) (snapshot node.Snapshot, err error) {
	ctx, cancel := context.WithTimeout(ctx, node.LongPoll)
	defer cancel()
	for {
		began := time.Now()
		entries, err := files.Scan(folder)
		if err != nil && !files.IsAbsent(err) {
			return snapshot, err
		}
		var final bool
		if snapshot, final = w.judge(entries, wish, began); final || !serve.Pause(ctx, max(scanPause, 10*time.Since(began)), nil) {
			return snapshot, nil
		}
	}
}

// judge reports whether there is no use in looking again.
func (w *Watch) judge(entries []files.Entry, wish node.SnapshotWish, now time.Time) (snapshot node.Snapshot, final bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	closed, open, holdsUp := w.sort(entries)
	digest := digestOf(closed)
	w.rhythm.saved(wish.Known, digest)
	if digest != w.digest || w.arriving > 0 {
		w.digest = digest
		w.rhythm.change(now)
	}
	needed, overdue := w.rhythm.needs(wish, now)
	switch paused := now.Sub(w.rhythm.changed); {
	case holdsUp != "" && wish.Ended:
		// A node may be about to say that its writer has closed it.
		return node.Snapshot{Unfinished: holdsUp}, paused >= quiet
	case holdsUp != "" && overdue:
		return node.Snapshot{Unfinished: holdsUp}, false
	case holdsUp != "":
		return snapshot, false
	case w.digest == wish.Known:
		return snapshot, wish.Ended
	case paused < needed:
		return snapshot, false
	case wish.Killed && len(closed) > 0:
		// It has not been quiet before its end, or it would be known.
		return node.Snapshot{Unfinished: newest(closed).Name}, true
	}
	snapshot.Digest = w.digest
	for i, entry := range slices.Concat(closed, open) {
		snapshot.Files = append(snapshot.Files, node.File{
			Name: []byte(entry.Name), Mode: entry.Mode, Size: entry.Size, Modified: entry.ModTime.UnixNano(), Link: []byte(entry.Link),
			Open: i >= len(closed),
		})
	}
	return snapshot, true
}

// sort tells the unfinished files from the rest, and names one that is no log: the job has written nothing else since it was opened.
func (w *Watch) sort(entries []files.Entry) (closed, open []files.Entry, holdsUp string) {
	since := map[string]time.Time{}
	for _, names := range w.unfinished {
		maps.Copy(since, names)
	}
	for _, entry := range entries {
		if stopped, found := w.interrupted[entry.Name]; found && entry.ModTime.Before(stopped.Add(afterStop)) {
			since[entry.Name] = cmp.Or(since[entry.Name], stopped)
		}
		if _, unfinished := since[entry.Name]; unfinished {
			open = append(open, entry)
		} else {
			closed = append(closed, entry)
		}
	}
	last := time.Unix(0, newest(closed).Stamp.Changed)
	for name, opened := range since {
		if last.Before(opened.Add(quiet)) {
			holdsUp = max(holdsUp, name)
		}
	}
	return closed, open, holdsUp
}

func newest(entries []files.Entry) (last files.Entry) {
	for _, entry := range entries {
		if entry.Stamp.Changed >= last.Stamp.Changed {
			last = entry
		}
	}
	return last
}

// Cut copies files of a snapshot into a pack, which the job can then change no more. It is the only one that the cache keeps for the job.
func (w *Watch) Cut(cache *storage.Cache, job, folder string, cut node.Cut) (pack node.Input, err error) {
	current := func() []files.Entry {
		// What cannot be listed has another digest.
		entries, _ := files.Scan(folder)
		w.mu.Lock()
		defer w.mu.Unlock()
		if closed, _, _ := w.sort(entries); digestOf(closed) == cut.Digest {
			return append([]files.Entry{}, closed...)
		}
		return nil
	}
	wanted, entries, writing := map[string]bool{}, current(), proc.BeingWritten()
	for _, name := range cut.Names {
		wanted[string(name)] = true
	}
	// This node's word may be late.
	if entries == nil || slices.ContainsFunc(entries, func(e files.Entry) bool { return wanted[e.Name] && writing[e.Source] }) {
		return pack, nil
	}
	entries = slices.DeleteFunc(entries, func(entry files.Entry) bool { return !wanted[entry.Name] })
	cache.Unhold(Holder(job))
	if pack, err = cache.Write(Holder(job), entries); errors.Is(err, files.ErrChanged) || current() == nil {
		return node.Input{}, nil
	}
	return pack, err
}

// Holder is who holds a job's last cut in the cache.
func Holder(job string) string { return job + " cut" }
