package submitter

import (
	"context"
	"errors"

	"github.com/rayshare/rayshare/internal/artifact"
	"github.com/rayshare/rayshare/internal/checkpoint"
	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/node"
)

// ErrNotFound means that a store answers, and lacks the artifact.
var ErrNotFound = errors.New("the store does not have it")

// Store reads and writes an engine's artifacts.
type Store interface {
	// Open finds an input. Its bytes are counted on meter as they are read.
	Open(ctx context.Context, input artifact.Artifact, meter *node.Meter) (Input, error)
	// Save stores a file or a folder, which has at most size bytes as a tar file.
	Save(ctx context.Context, output artifact.Artifact, tree files.Source, size int64) error
	// Check fails with ErrNotFound unless the job has written an output that goes by reference. It may know that it is a folder.
	Check(ctx context.Context, output artifact.Artifact) (folder bool, err error)
	// Folder returns the objects under a key.
	Folder(artifact.Artifact) checkpoint.Store
}

// Top is the name under which a Tree has what is no archive.
const Top = "contents"

// Input is an artifact that has yet to be read.
type Input struct {
	// Version, if the store has one, changes whenever the tree does, and differs from that of any other.
	Version string
	// Tree is the archive's. If it has one entry at its top, that is the input. It may fail with ErrNotFound.
	Tree files.Source
	// Least is a size that the tree is known to reach.
	Least int64
	Modes node.Modes
	// CheckAccess, if set, fails unless Tree could be read. Without it, Open has shown that.
	CheckAccess func() error
}
