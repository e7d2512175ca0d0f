// Package snapshot finds the moments at which a job's checkpoints are whole: no file is half written, and the job is not
// between two files of one checkpoint. A job says neither, so this goes by which files are open, and by its pauses.
package snapshot

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/node/proc"
	"github.com/rayshare/rayshare/internal/node/serve"
)

// closeLook is how often a file's writer is looked at. One that closes a file and then ends takes longer than that.
const closeLook = 20 * time.Millisecond

// Writers knows which files in a folder on this node are unfinished: open for writing, or left so by a process that has died.
type Writers struct {
	Folder string

	digest string
	// open has each open file's writer, and torn the stamp that a file was left with.
	open map[string]writer
	torn map[string]files.Stamp
}

type writer struct {
	proc.Process
	// stamp is the file's at the last look. python is set for a program that does not end by closing its file.
	stamp  files.Stamp
	python bool
}

// Follow calls tell with the unfinished files whenever they differ from what it last took, until ctx ends.
func (w *Writers) Follow(ctx context.Context, tell func(names [][]byte) error) {
	var told []string
	for wait := time.Duration(0); serve.Pause(ctx, wait, nil); {
		began := time.Now()
		if names := w.Look(); !slices.Equal(names, told) && tell(asBytes(names)) == nil {
			told = names
		}
		if wait = max(scanPause, 10*time.Since(began)); len(w.open) > 0 {
			for until := time.Now().Add(wait); time.Now().Before(until) && serve.Pause(ctx, closeLook, nil); {
				w.followWriters()
			}
			wait = 0
		}
	}
}

func asBytes(names []string) (all [][]byte) {
	for _, name := range names {
		all = append(all, []byte(name))
	}
	return all
}

// Look returns the unfinished files, sorted. It searches the processes only if something has changed, since that is slow.
func (w *Writers) Look() []string {
	w.followWriters()
	entries, _ := files.Scan(w.Folder)
	if digest := digestOf(entries); digest != w.digest {
		w.digest, w.open = digest, map[string]writer{}
		writing, torn := proc.Writers(), map[string]files.Stamp{}
		for _, entry := range entries {
			if p, found := writing[entry.Source]; found {
				program := filepath.Base(p.Command()[0])
				w.open[entry.Name] = writer{p, entry.Stamp, strings.HasPrefix(program, "python") || strings.HasPrefix(program, "ray::")}
			} else if w.torn[entry.Name] == entry.Stamp {
				torn[entry.Name] = entry.Stamp
			}
		}
		w.torn = torn
	}
	return slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(w.open)), maps.Keys(w.torn))))
}

func (w *Writers) followWriters() {
	top, _ := filepath.EvalSymlinks(w.Folder)
	writing := map[proc.Process][]string{}
	for name, by := range w.open {
		if _, known := writing[by.Process]; !known {
			writing[by.Process] = by.Writing()
		}
		location := filepath.Join(top, name)
		if slices.Contains(writing[by.Process], location) {
			continue
		}
		// A process that is being killed has closed its files some time before it has ended.
		if info, err := os.Lstat(location); err == nil && by.Ending() && (by.python || files.StampOf(info) == by.stamp) {
			w.torn[name] = files.StampOf(info)
		}
		// Another process may have it open too.
		delete(w.open, name)
		w.digest = ""
	}
}

func digestOf(entries []files.Entry) string {
	sum := sha256.New()
	for _, entry := range entries {
		_, _ = fmt.Fprintf(sum, "%q %v\n", entry.Name, entry.Stamp)
	}
	return hex.EncodeToString(sum.Sum(nil))
}
