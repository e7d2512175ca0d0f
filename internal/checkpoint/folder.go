package checkpoint

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/rayshare/rayshare/internal/files"
)

// Folder is a Store on this machine's disk.
type Folder string

// Get implements Store.
func (f Folder) Get(_ context.Context, name string, read func(io.Reader) error) error {
	file, err := os.Open(filepath.Join(string(f), name))
	if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // it was only read
	return read(file)
}

// Put implements Store.
func (f Folder) Put(_ context.Context, name string, _ int64, contents io.Reader) error {
	if err := os.MkdirAll(string(f), files.FolderMode.Perm()); err != nil {
		return err
	}
	file, err := os.CreateTemp(string(f), "arriving-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name()) //nolint:errcheck // it is gone unless something has failed
	_, err = io.Copy(file, contents)
	// The machine may be lost with the cluster.
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), filepath.Join(string(f), name))
}

// Delete implements Store.
func (f Folder) Delete(_ context.Context, name string) error {
	return os.Remove(filepath.Join(string(f), name))
}

// Clear implements Store.
func (f Folder) Clear(context.Context) error { return os.RemoveAll(string(f)) }
