package agent

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/rayshare/rayshare/internal/lib/node"
	"github.com/rayshare/rayshare/internal/lib/rayjobs"
)

const (
	// orphanTimeout is how long nobody may ask about a job that is not running before it counts as released.
	// It is longer than a step waits for a store.
	orphanTimeout = 3 * time.Hour
	// slowestLook is how many ticks apart Ray is asked about the actors of a job that has long ended.
	slowestLook = 10
)

func (h *head) releaseJob(id string, release node.Release) error {
	return h.with(id, func(j *headJob) error {
		if j.release == nil {
			j.release = &release
		}
		h.sent.fire()
		select {
		case h.wake <- struct{}{}:
		default:
		}
		return nil
	})
}

// removeEnded removes each job once its step is over and its actors have ended. One question to Ray serves all.
func (h *head) removeEnded() {
	for ticks := slowestLook; pause(h.ctx, time.Duration(ticks)*h.Tick, h.wake); ticks = min(ticks+1, slowestLook) {
		h.releaseOrphans()
		if err := h.repay(h.ctx); err != nil {
			h.Log.Warn("could not take back the CPUs that a job has borrowed", "error", err)
		}
		h.mu.Lock()
		released := slices.DeleteFunc(slices.Collect(maps.Values(h.jobs)), func(j *headJob) bool {
			if j.release != nil && time.Since(j.touched) < 2*h.Tick {
				ticks = 0
			}
			return j.release == nil || j.phase == node.Kept && time.Now().Before(j.release.KeptUntil)
		})
		h.mu.Unlock()
		// The pause lets the job's own actors die, and keeps the question out of the next step's way.
		if len(released) == 0 || !pause(h.ctx, h.Tick, nil) {
			continue
		}
		actors, err := h.Ray.AllActors(h.ctx)
		if err != nil {
			h.Log.Warn("could not ask Ray for its actors, so ended jobs keep their folders for now", "error", err)
			continue
		}
		for _, j := range released {
			h.end(j, actors)
		}
	}
}

// end takes a released job as far as its actors allow.
func (h *head) end(j *headJob, actors []rayjobs.Actor) {
	phase := node.Removed
	for _, actor := range actors {
		if actor.Hook().Job == j.id && actor.Namespace != rayjobs.SupervisorNamespace {
			if !actor.Shared() {
				return
			}
			phase = node.Spared
		}
	}
	h.mu.Lock()
	if time.Now().Before(j.release.KeptUntil) {
		phase = node.Kept
	} else {
		delete(h.jobs, j.id)
		h.ended[j.id] = phase
	}
	j.phase, j.spec, j.passed = phase, nil, nil
	maps.DeleteFunc(h.senders, func(_ string, sender *headJob) bool { return sender == j })
	j.changed.fire()
	h.mu.Unlock()
	if hub := j.hub.Load(); hub != nil {
		hub.Close()
	}
	if h.cache.release(j.id); phase > node.Kept {
		h.work.Go(func() {
			h.removeFolder(h.jobFolder(j.id))
			h.removeFolder(h.workFolder(j.id, ""))
		})
	}
}

// releaseOrphans sees to the jobs whose release has not arrived, and to uploads that were given up.
func (h *head) releaseOrphans() {
	var orphans []string
	h.mu.Lock()
	for id, j := range h.jobs {
		maps.DeleteFunc(j.uploads, func(_ string, u *upload) bool { return u.giveUpIfStale() })
		if j.release == nil && time.Since(j.touched) > orphanTimeout {
			j.touched, orphans = time.Now(), append(orphans, id)
		}
	}
	h.mu.Unlock()
	for _, id := range orphans {
		if job, err := h.Ray.Job(h.ctx, id); errors.Is(err, rayjobs.ErrNotFound) || err == nil && job.Status.Ended() {
			_ = h.releaseJob(id, node.Release{})
		}
	}
}
