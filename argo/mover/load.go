package mover

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/rayshare/rayshare/internal/lib/artifact"
	"github.com/rayshare/rayshare/internal/lib/unpack"
)

const sizePoll = 20 * time.Millisecond

// Load implements artifact.Store.
func (s *Store) Load(ctx context.Context, input artifact.Artifact, path string, limit int64) (modes artifact.Modes, err error) {
	whole, driver, err := s.open(ctx, input)
	if err != nil {
		return modes, err
	}
	if modes.Top = whole.Mode; whole.RecurseMode {
		modes.Below = whole.Mode
	}
	// Drivers put temporary files beside what they load.
	downloads := path + ".downloads"
	if err := os.Mkdir(downloads, 0o700); err != nil {
		return modes, err
	}
	download := filepath.Join(downloads, "artifact")
	if err := loadWithin(ctx, downloads, limit, func() error { return driver.Load(whole, download) }); err != nil {
		return modes, err
	}
	if err = unarchive(whole.GetArchive(), download, path); errors.Is(err, unpack.ErrTooLarge) {
		err = artifact.ErrTooLarge
	}
	return modes, err
}

// loadWithin gives up once a folder has grown past limit. No driver tells a size beforehand, and a repository has none.
func loadWithin(ctx context.Context, folder string, limit int64, load func() error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	measure := func(context.Context) {
		var size int64
		// Files come and go meanwhile.
		_ = filepath.Walk(folder, func(_ string, info fs.FileInfo, err error) error {
			if err == nil && !info.IsDir() {
				size += info.Size()
			}
			return nil
		})
		if size > limit {
			cancel(artifact.ErrTooLarge)
		}
	}
	go wait.UntilWithContext(ctx, measure, sizePoll)
	return call(ctx, func() error {
		err := load()
		if measure(ctx); err == nil {
			err = context.Cause(ctx)
		}
		return err
	})
}

// unarchive follows Argo: a .tgz is recognised and a zip file is not, and an archive with one entry is that entry.
func unarchive(strategy *wfv1.ArchiveStrategy, download, path string) error {
	unpacked := download + ".unpacked"
	err := os.Mkdir(unpacked, 0o755) //nolint:gosec // this may become the job's folder
	switch {
	case err != nil:
	case strategy.None == nil && (strategy.Tar != nil || strategy.Zip == nil && isTarball(download)):
		err = readGzip(download, func(archive *gzip.Reader) error {
			if err := unpack.Tar(archive, unpacked, artifact.MaxUnpacked); err != nil {
				return err
			}
			// The checksum comes after the last file.
			_, err := io.Copy(io.Discard, io.LimitReader(archive, artifact.MaxUnpacked))
			return err
		})
	case strategy.None == nil && strategy.Zip != nil:
		err = unpack.Zip(download, unpacked, artifact.MaxUnpacked)
	default:
		return os.Rename(download, path)
	}
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(unpacked)
	if len(entries) == 1 {
		unpacked = filepath.Join(unpacked, entries[0].Name())
	}
	return errors.Join(err, os.Rename(unpacked, path))
}

func isTarball(path string) bool {
	return readGzip(path, func(archive *gzip.Reader) error {
		_, err := tar.NewReader(archive).Next()
		return err
	}) == nil
}

func readGzip(path string, read func(*gzip.Reader) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // it was only read
	contents, err := gzip.NewReader(file)
	if err != nil {
		return err
	}
	return read(contents)
}
