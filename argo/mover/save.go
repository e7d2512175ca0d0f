package mover

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"k8s.io/utils/ptr"

	"github.com/rayshare/rayshare/argo/artifacts"
	"github.com/rayshare/rayshare/internal/lib/artifact"
)

// Save implements artifact.Store. It moves path away.
func (s *Store) Save(ctx context.Context, output artifact.Artifact, path string) error {
	whole, driver, err := s.open(ctx, output)
	if err != nil {
		return err
	}
	scratch := path + ".saving"
	defer os.RemoveAll(scratch) //nolint:errcheck // it only frees room early
	// The name is the archive's one entry, and tells a store the content's type.
	folder, name := filepath.Join(scratch, "contents"), artifacts.BaseName(*whole)
	if key, _ := whole.GetKey(); whole.Path == "" {
		name = filepath.Base(key)
	}
	saved := filepath.Join(folder, name)
	if err := errors.Join(os.MkdirAll(folder, 0o700), os.Rename(path, saved)); err != nil {
		return err
	}
	return call(ctx, func() (err error) {
		if strategy := whole.GetArchive(); strategy.None == nil {
			if saved, err = archive(strategy, folder); err != nil {
				return err
			}
		}
		return driver.Save(saved, whole)
	})
}

// archive returns a file beside folder that has its contents.
func archive(strategy *wfv1.ArchiveStrategy, folder string) (string, error) {
	name, write := folder+".zip", func(out io.Writer) error {
		entries := zip.NewWriter(out)
		return errors.Join(entries.AddFS(os.DirFS(folder)), entries.Close())
	}
	if strategy.Zip == nil {
		name, write = folder+".tgz", func(out io.Writer) error {
			level := ptr.Deref(ptr.Deref(strategy.Tar, wfv1.TarStrategy{}).CompressionLevel, gzip.DefaultCompression)
			compressed, err := gzip.NewWriterLevel(out, int(level))
			if err != nil {
				return err
			}
			entries := tar.NewWriter(compressed)
			return errors.Join(entries.AddFS(os.DirFS(folder)), entries.Close(), compressed.Close())
		}
	}
	file, err := os.Create(name)
	if err != nil {
		return "", err
	}
	buffered := bufio.NewWriterSize(file, 1<<20)
	return name, errors.Join(write(buffered), buffered.Flush(), file.Close())
}
