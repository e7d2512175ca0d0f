package agent

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rayshare/rayshare/internal/lib/files"
	"github.com/rayshare/rayshare/internal/lib/node"
	"github.com/rayshare/rayshare/internal/lib/node/replica"
)

// seal waits for the last word of each node that may have files, and then lists the outputs.
func (h *head) seal(ctx context.Context, id string) (seal node.Seal, err error) {
	err = await(ctx, func() (news <-chan struct{}, err error) {
		err = h.withLive(id, func(j *headJob) error {
			if j.spec == nil {
				return h.errForgotten(id)
			}
			if j.phase < node.Sealed {
				j.phase = node.Sealed
				j.changed.fire()
			}
			if seal.Waiting, seal.Received = h.awaited(j), j.received; seal.Waiting != "" {
				news = j.changed.next()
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
func (h *head) awaited(j *headJob) string {
	for nodeID, m := range j.members {
		if !j.closed && m.State == node.Busy && !m.lost && (nodeID == h.id || time.Since(m.seen) < h.Silence) {
			return m.Pod
		}
	}
	return ""
}

func (h *head) startListing(j *headJob) {
	j.closed = true
	pods, spec, doubt := map[string]string{h.id: h.Pod}, *j.spec, cmp.Or(j.status.Fault, j.doubt())
	for nodeID, m := range j.members {
		pods[nodeID] = m.Pod
	}
	h.work.Go(func() {
		defer close(j.listed)
		if j.outputs, j.layouts, j.listErr = h.list(j.id, spec.Outputs, pods, doubt); j.listErr != nil {
			j.listErr = node.Refuse(http.StatusConflict, "%v", j.listErr)
		}
	})
}

// doubt says why none of the job's outputs can be trusted, or returns "".
func (j *headJob) doubt() string {
	members := slices.SortedFunc(maps.Values(j.members), func(a, b *member) int { return cmp.Compare(a.Pod, b.Pod) })
	for _, m := range members {
		switch {
		case m.State == node.Busy, m.lost:
			return fmt.Sprintf("pod %s was lost while it may have had files that it had not sent", m.Pod)
		case m.Problem != "":
			return fmt.Sprintf("pod %s could not send its files: %s", m.Pod, m.Problem)
		case m.Unordered && slices.ContainsFunc(members, func(other *member) bool { return other != m && other.worked }):
			return fmt.Sprintf("other nodes may have missed what was written on pod %s, whose Ray or Python does not tell the node agent of its tasks; "+
				"keep $PYTHONPATH if you add to it, or use sharedStorage or files.byReference", m.Pod)
		}
	}
	return ""
}

// truthOf returns the folder that has an ended job's outputs.
func (h *head) truthOf(id string) (top string, clashes []replica.Clash, err error) {
	if top = h.workFolder(id, mainFolder); h.Shared != "" {
		if _, err := os.Stat(top); err == nil {
			return top, nil, nil
		}
	}
	hub, err := h.hubOf(id, nil)
	if err != nil {
		return "", nil, err
	}
	return hub.Top, hub.End(), nil
}

// list returns each output, and its pack.
func (h *head) list(id string, paths []string, pods map[string]string, doubt string) ([]node.Output, []*files.Layout, error) {
	top, clashes, err := h.truthOf(id)
	if err != nil {
		return nil, nil, err
	}
	outputs, layouts := make([]node.Output, len(paths)), make([]*files.Layout, len(paths))
	for i, output := range paths {
		outputs[i].Problem, outputs[i].Conflict = describeClashes(clashes, output, pods)
		outputs[i].Problem = cmp.Or(outputs[i].Problem, doubt, h.replacedLink(id, output, paths))
		entries, err := treeAt(top, output, clashes)
		if err == nil && len(entries) > 0 {
			layouts[i], err = files.NewLayout(entries)
		}
		switch {
		case err != nil:
			return nil, nil, err
		case len(entries) == 0:
			outputs[i].Beside = beside(top, output)
		default:
			outputs[i].Size, outputs[i].Bytes, outputs[i].Files = layouts[i].Size(), files.TotalSize(entries), fileNames(entries)
		}
	}
	return outputs, layouts, nil
}

func treeAt(top, output string, clashes []replica.Clash) ([]files.Entry, error) {
	location := filepath.Join(top, output)
	entries, err := files.Scan(location)
	if files.IsAbsent(err) {
		return nil, nil
	} else if err == nil && output == "." {
		entries, err = withoutImage(top, entries)
	}
	for i, entry := range entries {
		// The job's folder has another path wherever the output goes.
		if target, within := files.Within(filepath.Join(filepath.Dir(top), mainFolder, output), entry.Link); within {
			entries[i].Link, _ = filepath.Rel(path.Dir(entry.Name), target)
		}
	}
	return slices.DeleteFunc(entries, func(entry files.Entry) bool {
		return slices.ContainsFunc(clashes, func(c replica.Clash) bool {
			return c.Other == replica.Origin{} && c.Name == path.Join(output, entry.Name)
		})
	}), err
}

// replacedLink finds an output that a task with a working_dir of its own has put in place of its link on the shared volume.
func (h *head) replacedLink(id, output string, outputs []string) string {
	if h.Shared == "" || belowAnother(output, outputs) {
		return ""
	}
	own, _ := filepath.Glob(h.workFolder(id, mainFolder+"-*"))
	for _, folder := range own {
		if _, err := os.Readlink(filepath.Join(folder, output)); err != nil {
			return fmt.Sprintf("a task with a working_dir of its own has replaced or deleted %q; let it use the path below $%s", output, node.FolderVariable)
		}
	}
	return ""
}

// beside returns the newest names in the last folder on the way to an output that is missing.
func beside(top, output string) (names []string) {
	var children []fs.DirEntry
	for err := fs.ErrNotExist; err != nil && output != "."; {
		output = path.Dir(output)
		children, err = os.ReadDir(filepath.Join(top, output))
	}
	changed := map[string]time.Time{}
	for _, child := range children {
		if info, err := child.Info(); err == nil && info.Mode().Type() != fs.ModeSymlink && child.Name() != "__pycache__" {
			changed[path.Join(output, child.Name())] = info.ModTime()
		}
	}
	names = slices.SortedFunc(maps.Keys(changed), func(a, b string) int { return cmp.Or(changed[b].Compare(changed[a]), cmp.Compare(a, b)) })
	return names[:min(len(names), node.MaxBeside)]
}

func fileNames(entries []files.Entry) (names []string) {
	for _, entry := range entries {
		if entry.IsFile() {
			if names = append(names, entry.Name); len(names) > node.MaxListed {
				return nil
			}
		}
	}
	return names
}

// touches reports whether name is one of the paths, or lies above or below one.
func touches(name string, paths []string) bool {
	return slices.ContainsFunc(paths, func(other string) bool {
		_, below := files.Within(other, name)
		_, above := files.Within(name, other)
		return below || above
	})
}

func describeClashes(all []replica.Clash, output string, pods map[string]string) (problem string, conflict bool) {
	where := func(origin replica.Origin) string {
		if strings.HasPrefix(origin.Folder, mainFolder+"-") {
			return "pod " + pods[origin.Node] + " (a task with a working_dir of its own)"
		}
		return "pod " + pods[origin.Node]
	}
	var count int
	for _, clash := range all {
		if !touches(clash.Name, []string{output}) {
			continue
		}
		name := strings.ToValidUTF8(clash.Name, "?")
		switch count++; {
		case count > 1:
		case clash.Other == replica.Origin{}:
			problem = fmt.Sprintf("%q was still being written on %s, which could not send it whole", name, where(clash.Origin))
		default:
			problem, conflict = fmt.Sprintf("%q differs between %s and %s; give each task a file of its own", name, where(clash.Origin), where(clash.Other)), true
		}
	}
	if count > 1 {
		problem += fmt.Sprintf(" (and %d more files)", count-1)
	}
	return problem, conflict
}

func (h *head) output(id, number string) (layout *files.Layout, err error) {
	err = h.withLive(id, func(j *headJob) error {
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
