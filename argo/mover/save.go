package mover

import (
	"archive/zip"
	"bufio"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/argoproj/argo-workflows/v3/util/archive"
	"k8s.io/utils/ptr"

	"github.com/rayshare/rayshare/argo/artifacts"
	"github.com/rayshare/rayshare/internal/lib/artifact"
	"github.com/rayshare/rayshare/internal/lib/unpack"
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
		switch strategy := whole.GetArchive(); {
		case strategy.None == nil:
			saved, err = pack(strategy, saved)
		case whole.S3 == nil:
			// S3's driver skips links. Others follow them, also to this pod's credentials.
			err = unpack.CheckLinks(folder)
		}
		if err != nil {
			return err
		}
		return driver.Save(saved, whole)
	})
}

// pack returns an archive of path, which is alone in its folder.
func pack(strategy *wfv1.ArchiveStrategy, path string) (string, error) {
	folder := filepath.Dir(path)
	name, write := folder+".tgz", func(out io.Writer) error {
		return archive.TarGzToWriter(path, int(ptr.Deref(ptr.Deref(strategy.Tar, wfv1.TarStrategy{}).CompressionLevel, gzip.DefaultCompression)), out)
	}
	if strategy.Zip != nil {
		// Argo's own writer drops modes, and makes an empty file of a link.
		name, write = folder+".zip", func(out io.Writer) error {
			entries := zip.NewWriter(out)
			if err := entries.AddFS(os.DirFS(folder)); err != nil {
				return fmt.Errorf("%w; for links and names that are not UTF-8, use archive.tar", err)
			}
			return entries.Close()
		}
	}
	file, err := os.Create(name)
	if err != nil {
		return "", err
	}
	// Argo's writer drops the errors of its last writes, and this remembers them.
	buffered := bufio.NewWriterSize(file, 1<<20)
	return name, errors.Join(write(buffered), buffered.Flush(), file.Close())
}
