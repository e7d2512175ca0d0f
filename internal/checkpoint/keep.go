package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/node/serve"
	"github.com/rayshare/rayshare/internal/ray"
)

const (
	// jobPoll is how often Ray is asked whether the job has ended, and the head told that somebody still saves.
	jobPoll = 500 * time.Millisecond
	// slowSave is how long a save takes before the step says so. A store's client may try for minutes before it fails.
	slowSave = 15 * time.Second
	// lastTries is how long an ended job's checkpoints are tried, while the store refuses them.
	lastTries = time.Minute
)

// trouble is what the head is told.
type trouble struct {
	mu    sync.Mutex
	text  string
	since time.Time
}

func (t *trouble) set(text string, saving time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text, t.since = text, saving
}

func (t *trouble) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.text == "" && !t.since.IsZero() && time.Since(t.since) > slowSave {
		return "its checkpoints are not saved yet: the store is slow, or does not answer"
	}
	return t.text
}

// Keep saves the job's checkpoints until that has ended, or until ctx has. The job need not have been submitted yet.
// hide takes secrets out of a store's error.
func (k *Keeper) Keep(ctx context.Context, dashboard ray.Client, hide func(error) string) {
	var said trouble
	impatient := k.Node
	impatient.Patience = 0
	running, ended := context.WithCancel(ctx)
	defer ended()
	telling, stopTelling := context.WithCancel(ctx)
	var job ray.Job
	var all sync.WaitGroup
	all.Go(func() {
		for ; telling.Err() == nil; serve.Pause(telling, jobPoll, nil) {
			// The next one comes soon.
			_ = impatient.TellSaving(telling, k.Job, node.Saving{Active: true, Trouble: said.String()})
			if running.Err() == nil {
				if found, err := dashboard.Job(telling, k.Job); err == nil && found.Status.Ended() {
					job = found
					ended()
				}
			}
		}
	})
	try := func(ctx context.Context, wish node.SnapshotWish) error {
		wish.Known, wish.Patience = k.digest, k.Interval/2
		snapshot, err := k.Node.Snapshot(ctx, k.Job, wish)
		if err == nil && snapshot.Digest != "" {
			said.set(said.String(), time.Now())
			// A job that has just been killed may have left half a file. And one that is lost must not overwrite what its retry has saved.
			err = k.save(ctx, snapshot, func() error { return stillRuns(ctx, dashboard, k.Job, wish.Ended) })
		}
		switch {
		case ctx.Err() != nil, errors.Is(err, errOvertaken):
		case err != nil:
			said.set("its latest checkpoints are not saved: "+hide(err), time.Time{})
		case snapshot.Unfinished != "":
			said.set(fmt.Sprintf("its latest checkpoints are not saved, since %.100q may be half written", snapshot.Unfinished), time.Time{})
		default:
			said.set("", time.Time{})
		}
		return err
	}
	for ; running.Err() == nil; serve.Pause(running, jobPoll, nil) {
		_ = try(running, node.SnapshotWish{})
	}
	if ctx.Err() == nil && job.Status != ray.Succeeded {
		killed := job.Status == ray.Failed && (job.ExitCode == nil || *job.ExitCode < 0 || *job.ExitCode > 128)
		// The step's message has what comes of it.
		_ = node.Persist(ctx, lastTries, func() error { return try(ctx, node.SnapshotWish{Ended: true, Killed: killed}) })
	} else {
		said.set("", time.Time{})
	}
	stopTelling()
	all.Wait()
	_ = impatient.TellSaving(ctx, k.Job, node.Saving{Trouble: said.String()})
}

func stillRuns(ctx context.Context, dashboard ray.Client, id string, ended bool) error {
	job, err := dashboard.Job(ctx, id)
	if err == nil && job.Status.Ended() != ended {
		return errOvertaken
	}
	return err
}
