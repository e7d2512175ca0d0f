package head

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/node/replica"
	"github.com/rayshare/rayshare/internal/node/serve"
	"github.com/rayshare/rayshare/internal/node/storage"
	"github.com/rayshare/rayshare/internal/node/workdir"
)

// seal waits for the last word of each node that may have files, and then lists the outputs.
func (h *Head) seal(ctx context.Context, id string) (seal node.Seal, err error) {
	err = serve.Await(ctx, func() (news <-chan struct{}, err error) {
		err = h.withLive(id, func(j *knownJob) error {
			if j.spec == nil {
				return h.errForgotten(id)
			}
			if j.phase < node.Sealed {
				j.phase = node.Sealed
				j.changed.Fire()
			}
			if seal.Waiting, seal.Received = h.awaited(j), j.received; seal.Waiting != "" {
				news = j.changed.Next()
				return nil
			}
			if !j.closed {
				h.startListing(j)
			}
			select {
			case <-j.listed:
				seal.Outputs = j.outputs
				return j.listErr
			default:
				seal.Waiting, news = h.Pod, j.listed
				return nil
			}
		})
		return news, err
	})
	return seal, err
}

// awaited names a node that is still there, and has yet to send its files.
func (h *Head) awaited(j *knownJob) string {
	for nodeID, m := range j.members {
		if !j.closed && m.State == node.Busy && !m.lost && (nodeID == h.ID || time.Since(m.seen) < h.Silence) {
			return m.Pod
		}
	}
	return ""
}

func (h *Head) startListing(j *knownJob) {
	j.closed = true
	pods, spec, doubt := map[string]string{h.ID: h.Pod}, *j.spec, cmp.Or(j.status.Fault, j.doubt())
	for nodeID, m := range j.members {
		pods[nodeID] = m.Pod
	}
	h.Work.Go(func() {
		defer close(j.listed)
		if j.outputs, j.layouts, j.listErr = h.list(j.id, spec.Outputs, pods, doubt); j.listErr != nil {
			j.listErr = node.Refuse(http.StatusConflict, "%v", j.listErr)
		}
	})
}

// doubt says why none of the job's outputs can be trusted, or returns "".
func (j *knownJob) doubt() string {
	members := slices.SortedFunc(maps.Values(j.members), func(a, b *member) int { return cmp.Compare(a.Pod, b.Pod) })
	for _, m := range members {
		switch {
		case m.State == node.Busy, m.lost:
			return fmt.Sprintf("pod %s was lost while it may have had files that it had not sent", m.Pod)
		case m.Problem != "":
			return fmt.Sprintf("pod %s could not send its files: %s", m.Pod, m.Problem)
		case m.Unordered && slices.ContainsFunc(members, func(other *member) bool { return other != m && other.worked }):
			return fmt.Sprintf("other nodes may have missed what was written on pod %s, "+
				"whose Ray or Python does not tell the node agent of its tasks; "+
				"keep $PYTHONPATH if you add to it, or use sharedStorage or files.byReference", m.Pod)
		}
	}
	return ""
}

// truthOf returns the folder that has an ended job's outputs.
func (h *Head) truthOf(id string) (top string, clashes []replica.Clash, err error) {
	if top = h.WorkFolder(id, storage.MainFolder); h.Shared != "" {
		if _, err := os.Stat(top); err == nil {
			return top, nil, nil
		}
	}
	hub, err := h.HubOf(id, nil)
	if err != nil {
		return "", nil, err
	}
	return hub.Top, hub.End(), nil
}

// list returns each output, and its pack.
func (h *Head) list(id string, paths []string, pods map[string]string, doubt string) ([]node.Output, []*files.Layout, error) {
	top, clashes, err := h.truthOf(id)
	if err != nil {
		return nil, nil, err
	}
	outputs, layouts := make([]node.Output, len(paths)), make([]*files.Layout, len(paths))
	for i, output := range paths {
		if outputs[i], layouts[i], err = workdir.Output(top, output, clashes, pods); err != nil {
			return nil, nil, err
		}
		outputs[i].Problem = cmp.Or(outputs[i].Problem, doubt, h.replacedLink(id, output, paths))
	}
	return outputs, layouts, nil
}

// replacedLink finds an output that a task with a working_dir of its own has put in place of its link on the shared volume.
func (h *Head) replacedLink(id, output string, outputs []string) string {
	if h.Shared == "" || workdir.BelowAnother(output, outputs) {
		return ""
	}
	own, _ := filepath.Glob(h.WorkFolder(id, storage.MainFolder+"-*"))
	for _, folder := range own {
		if _, err := os.Readlink(filepath.Join(folder, output)); err != nil {
			return fmt.Sprintf("a task with a working_dir of its own has replaced or deleted %q; let it use the path below $%s", output,
				node.FolderVariable)
		}
	}
	return ""
}

func (h *Head) output(id, number string) (layout *files.Layout, err error) {
	err = h.withLive(id, func(j *knownJob) error {
		select {
		case <-j.listed:
		default:
			return h.errForgotten(id)
		}
		if i, err := strconv.Atoi(number); err == nil && i >= 0 && i < len(j.layouts) && j.layouts[i] != nil {
			layout = j.layouts[i]
			return nil
		}
		return node.Refuse(http.StatusNotFound, "job %s has no output %.20q", id, number)
	})
	return layout, err
}
