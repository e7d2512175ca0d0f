// Package checkpoint saves a job's checkpoints while it runs, and gives them to its retry. The node agent says when they are whole.
package checkpoint

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/node"
)

// manifestName is the object that says what the saved state is. It is written last, and so makes a save count.
const manifestName, manifestVersion = "state.json", 1

// Store is a folder of objects that outlasts a step's attempts.
type Store interface {
	// Get fails with fs.ErrNotExist if the store answers, and lacks the object.
	Get(ctx context.Context, name string, read func(io.Reader) error) error
	// Put makes an object appear whole or not at all.
	Put(ctx context.Context, name string, size int64, contents io.Reader) error
	Delete(ctx context.Context, name string) error
	// Clear deletes all that the folder has.
	Clear(ctx context.Context) error
}

// manifest lists a saved state. Each save adds one pack, with the files that have changed.
type manifest struct {
	Version int         `json:"version"`
	Saved   time.Time   `json:"saved"`
	Files   []node.File `json:"files"`
}

func (m manifest) packs() []string {
	packs := map[string]bool{}
	for _, file := range m.Files {
		packs[file.Pack] = true
	}
	delete(packs, "")
	return slices.Sorted(maps.Keys(packs))
}

// Keeper saves the checkpoints of one job. It is not safe for concurrent use.
type Keeper struct {
	Store Store
	Node  node.Client
	Job   string
	// Folder is their path in the job's folder.
	Folder   string
	Interval time.Duration

	// saved is nil until the store has been read, and whenever it may have changed unseen.
	saved *manifest
	// digest is that of the last snapshot that was dealt with.
	digest string
}

func (k *Keeper) load(ctx context.Context) error {
	if k.saved != nil {
		return nil
	}
	stored := &manifest{Version: manifestVersion}
	err := k.Store.Get(ctx, manifestName, func(r io.Reader) error { return json.NewDecoder(r).Decode(stored) })
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case stored.Version != manifestVersion:
		return fmt.Errorf("they have format version %d, which needs a newer rayshare", stored.Version)
	}
	k.saved = stored
	return nil
}

// Restore gives the head the saved state, as an input of the job, and says when that was saved. With none, the folder is empty.
func (k *Keeper) Restore(ctx context.Context, meter *node.Meter) (input node.Input, saved time.Time, err error) {
	input = node.Input{Pack: node.OncePrefix + rand.Text(), Path: k.Folder}
	if err = k.load(ctx); err == nil {
		var size int64
		for _, file := range k.saved.Files {
			size += file.Size
		}
		meter.Begin("loading the checkpoints", size)
		saved = k.saved.Saved
		_, err = k.Node.EnsurePack(ctx, k.Job, input.Pack, size, meter.Count(k.tree(ctx)).Under("checkpoints"))
	}
	if err == nil {
		err = k.Node.TellSaving(ctx, k.Job, node.Saving{Active: true})
	}
	if err != nil {
		return input, saved, fmt.Errorf("the step's checkpoints could not be loaded: %w", err)
	}
	return input, saved, nil
}

func (k *Keeper) tree(ctx context.Context) files.Source {
	return func(sink files.Sink) error {
		bare, lacking := []files.Entry{{Name: ".", Mode: files.FolderMode}}, map[string]string{}
		for _, file := range k.saved.Files {
			if name := string(file.Name); file.Pack != "" {
				lacking[name] = file.Pack
			} else if name != "." {
				bare = append(bare, files.Entry{Name: name, Mode: file.Mode, ModTime: time.Unix(0, file.Modified), Link: string(file.Link)})
			}
		}
		err := files.From(bare)(sink)
		for _, pack := range k.saved.packs() {
			if err != nil {
				return err
			}
			err = k.Store.Get(ctx, pack, func(r io.Reader) error {
				return files.ReadTar(r)(func(entry files.Entry, contents io.Reader) error {
					if lacking[entry.Name] != pack {
						return nil
					}
					delete(lacking, entry.Name)
					return sink(entry, contents)
				})
			})
		}
		if err == nil && len(lacking) > 0 {
			return fmt.Errorf("the store lacks %d of their files", len(lacking))
		}
		return err
	}
}

// plan returns the state that a snapshot stands for, and the files of it that have to go into a new pack.
// It has none if a file that is open has shrunk, and so is no log.
func (k *Keeper) plan(snapshot node.Snapshot, pack string) (next *manifest, changed [][]byte) {
	before := map[string]node.File{}
	for _, file := range k.saved.Files {
		before[string(file.Name)] = file
	}
	next = &manifest{Version: manifestVersion, Saved: time.Now().UTC()}
	for _, file := range snapshot.Files {
		switch old, known := before[string(file.Name)]; {
		case file.Open && file.Size < old.Size:
			return nil, nil
		case file.Open && !known:
			continue
		case file.Open, old.Pack != "" && old.Mode == file.Mode && old.Size == file.Size && old.Modified == file.Modified:
			file = old
		case file.Mode.IsRegular():
			file.Pack, changed = pack, append(changed, file.Name)
		}
		next.Files = append(next.Files, file)
	}
	return next, changed
}

// save stores a snapshot, unless the folder changes first or stands says that it must not count.
func (k *Keeper) save(ctx context.Context, snapshot node.Snapshot, stands func() error) error {
	if err := k.load(ctx); err != nil {
		return err
	}
	name, earlier := strings.ToLower(rand.Text())+".tar", k.saved
	next, changed := k.plan(snapshot, name)
	same := func(a, b node.File) bool {
		return bytes.Equal(a.Name, b.Name) && a.Mode == b.Mode && bytes.Equal(a.Link, b.Link)
	}
	if next == nil || len(changed) == 0 && (slices.EqualFunc(next.Files, earlier.Files, same) || len(next.Files)+len(earlier.Files) <= 1) {
		k.digest = snapshot.Digest
		return nil
	}
	if len(changed) > 0 {
		pack, err := k.Node.Cut(ctx, k.Job, node.Cut{Digest: snapshot.Digest, Names: changed})
		if err != nil || pack.Pack == "" {
			return cmp.Or(err, errOvertaken)
		}
		if err := k.Node.ReadPack(ctx, pack, func(r io.Reader) error { return k.Store.Put(ctx, name, pack.Size, r) }); err != nil {
			return err
		}
	}
	text, err := json.Marshal(next)
	if err := cmp.Or(err, stands()); err != nil {
		// What stays goes when the step has succeeded.
		_ = k.Store.Delete(ctx, name)
		return err
	}
	// A write that seems lost may have arrived.
	if err := k.Store.Put(ctx, manifestName, int64(len(text)), bytes.NewReader(text)); err != nil {
		k.saved = nil
		return err
	}
	k.saved, k.digest = next, snapshot.Digest
	for _, pack := range earlier.packs() {
		if !slices.Contains(next.packs(), pack) {
			_ = k.Store.Delete(ctx, pack)
		}
	}
	return nil
}

var errOvertaken = errors.New("the job has changed them again")
