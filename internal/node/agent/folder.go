package agent

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/node/replica"
	"github.com/rayshare/rayshare/internal/node/serve"
	"github.com/rayshare/rayshare/internal/node/storage"
	"github.com/rayshare/rayshare/internal/node/workdir"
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

// folderFor returns the folder that a process starts in, and begins to make it for the first.
func (j *localJob) folderFor(entry Entry) (*folder, error) {
	name := storage.MainFolder
	if entry.Downloaded != entry.WorkingDir && (j.Shared == "" || !slices.Contains(j.outputs, ".")) {
		name += "-" + filepath.Base(entry.Here)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.phase > node.Sealed {
		return nil, serve.ErrOver(j.id)
	}
	if j.folders[name] == nil {
		f := &folder{name: name, path: j.store.WorkFolder(j.id, name)}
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
		fromInput[e.Name] = filepath.Dir(e.Source) == j.store.Cache.Path("")
	}
	hidesImage := f.name == storage.MainFolder && entry.Downloaded == "" && slices.Contains(j.outputs, ".")
	finish := func(location string) error {
		if !hidesImage {
			return nil
		}
		return workdir.NoteImage(location, fromInput)
	}
	if j.Shared != "" {
		return j.makeShared(f, tree, finish)
	}
	if err := j.store.Cache.Unpack(f.path, tree); err != nil || len(j.outputs) == 0 {
		return err
	}
	// The head has only the inputs, unless the job has begun there.
	opened, err := replica.Open(j.store.PlaceOf(j.id, f.path, j.outputs), func(name string) bool {
		return j.first && j.head == nil && f.name == storage.MainFolder && !hidesImage && !fromInput[name]
	})
	if f.outputs = replica.NewCopy(opened, j.linkOf(f)); j.head != nil && f.name == storage.MainFolder && err == nil {
		var hub *replica.Hub
		if hub, err = j.head.HubOf(j.id, opened); err == nil && hub.Folder == opened {
			f.outputs, err = hub, finish(f.path)
		}
	}
	return err
}

// treeFor lays the inputs over what Ray would have started the process in.
func (j *localJob) treeFor(f *folder, entry Entry) (base []files.Entry, err error) {
	inputs := slices.Clone(j.inputs)
	switch {
	case entry.Downloaded != "":
		base, err = files.Scan(entry.Here)
	case !j.hasCode():
		base = workdir.ImageTree(entry.Here, j.Folder, j.onVolume(entry.Here), inputs, j.outputs)
	}
	if err != nil {
		return nil, err
	}
	if f.name != storage.MainFolder {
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
	return j.store.Cache.Overlay(j.id, base, inputs)
}

// makeShared puts a folder on the shared volume in one go, unless another node is quicker.
// In a task's own, the outputs are links to the job's.
func (j *localJob) makeShared(f *folder, tree []files.Entry, finish func(string) error) error {
	for _, output := range j.outputs {
		if f.name != storage.MainFolder && !workdir.BelowAnother(output, j.outputs) {
			tree = files.Overlay(tree, output,
				[]files.Entry{{Name: ".", Mode: fs.ModeSymlink, Link: filepath.Join(j.store.WorkFolder(j.id, storage.MainFolder), output)}})
		}
	}
	draft := filepath.Join(filepath.Dir(f.path), "draft-"+j.Agent.id+f.name)
	defer files.Remove(draft) //nolint:errcheck // what stays goes with the job
	err := os.MkdirAll(filepath.Dir(draft), 0o750)
	if err == nil {
		err = storage.UnpackFolder(draft, tree)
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

// fetch sees to it that this node has an input's pack, and holds it for a job.
func (a *Agent) fetch(ctx context.Context, job string, input node.Input) error {
	if _, found := a.store.Cache.Hold(input.Pack, job); found {
		return nil
	}
	// One at a time: the jobs of a fan-out then find what the first has fetched, and room is counted once.
	if err := a.fetching.Acquire(ctx, 1); err != nil {
		return err
	}
	defer a.fetching.Release(1)
	if _, found := a.store.Cache.Hold(input.Pack, job); found {
		return nil
	}
	if err := a.store.Cache.MakeRoom(input.Size); err != nil {
		return err
	}
	file, err := os.Create(a.store.Cache.Path(rand.Text() + ".part"))
	if err != nil {
		return err
	}
	defer os.Remove(file.Name()) //nolint:errcheck // it is gone unless something has failed
	err = a.Head.ReadPack(ctx, input, func(pack io.Reader) error {
		_, err := io.Copy(file, pack)
		return err
	})
	if err := errors.Join(err, file.Close()); err != nil {
		return fmt.Errorf("fetching the input %q from the head: %w", input.Path, err)
	}
	return a.store.Cache.Add(input.Pack, job, file.Name())
}
