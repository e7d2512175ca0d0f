package head

import (
	"net/http"
	"os"
	"path/filepath"

	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/node/serve"
	"github.com/rayshare/rayshare/internal/node/snapshot"
	"github.com/rayshare/rayshare/internal/node/storage"
)

// watchOf returns what is known of the checkpoints of a request's job, and their folder once the job has one.
func (h *Head) watchOf(r *http.Request) (watch *snapshot.Watch, folder string) {
	_ = h.with(r.PathValue("job"), func(j *knownJob) error {
		if watch = &j.checkpoints; j.spec == nil || j.spec.Checkpoints == "" {
			return nil
		}
		if hub := j.hub.Load(); hub != nil {
			folder = filepath.Join(hub.Top, j.spec.Checkpoints)
		} else if _, err := os.Stat(h.WorkFolder(j.id, storage.MainFolder)); err == nil && h.Shared != "" {
			folder = filepath.Join(h.WorkFolder(j.id, storage.MainFolder), j.spec.Checkpoints)
		}
		return nil
	})
	return watch, folder
}

func (h *Head) handleCheckpoints(handle func(method, path string, handler serve.Handler)) {
	handle("POST", "/jobs/{job}/snapshot", serve.Exchanging(func(r *http.Request, wish node.SnapshotWish) (node.Snapshot, error) {
		if watch, folder := h.watchOf(r); folder != "" {
			return watch.Await(r.Context(), folder, wish)
		}
		return node.Snapshot{}, nil
	}))
	handle("POST", "/jobs/{job}/cut", serve.Exchanging(func(r *http.Request, cut node.Cut) (node.Input, error) {
		watch, folder := h.watchOf(r)
		return watch.Cut(h.Cache, r.PathValue("job"), folder, cut)
	}))
	handle("PUT", "/jobs/{job}/saving", telling(h, func(w *snapshot.Watch, _ string, saving node.Saving) { w.Tell(saving) }))
	handle("PUT", "/jobs/{job}/nodes/{node}/writing", telling(h, (*snapshot.Watch).Writing))
	handle("POST", "/jobs/{job}/stopping", telling(h, func(w *snapshot.Watch, _ string, _ struct{}) { w.Stopping() }))
}

func telling[In any](h *Head, tell func(w *snapshot.Watch, nodeID string, in In)) serve.Handler {
	return serve.Taking(func(r *http.Request, in In) error {
		watch, _ := h.watchOf(r)
		tell(watch, r.PathValue("node"), in)
		return nil
	})
}
