package storage

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/node"
)

// Cache has a node's packs. Jobs get copies of what they hold, so none can change another's.
type Cache struct {
	folder string
	disk   *Disk

	mu    sync.Mutex
	packs map[string]*pack
}

type pack struct {
	stamp files.Stamp
	// holders need it, so it stays whatever the disk says.
	holders map[string]bool
	used    time.Time
}

// NewCache returns an empty one.
func NewCache(folder string, disk *Disk) *Cache {
	return &Cache{folder: folder, disk: disk, packs: map[string]*pack{}}
}

// Path returns where a pack is.
func (c *Cache) Path(name string) string { return filepath.Join(c.folder, name) }

// Hold keeps a pack for a job and returns its size, or reports that the cache lacks it.
func (c *Cache) Hold(name, job string) (int64, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.intact(name)
	if p == nil {
		return 0, false
	}
	p.holders[job] = true
	return p.stamp.Size, true
}

// Has reports whether a pack is there.
func (c *Cache) Has(name string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.intact(name) != nil
}

// intact drops a pack that has been touched: jobs run as the same user.
func (c *Cache) intact(name string) *pack {
	p := c.packs[name]
	if p == nil {
		return nil
	}
	if info, err := os.Lstat(c.Path(name)); err != nil || files.StampOf(info) != p.stamp {
		c.drop(name)
		return nil
	}
	return p
}

// Add moves a file into the cache, and keeps it for a job.
func (c *Cache) Add(name, job, file string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := c.intact(name); p != nil {
		p.holders[job] = true
		return os.Remove(file)
	}
	if err := os.Chmod(file, 0o400); err != nil {
		return err
	}
	if err := os.Rename(file, c.Path(name)); err != nil {
		return err
	}
	info, err := os.Lstat(c.Path(name))
	if err == nil {
		c.packs[name] = &pack{stamp: files.StampOf(info), holders: map[string]bool{job: true}}
	}
	return err
}

// Unhold ends a job's holds.
func (c *Cache) Unhold(job string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, p := range c.packs {
		if !p.holders[job] {
			continue
		}
		delete(p.holders, job)
		if p.used = time.Now(); len(p.holders) == 0 && strings.HasPrefix(name, node.OncePrefix) {
			c.drop(name)
		}
	}
}

func (c *Cache) drop(name string) {
	// If it stays, the next pack of its name replaces it.
	_ = os.Remove(c.Path(name))
	delete(c.packs, name)
}

// evictWhile drops the packs that no job holds, those unused for longest first, for as long as tight says.
// That is told their size together.
func (c *Cache) evictWhile(tight func(idle int64) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var size int64
	idle := slices.DeleteFunc(slices.Collect(maps.Keys(c.packs)), func(name string) bool { return len(c.packs[name].holders) > 0 })
	for _, name := range idle {
		size += c.packs[name].stamp.Size
	}
	slices.SortFunc(idle, func(a, b string) int { return c.packs[a].used.Compare(c.packs[b].used) })
	for ; len(idle) > 0 && tight(size); idle = idle[1:] {
		size -= c.packs[idle[0]].stamp.Size
		c.drop(idle[0])
	}
}

// Trim drops idle packs while they crowd the disk.
func (c *Cache) Trim() { c.evictWhile(c.disk.CrowdedBy) }

// MakeRoom fails unless size more bytes fit, if need be in place of idle packs.
func (c *Cache) MakeRoom(size int64) error {
	if c.disk.Room(size) >= size {
		return nil
	}
	c.evictWhile(func(idle int64) bool {
		room := c.disk.Room(size)
		return room < size && room+idle >= size
	})
	if c.disk.Room(size) < size {
		return c.disk.refuse(size)
	}
	return nil
}

// Overlay returns a tree with inputs in their places, of packs that this node has.
func (c *Cache) Overlay(job string, tree []files.Entry, inputs []node.Input) ([]files.Entry, error) {
	for _, input := range inputs {
		if _, found := c.Hold(input.Pack, job); !found {
			return nil, node.Refuse(http.StatusConflict, "something has changed the node agent's copy of the input %q", input.Path)
		}
		entries, err := files.Index(c.Path(input.Pack))
		if err != nil {
			return nil, fmt.Errorf("the input %q: %w", input.Path, err)
		}
		if entries = files.Unwrap(entries); input.Path == "." && !entries[0].Mode.IsDir() {
			return nil, node.Refuse(http.StatusConflict,
				`the input with the path "." is a single file or a link, so its path must be a name, such as main.py`)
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

// Unpack makes a folder of a tree, if there is room.
func (c *Cache) Unpack(location string, tree []files.Entry) error {
	// A job without files starts also on a disk that is nearly full.
	if size := files.TotalSize(tree); size > 0 {
		const leastOnDisk = 4 << 10
		if err := c.MakeRoom(size + leastOnDisk*int64(len(tree))); err != nil {
			return err
		}
	}
	return UnpackFolder(location, tree)
}

// UnpackFolder is Unpack without a look at the room.
func UnpackFolder(location string, tree []files.Entry) error {
	return files.Unpack(location, files.From(append([]files.Entry{{Name: ".", Mode: files.FolderMode}}, tree...)))
}

// Write makes a pack of files, which goes once its holder lets go of it.
func (c *Cache) Write(holder string, entries []files.Entry) (pack node.Input, err error) {
	if err := c.MakeRoom(files.TotalSize(entries)); err != nil {
		return pack, err
	}
	pack.Pack = node.OncePrefix + rand.Text()
	file, err := os.Create(c.Path(pack.Pack + ".part"))
	if err != nil {
		return pack, err
	}
	defer os.Remove(file.Name()) //nolint:errcheck // it is gone unless something has failed
	if err := errors.Join(files.WritePack(file, files.From(entries)), file.Close()); err != nil {
		return pack, err
	}
	err = c.Add(pack.Pack, holder, file.Name())
	pack.Size, _ = c.Hold(pack.Pack, holder)
	return pack, err
}
