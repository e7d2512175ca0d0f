package agent

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rayshare/rayshare/internal/lib/files"
	"github.com/rayshare/rayshare/internal/lib/node"
)

// cache has a node's packs. Jobs get copies of what they hold, so none can change another's.
type cache struct {
	folder string
	disk   *disk

	mu    sync.Mutex
	packs map[string]*pack
}

type pack struct {
	stamp files.Stamp
	// holders need it, so it stays whatever the disk says.
	holders map[string]bool
	used    time.Time
}

func newCache(folder string, disk *disk) *cache {
	return &cache{folder: folder, disk: disk, packs: map[string]*pack{}}
}

func (c *cache) path(name string) string { return filepath.Join(c.folder, name) }

// hold keeps a pack for a job and returns its size, or reports that the cache lacks it.
func (c *cache) hold(name, job string) (int64, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.intact(name)
	if p == nil {
		return 0, false
	}
	p.holders[job] = true
	return p.stamp.Size, true
}

func (c *cache) has(name string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.intact(name) != nil
}

// intact drops a pack that has been touched: jobs run as the same user.
func (c *cache) intact(name string) *pack {
	p := c.packs[name]
	if p == nil {
		return nil
	}
	if info, err := os.Lstat(c.path(name)); err != nil || files.StampOf(info) != p.stamp {
		c.drop(name)
		return nil
	}
	return p
}

// add moves a file into the cache, and keeps it for a job.
func (c *cache) add(name, job, file string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := c.intact(name); p != nil {
		p.holders[job] = true
		return os.Remove(file)
	}
	if err := os.Chmod(file, 0o400); err != nil {
		return err
	}
	if err := os.Rename(file, c.path(name)); err != nil {
		return err
	}
	info, err := os.Lstat(c.path(name))
	if err == nil {
		c.packs[name] = &pack{stamp: files.StampOf(info), holders: map[string]bool{job: true}}
	}
	return err
}

// release ends a job's holds.
func (c *cache) release(job string) {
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

func (c *cache) drop(name string) {
	// If it stays, the next pack of its name replaces it.
	_ = os.Remove(c.path(name))
	delete(c.packs, name)
}

// evictWhile drops the packs that no job holds, those unused for longest first, for as long as tight says. That is told their size together.
func (c *cache) evictWhile(tight func(idle int64) bool) {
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

func (c *cache) trim() { c.evictWhile(c.disk.crowdedBy) }

// makeRoom fails unless size more bytes fit, if need be in place of idle packs.
func (c *cache) makeRoom(size int64) error {
	if c.disk.room(size) >= size {
		return nil
	}
	c.evictWhile(func(idle int64) bool {
		room := c.disk.room(size)
		return room < size && room+idle >= size
	})
	if c.disk.room(size) < size {
		return c.disk.refuse(size)
	}
	return nil
}
