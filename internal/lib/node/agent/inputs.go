package agent

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"

	"github.com/rayshare/rayshare/internal/lib/files"
	"github.com/rayshare/rayshare/internal/lib/node"
)

// fetch sees to it that this node has an input's pack, and holds it for a job.
func (a *Agent) fetch(ctx context.Context, job string, input node.Input) error {
	if _, found := a.cache.hold(input.Pack, job); found {
		return nil
	}
	// One at a time: the jobs of a fan-out then find what the first has fetched, and room is counted once.
	if err := a.fetching.Acquire(ctx, 1); err != nil {
		return err
	}
	defer a.fetching.Release(1)
	if _, found := a.cache.hold(input.Pack, job); found {
		return nil
	}
	if err := a.cache.makeRoom(input.Size); err != nil {
		return err
	}
	file, err := os.Create(a.cache.path(rand.Text() + ".part"))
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
	return a.cache.add(input.Pack, job, file.Name())
}

func (a *Agent) treeOf(job string, inputs []node.Input) ([]files.Entry, error) {
	return a.overlay(job, nil, inputs)
}

// overlay returns a tree with inputs in their places, of packs that this node has.
func (a *Agent) overlay(job string, tree []files.Entry, inputs []node.Input) ([]files.Entry, error) {
	for _, input := range inputs {
		if _, found := a.cache.hold(input.Pack, job); !found {
			return nil, node.Refuse(http.StatusConflict, "something has changed the node agent's copy of the input %q", input.Path)
		}
		entries, err := files.Index(a.cache.path(input.Pack))
		if err != nil {
			return nil, fmt.Errorf("the input %q: %w", input.Path, err)
		}
		if entries = files.Unwrap(entries); input.Path == "." && !entries[0].Mode.IsDir() {
			return nil, node.Refuse(http.StatusConflict, `the input with the path "." is a single file or a link, so its path must be a name, such as main.py`)
		}
		for i := range entries {
			mode := input.Below
			if i == 0 {
				mode = input.Top
			}
			if mode != nil {
				entries[i].Mode = entries[i].Mode.Type() | fs.FileMode(*mode).Perm() //nolint:gosec // Perm drops the other bits
			}
		}
		tree = files.Overlay(tree, input.Path, entries)
	}
	return tree, nil
}

// unpack makes a folder of a tree, if there is room.
func (a *Agent) unpack(location string, tree []files.Entry) error {
	// A job without files starts also on a disk that is nearly full.
	if size := files.TotalSize(tree); size > 0 {
		const leastOnDisk = 4 << 10
		if err := a.cache.makeRoom(size + leastOnDisk*int64(len(tree))); err != nil {
			return err
		}
	}
	return unpackFolder(location, tree)
}

func unpackFolder(location string, tree []files.Entry) error {
	return files.Unpack(location, files.From(append([]files.Entry{{Name: ".", Mode: files.FolderMode}}, tree...)))
}
