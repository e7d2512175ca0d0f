package workdir

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/node/replica"
	"github.com/rayshare/rayshare/internal/node/storage"
)

// Output describes what a job has left at a path in its folder, and returns the pack of that, if any. pods names the nodes by their IDs.
func Output(top, name string, clashes []replica.Clash, pods map[string]string) (output node.Output, layout *files.Layout, err error) {
	output.Problem, output.Conflict = describeClashes(clashes, name, pods)
	entries, err := treeAt(top, name, clashes)
	if err != nil || len(entries) == 0 {
		output.Beside = beside(top, name)
		return output, nil, err
	}
	if layout, err = files.NewLayout(entries); err == nil {
		output.Size, output.Bytes, output.Files = layout.Size(), files.TotalSize(entries), fileNames(entries)
	}
	return output, layout, err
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
		if target, within := files.Within(filepath.Join(filepath.Dir(top), storage.MainFolder, output), entry.Link); within {
			entries[i].Link, _ = filepath.Rel(path.Dir(entry.Name), target)
		}
	}
	return slices.DeleteFunc(entries, func(entry files.Entry) bool {
		return slices.ContainsFunc(clashes, func(c replica.Clash) bool {
			return c.Other == replica.Origin{} && c.Name == path.Join(output, entry.Name)
		})
	}), err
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

// Touches reports whether name is one of the paths, or lies above or below one.
func Touches(name string, paths []string) bool {
	return slices.ContainsFunc(paths, func(other string) bool {
		_, below := files.Within(other, name)
		_, above := files.Within(name, other)
		return below || above
	})
}

func describeClashes(all []replica.Clash, output string, pods map[string]string) (problem string, conflict bool) {
	where := func(origin replica.Origin) string {
		if strings.HasPrefix(origin.Folder, storage.MainFolder+"-") {
			return "pod " + pods[origin.Node] + " (a task with a working_dir of its own)"
		}
		return "pod " + pods[origin.Node]
	}
	var count int
	for _, clash := range all {
		if !Touches(clash.Name, []string{output}) {
			continue
		}
		name := strings.ToValidUTF8(clash.Name, "?")
		switch count++; {
		case count > 1:
		case clash.Other == replica.Origin{}:
			problem = fmt.Sprintf("%q was still being written on %s, which could not send it whole", name, where(clash.Origin))
		default:
			problem, conflict = fmt.Sprintf("%q differs between %s and %s; give each task a file of its own", name, where(clash.Origin),
				where(clash.Other)), true
		}
	}
	if count > 1 {
		problem += fmt.Sprintf(" (and %d more files)", count-1)
	}
	return problem, conflict
}

// BelowAnother reports whether an output lies within another.
func BelowAnother(output string, outputs []string) bool {
	return slices.ContainsFunc(outputs, func(other string) bool {
		rest, within := files.Within(other, output)
		return within && rest != "."
	})
}
