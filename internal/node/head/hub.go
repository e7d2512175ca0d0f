package head

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/node/replica"
	"github.com/rayshare/rayshare/internal/node/serve"
	"github.com/rayshare/rayshare/internal/node/storage"
	"github.com/rayshare/rayshare/internal/node/workdir"
	"github.com/rayshare/rayshare/internal/ray"
)

// This file is the head's part in keeping a job's outputs the same everywhere.

// HubOf returns the folder that has the truth. That is the job's own on the head, if that is offered first, and else one with only
// its inputs.
func (h *Head) HubOf(id string, offered *replica.Folder) (*replica.Hub, error) {
	var j *knownJob
	var spec node.Job
	if err := h.withLive(id, func(found *knownJob) error {
		if j = found; j.spec == nil {
			return h.errForgotten(id)
		}
		spec = *j.spec
		return nil
	}); err != nil {
		return nil, err
	}
	j.makeHub.Do(func() {
		name := storage.MainFolder
		if offered == nil {
			name = "hub"
			offered, j.hubErr = h.bareFolder(id, name, spec)
		}
		if j.hubErr == nil {
			j.hub.Store(replica.NewHub(offered, replica.Origin{Node: h.ID, Folder: name}))
		}
	})
	return j.hub.Load(), j.hubErr
}

func (h *Head) bareFolder(id, name string, spec node.Job) (*replica.Folder, error) {
	inputs, err := h.Cache.Overlay(id, nil, slices.DeleteFunc(slices.Clone(spec.Inputs), func(input node.Input) bool {
		return !workdir.Touches(input.Path, spec.Synced())
	}))
	if err == nil {
		err = os.MkdirAll(h.JobFolder(id), 0o750) //nolint:gosec // admitRequest has checked the name
	}
	if err == nil {
		err = h.Cache.Unpack(h.JobFolder(id, name), inputs)
	}
	if err != nil {
		return nil, node.Refuse(http.StatusConflict, "%v", h.Explain(err))
	}
	return replica.Open(h.PlaceOf(id, h.JobFolder(id, name), spec.Synced()), func(string) bool { return false })
}

func originOf(r *http.Request) replica.Origin {
	return replica.Origin{Node: r.PathValue("node"), Folder: r.URL.Query().Get("folder")}
}

func (h *Head) takeChanges(w http.ResponseWriter, r *http.Request) error {
	// A sender would miss an answer that comes while it writes.
	defer io.Copy(io.Discard, r.Body) //nolint:errcheck // see above
	hub, err := h.HubOf(r.PathValue("job"), nil)
	if err != nil {
		return err
	}
	watch, _ := h.watchOf(r)
	defer watch.Arriving()()
	sequence, err := hub.Take(originOf(r), serve.Number(r, "number"), serve.Number(r, "base"), h.counted(r.PathValue("job"), r.Body))
	if _, local := errors.AsType[*fs.PathError](err); local || errors.Is(err, replica.ErrClosed) {
		return node.Refuse(http.StatusConflict, "%v", h.Explain(err))
	}
	w.Header().Set(node.SequenceHeader, strconv.FormatInt(sequence, 10))
	return err
}

// counted lets a step say how much has come while it waits for a node's files.
func (h *Head) counted(id string, body io.Reader) io.Reader {
	return readerFunc(func(p []byte) (int, error) {
		n, err := body.Read(p)
		_ = h.with(id, func(j *knownJob) error {
			if j.phase == node.Sealed {
				j.received += int64(n)
			}
			return nil
		})
		return n, err
	})
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func (h *Head) giveChanges(w http.ResponseWriter, r *http.Request) error {
	hub, err := h.HubOf(r.PathValue("job"), nil)
	if err != nil {
		return err
	}
	var batch replica.Batch
	_ = serve.Await(r.Context(), func() (news <-chan struct{}, _ error) {
		if batch, news = hub.Since(originOf(r), serve.Number(r, "after")); r.URL.Query().Get("wait") != "true" {
			return nil, nil
		}
		return news, nil
	})
	w.Header().Set(node.SequenceHeader, strconv.FormatInt(batch.Sequence, 10))
	if err, local := errors.AsType[*fs.PathError](batch.Send(w)); local {
		// The answer has begun, and breaks off.
		_ = h.with(r.PathValue("job"), func(j *knownJob) error {
			j.status.Fault = "pod " + h.Pod + " could not share the job's outputs with the other nodes: " + err.Error()
			return nil
		})
	}
	return nil
}

// awaitCopied reports whether every node on which the job has a process has its changes up to a number.
func (h *Head) awaitCopied(ctx context.Context, id string, sequence int64) (copied bool, err error) {
	hub, err := h.HubOf(id, nil)
	if err != nil {
		return false, err
	}
	err = serve.Await(ctx, func() (<-chan struct{}, error) {
		behind, news := hub.Behind(sequence)
		var silent []*member
		if err := h.with(id, func(j *knownJob) error {
			behind = slices.DeleteFunc(behind, func(copied replica.Origin) bool {
				m := j.members[copied.Node]
				if j.phase > node.Open || m == nil || m.State != node.Busy || m.lost {
					return true
				}
				if time.Since(m.seen) > min(h.Silence, 2*node.LongPoll) {
					silent = append(silent, m)
				}
				return false
			})
			return nil
		}); err != nil {
			return nil, err
		}
		if copied = len(behind) == 0; copied {
			return nil, nil
		}
		h.noteLost(ctx, silent)
		return news, nil
	})
	return copied, err
}

// noteLost goes by Ray's word. A node that is merely cut off from this agent could still get tasks.
func (h *Head) noteLost(ctx context.Context, silent []*member) {
	if len(silent) == 0 {
		return
	}
	alive, err := h.Ray.Nodes(ctx)
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, m := range silent {
		m.lost = err == nil && !slices.ContainsFunc(alive, func(n ray.Node) bool { return n.ID == m.RayNode })
	}
}
