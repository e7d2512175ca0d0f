package head

import (
	"context"
	"encoding/json"
	"time"

	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/node/serve"
)

// announcement is a job's packages, and the node that has begun to install them.
type announcement struct {
	node.Announcement
	from string
}

// announce takes a job's own packages, which are set up before it has any process.
// Later ones are a task's, which other nodes may never need.
func (h *Head) announce(id, from string, runtimeEnv json.RawMessage) error {
	return h.withLive(id, func(j *knownJob) error {
		if len(j.members) == 0 && j.announcement == nil {
			// The numbers go on rising if the head restarts and its workers do not.
			h.lastAnnounced = max(h.lastAnnounced+1, time.Now().UnixMilli())
			j.announcement = &announcement{node.Announcement{Number: h.lastAnnounced, RuntimeEnv: runtimeEnv}, from}
			h.announced.Fire()
		}
		return nil
	})
}

// nextAnnouncement waits for the first after the known one that is another node's, and whose job still runs.
func (h *Head) nextAnnouncement(ctx context.Context, to string, known int64) (next node.Announcement, err error) {
	err = serve.Await(ctx, func() (<-chan struct{}, error) {
		h.mu.Lock()
		defer h.mu.Unlock()
		for _, j := range h.jobs {
			if a := j.announcement; a != nil && a.from != to && j.phase == node.Open && j.dismissal == nil &&
				a.Number > known && (next.Number == 0 || a.Number < next.Number) {
				next = a.Announcement
			}
		}
		if next.Number == 0 {
			return h.announced.Next(), nil
		}
		return nil, nil
	})
	return next, err
}
