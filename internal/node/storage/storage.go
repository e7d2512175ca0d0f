package storage

import (
	"context"
	"log/slog"
	"path/filepath"

	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/node/replica"
)

// MainFolder is where a job's processes start, unless they have a working_dir of their own.
const MainFolder = "work"

// Storage is what the head's part of a node agent has in common with the node's.
type Storage struct {
	*Disk
	Cache *Cache
	// Shared is a volume that all nodes have, or "".
	Shared  string
	Watcher *replica.Watcher
}

// JobFolder returns a path among a job's files on this node.
func (s *Storage) JobFolder(id string, below ...string) string {
	return filepath.Join(append([]string{s.Folder, "jobs", id}, below...)...)
}

// WorkFolder is where one of the folders is that a job's processes start in.
func (s *Storage) WorkFolder(id, name string) string {
	if s.Shared != "" {
		return filepath.Join(s.Shared, id, name)
	}
	return s.JobFolder(id, name)
}

// PlaceOf describes one of a job's folders to package replica.
func (s *Storage) PlaceOf(id, top string, outputs []string) replica.Place {
	return replica.Place{Top: top, Outputs: outputs, Scratch: s.JobFolder(id), Watcher: s.Watcher, Room: func(size int64) error {
		// Asking is not worth it for less.
		if size < 1<<20 {
			return nil
		}
		return s.Cache.MakeRoom(size)
	}}
}

// Remove removes one of a job's folders, into which a process that is being killed may still write.
func Remove(ctx context.Context, location string) {
	if err := node.Persist(ctx, node.Patience, func() error { return files.Remove(location) }); err != nil {
		slog.Warn("could not remove a job's folder", "folder", location, "error", err)
	}
}
