package head

import (
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/node/serve"
	"github.com/rayshare/rayshare/internal/node/snapshot"
	"github.com/rayshare/rayshare/internal/node/storage"
	"github.com/rayshare/rayshare/internal/ray"
)

const (
	// orphanTimeout is how long nobody may ask about a job that is not running before it counts as dismissed.
	// It is longer than a step waits for a store.
	orphanTimeout = 3 * time.Hour
	// slowestLook is how many ticks apart Ray is asked about the actors of a job that has long ended.
	slowestLook = 10
)

func (h *Head) dismiss(id string, dismissal node.Dismissal) error {
	return h.with(id, func(j *knownJob) error {
		if j.dismissal == nil {
			j.dismissal = &dismissal
		}
		h.Queue.Leave(id)
		h.sent.Fire()
		select {
		case h.wake <- struct{}{}:
		default:
		}
		return nil
	})
}

// removeEnded removes each job once its step is over and its actors have ended. One question to Ray serves all.
func (h *Head) removeEnded() {
	for ticks := slowestLook; serve.Pause(h.ctx, time.Duration(ticks)*h.Tick, h.wake); ticks = min(ticks+1, slowestLook) {
		h.dismissOrphans()
		if err := h.loans.Repay(h.ctx); err != nil {
			slog.Warn("could not take back the CPUs that a job has borrowed", "error", err)
		}
		h.mu.Lock()
		dismissed := slices.DeleteFunc(slices.Collect(maps.Values(h.jobs)), func(j *knownJob) bool {
			if j.dismissal != nil && time.Since(j.touched) < 2*h.Tick {
				ticks = 0
			}
			return j.dismissal == nil || j.phase == node.Kept && time.Now().Before(j.dismissal.KeptUntil)
		})
		h.mu.Unlock()
		// The pause lets the job's own actors die, and keeps the question out of the next step's way.
		if len(dismissed) == 0 || !serve.Pause(h.ctx, h.Tick, nil) {
			continue
		}
		actors, err := h.Ray.AllActors(h.ctx)
		if err != nil {
			slog.Warn("could not ask Ray for its actors, so ended jobs keep their folders for now", "error", err)
			continue
		}
		for _, j := range dismissed {
			h.end(j, actors)
		}
	}
}

// end takes a dismissed job as far as its actors allow.
func (h *Head) end(j *knownJob, actors []ray.Actor) {
	phase := node.Removed
	for _, actor := range actors {
		if actor.Hook().Job == j.id && actor.Namespace != ray.SupervisorNamespace {
			if !actor.Shared() {
				return
			}
			phase = node.Spared
		}
	}
	h.mu.Lock()
	if time.Now().Before(j.dismissal.KeptUntil) {
		phase = node.Kept
	} else {
		delete(h.jobs, j.id)
		h.ended[j.id] = phase
	}
	j.phase, j.spec, j.passed = phase, nil, nil
	maps.DeleteFunc(h.senders, func(_ string, sender *knownJob) bool { return sender == j })
	j.changed.Fire()
	h.mu.Unlock()
	h.Cache.Unhold(snapshot.Holder(j.id))
	if hub := j.hub.Load(); hub != nil {
		hub.Close()
	}
	if h.Cache.Unhold(j.id); phase > node.Kept {
		h.Work.Go(func() {
			storage.Remove(h.ctx, h.JobFolder(j.id))
			storage.Remove(h.ctx, h.WorkFolder(j.id, ""))
		})
	}
}

// dismissOrphans sees to the jobs whose dismissal has not arrived, and to uploads that were given up.
func (h *Head) dismissOrphans() {
	var orphans []string
	h.mu.Lock()
	for id, j := range h.jobs {
		maps.DeleteFunc(j.uploads, func(_ string, u *storage.Upload) bool { return u.GiveUpIfStale() })
		if j.dismissal == nil && time.Since(j.touched) > orphanTimeout {
			j.touched, orphans = time.Now(), append(orphans, id)
		}
	}
	h.mu.Unlock()
	for _, id := range orphans {
		if job, err := h.Ray.Job(h.ctx, id); errors.Is(err, ray.ErrNotFound) || err == nil && job.Status.Ended() {
			_ = h.dismiss(id, node.Dismissal{})
		}
	}
}

func (h *Head) isDismissed(id string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.jobs[id] == nil || h.jobs[id].dismissal != nil
}
