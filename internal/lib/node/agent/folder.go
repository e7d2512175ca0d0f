package agent

import (
	"context"
	"encoding/gob"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/rayshare/rayshare/internal/lib/files"
	"github.com/rayshare/rayshare/internal/lib/node"
	"github.com/rayshare/rayshare/internal/lib/node/replica"
)

const (
	// mainFolder is where a job's processes start, unless they have a working_dir of their own.
	mainFolder = "work"
	// imageStamps lies beside it if the whole folder is an output, which does not mean the image's files.
	imageStamps = "image"
)

// folder is one of a job's folders on this node.
type folder struct {
	name, path string
	made       *task
	// outputs is nil if the job has none, or the folder is on the shared volume.
	outputs sharer
	// These are set while it gets other nodes' changes. The job's lock talking guards them.
	caughtUp      *task
	stopFollowing func()
	// whole has the files that were finished when Ray was told to end.
	whole map[string]files.Stamp
}

// sharer is a *replica.Hub or a *replica.Copy.
type sharer interface {
	Share(ctx context.Context, all bool, chooser replica.Chooser) (replica.Receipt, error)
	Settle(replica.Receipt) bool
	Closed() map[string]files.Stamp
	Close()
}

// workFolder is where one of the folders is that a job's processes start in.
func (a *Agent) workFolder(id, name string) string {
	if a.Shared != "" {
		return filepath.Join(a.Shared, id, name)
	}
	return a.jobFolder(id, name)
}

// folderFor returns the folder that a process starts in, and begins to make it for the first.
func (j *localJob) folderFor(entry Entry) (*folder, error) {
	name := mainFolder
	if entry.Downloaded != entry.WorkingDir && (j.Shared == "" || !slices.Contains(j.outputs, ".")) {
		name += "-" + filepath.Base(entry.Here)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.phase > node.Sealed {
		return nil, errOver(j.id)
	}
	if j.folders[name] == nil {
		f := &folder{name: name, path: j.workFolder(j.id, name)}
		j.folders[name], f.made = f, j.start(func() error { return j.make(f, entry) })
	}
	return j.folders[name], nil
}

func (j *localJob) make(f *folder, entry Entry) error {
	if _, err := os.Stat(f.path); err == nil && j.Shared != "" {
		return nil
	}
	tree, err := j.treeFor(f, entry)
	if err != nil {
		return err
	}
	fromInput := map[string]bool{}
	for _, e := range tree {
		fromInput[e.Name] = filepath.Dir(e.Source) == j.cache.folder
	}
	hidesImage := f.name == mainFolder && entry.Downloaded == "" && slices.Contains(j.outputs, ".")
	finish := func(location string) error {
		if !hidesImage {
			return nil
		}
		return noteImage(location, fromInput)
	}
	if j.Shared != "" {
		return j.makeShared(f, tree, finish)
	}
	if err := j.unpack(f.path, tree); err != nil || len(j.outputs) == 0 {
		return err
	}
	// The head has only the inputs, unless the job has begun there.
	opened, err := replica.Open(j.placeOf(j.id, f.path, j.outputs), func(name string) bool {
		return j.first && j.head == nil && f.name == mainFolder && !hidesImage && !fromInput[name]
	})
	if f.outputs = replica.NewCopy(opened, j.linkOf(f)); j.head != nil && f.name == mainFolder && err == nil {
		var hub *replica.Hub
		if hub, err = j.head.hubOf(j.id, opened); err == nil && hub.Folder == opened {
			f.outputs, err = hub, finish(f.path)
		}
	}
	return err
}

func (a *Agent) placeOf(id, top string, outputs []string) replica.Place {
	return replica.Place{Top: top, Outputs: outputs, Scratch: a.jobFolder(id), Watcher: a.watcher, Room: func(size int64) error {
		// Asking is not worth it for less.
		if size < 1<<20 {
			return nil
		}
		return a.cache.makeRoom(size)
	}}
}

// treeFor lays the inputs over what Ray would have started the process in.
func (j *localJob) treeFor(f *folder, entry Entry) (base []files.Entry, err error) {
	inputs := slices.Clone(j.inputs)
	switch {
	case entry.Downloaded != "":
		base, err = files.Scan(entry.Here)
	case !j.hasCode():
		base = imageTree(entry.Here, j.Folder, j.onVolume(entry.Here), inputs, j.outputs)
	}
	if err != nil {
		return nil, err
	}
	if f.name != mainFolder {
		// The driver may have uploaded its own folder, with inputs that it has changed.
		inputs = slices.DeleteFunc(inputs, func(input node.Input) bool {
			return slices.ContainsFunc(base, func(e files.Entry) bool { return e.Name == input.Path })
		})
	}
	for _, input := range inputs {
		if err := j.fetch(j.ctx, j.id, input); err != nil {
			return nil, err
		}
	}
	return j.overlay(j.id, base, inputs)
}

// makeShared puts a folder on the shared volume in one go, unless another node is quicker. In a task's own, the outputs are links to the job's.
func (j *localJob) makeShared(f *folder, tree []files.Entry, finish func(string) error) error {
	for _, output := range j.outputs {
		if f.name != mainFolder && !belowAnother(output, j.outputs) {
			tree = files.Overlay(tree, output, []files.Entry{{Name: ".", Mode: fs.ModeSymlink, Link: filepath.Join(j.workFolder(j.id, mainFolder), output)}})
		}
	}
	draft := filepath.Join(filepath.Dir(f.path), "draft-"+j.Agent.id+f.name)
	defer files.Remove(draft) //nolint:errcheck // what stays goes with the job
	err := os.MkdirAll(filepath.Dir(draft), 0o750)
	if err == nil {
		err = unpackFolder(draft, tree)
	}
	if err == nil {
		err = finish(draft)
	}
	if err == nil {
		if err = os.Rename(draft, f.path); errors.Is(err, fs.ErrExist) {
			return nil
		}
	}
	return err
}

func belowAnother(output string, outputs []string) bool {
	return slices.ContainsFunc(outputs, func(other string) bool {
		rest, within := files.Within(other, output)
		return within && rest != "."
	})
}

// noteImage writes down which files of a new folder are the image's.
func noteImage(location string, fromInput map[string]bool) error {
	entries, err := files.Scan(location)
	if err != nil {
		return err
	}
	stamps := map[string]files.Stamp{}
	for _, entry := range entries[1:] {
		if !fromInput[entry.Name] {
			stamps[entry.Name] = entry.Stamp
		}
	}
	file, err := os.Create(filepath.Join(filepath.Dir(location), imageStamps))
	if err != nil {
		return err
	}
	return errors.Join(gob.NewEncoder(file).Encode(stamps), file.Close())
}

// withoutImage takes out of a whole folder what is still as the image has it.
func withoutImage(top string, entries []files.Entry) ([]files.Entry, error) {
	file, err := os.Open(filepath.Join(filepath.Dir(top), imageStamps))
	if errors.Is(err, fs.ErrNotExist) {
		return entries, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // it was only read
	var stamps map[string]files.Stamp
	if err := gob.NewDecoder(file).Decode(&stamps); err != nil {
		return nil, err
	}
	kept := map[string]bool{".": true}
	for _, entry := range entries {
		for name := entry.Name; stamps[entry.Name] != entry.Stamp && !kept[name]; name = path.Dir(name) {
			kept[name] = true
		}
	}
	return slices.DeleteFunc(entries, func(entry files.Entry) bool { return !kept[entry.Name] }), nil
}
