package agent

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rayshare/rayshare/internal/lib/files"
	"github.com/rayshare/rayshare/internal/lib/node"
)

// seal waits for the last word of each node that may have files, and then merges them.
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
				h.startMerge(j)
			}
			select {
			case <-j.merged:
				seal.Outputs = j.outputs
				return j.mergeErr
			default:
				seal.Waiting, news = h.Pod, j.merged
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
		if !j.closed && m.State == node.Busy && (nodeID == h.id || time.Since(m.seen) < h.Silence) {
			return m.Pod
		}
	}
	return ""
}

func (h *head) startMerge(j *headJob) {
	j.closed = true
	var changes []files.Changes
	var doubt string
	// The head comes first, since it mostly has the driver.
	order := func(nodeID string) string {
		if nodeID == h.id {
			return ""
		}
		return j.members[nodeID].Pod + nodeID
	}
	for _, nodeID := range slices.SortedFunc(maps.Keys(j.members), func(a, b string) int { return cmp.Compare(order(a), order(b)) }) {
		m := j.members[nodeID]
		for _, folder := range slices.Sorted(maps.Keys(m.logs)) {
			name := "pod " + m.Pod
			if folder != mainFolder {
				name += " (a task with a working_dir of its own)"
			}
			changes = append(changes, files.Changes{Node: name, Entries: m.logs[folder].entries})
		}
		if m.State == node.Busy {
			doubt = cmp.Or(doubt, fmt.Sprintf("pod %s was lost while it may have had files that it had not sent", m.Pod))
		} else if m.Problem != "" {
			doubt = cmp.Or(doubt, fmt.Sprintf("pod %s could not send its files: %s", m.Pod, m.Problem))
		}
	}
	spec := *j.spec
	h.work.Go(func() {
		defer close(j.merged)
		if j.outputs, j.layouts, j.mergeErr = h.merge(j.id, spec, changes, doubt); j.mergeErr != nil {
			j.mergeErr = node.Refuse(http.StatusConflict, "%v", j.mergeErr)
		}
	})
}

// merge returns each output, and its pack. doubt, if set, says why none can be trusted.
func (h *head) merge(id string, spec node.Job, changes []files.Changes, doubt string) ([]node.Output, []*files.Layout, error) {
	inputs, err := h.treeOf(id, slices.DeleteFunc(slices.Clone(spec.Inputs), func(input node.Input) bool { return !touches(input.Path, spec.Outputs) }))
	if err != nil {
		return nil, nil, err
	}
	var given []files.Entry
	for i, output := range spec.Outputs {
		below := files.Subtree(inputs, output)
		// A node follows a link at the top, and sends what it finds there.
		if len(below) > 0 && below[0].Mode.Type() != fs.ModeSymlink {
			given = append(given, files.Overlay(nil, strconv.Itoa(i), below)...)
		}
	}
	tree, clashes, err := files.Merge(given, changes, files.SameContents)
	if err != nil {
		return nil, nil, err
	}
	outputs, layouts := make([]node.Output, len(spec.Outputs)), make([]*files.Layout, len(spec.Outputs))
	for i, output := range spec.Outputs {
		top := strconv.Itoa(i)
		outputs[i].Problem, outputs[i].Conflict = describeClashes(clashes, top, output)
		outputs[i].Problem = cmp.Or(outputs[i].Problem, doubt)
		if entries := files.Subtree(tree, top); len(entries) > 0 {
			if layouts[i], err = files.NewLayout(entries); err != nil {
				return nil, nil, err
			}
			outputs[i].Size, outputs[i].Bytes, outputs[i].Files = layouts[i].Size(), files.TotalSize(entries), fileNames(entries)
		}
	}
	return outputs, layouts, nil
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

func describeClashes(all []files.Clash, top, output string) (problem string, conflict bool) {
	var count int
	for _, clash := range all {
		name, found := files.Within(top, clash.Name)
		if !found {
			continue
		}
		name = strings.ToValidUTF8(path.Join(output, name), "?")
		switch count++; {
		case count > 1:
		case clash.Other == "":
			problem = fmt.Sprintf("%q was still being written on %s, which could not send it whole", name, clash.Node)
		default:
			problem, conflict = fmt.Sprintf("%q differs between %s and %s; give each task a file of its own", name, clash.Node, clash.Other), true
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
		case <-j.merged:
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
