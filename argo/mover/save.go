package mover

import (
	"cmp"
	"context"
	"io"
	"os"
	"path/filepath"
	"runtime"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	s3driver "github.com/argoproj/argo-workflows/v3/workflow/artifacts/s3"
	"github.com/klauspost/pgzip"
	"k8s.io/utils/ptr"

	"github.com/rayshare/rayshare/argo/artifacts"
	"github.com/rayshare/rayshare/internal/artifact"
	"github.com/rayshare/rayshare/internal/files"
)

// gzipBlock and maxGzipThreads bound the memory for compressing.
const gzipBlock, maxGzipThreads = 512 << 10, 8

// Save implements submitter.Store.
func (s *Store) Save(ctx context.Context, output artifact.Artifact, tree files.Source, size int64) error {
	whole, driver, err := s.open(ctx, output)
	if err != nil {
		return err
	}
	// The name is the archive's one entry, and tells a store the content's type.
	name := artifacts.BaseName(*whole.Artifact)
	if key, _ := whole.GetKey(); whole.Path == "" {
		name = filepath.Base(key)
	}
	name, archive := archiver(whole.GetArchive(), name, tree)
	if inner, isS3 := unwrap(driver).(*s3driver.ArtifactDriver); isS3 {
		b, err := openBucket(ctx, inner, whole)
		if err == nil {
			err = b.create(ctx, whole.S3.CreateBucketIfNotPresent)
		}
		switch {
		case err != nil:
			return err
		case archive != nil:
			return b.put(ctx, whole.S3.Key, name, size, archive)
		}
		return b.putTree(ctx, whole.S3.Key, name, tree, func(link string) {
			s.note("output artifact %s lacks %q, since S3 has no links; use an archive to keep them", whole.Name, link)
		})
	}
	folder, err := os.MkdirTemp(s.scratch, "")
	if err != nil {
		return err
	}
	defer files.Remove(folder) //nolint:errcheck // it only frees room early
	location := filepath.Join(folder, name)
	if err := filling(ctx, folder, nil, func() error {
		if archive != nil {
			return writeFile(location, archive)
		}
		if err := files.Unpack(location, tree); err != nil {
			return err
		}
		// The drivers follow links, also to this pod's credentials.
		return files.CheckLinks(folder)
	}); err != nil {
		return err
	}
	return call(ctx, func() error { return driver.Save(location, whole.Artifact) })
}

// archiver returns the name of a tree's archive and what writes that, or the tree's own name and nil.
func archiver(strategy *wfv1.ArchiveStrategy, name string, tree files.Source) (string, func(io.Writer) error) {
	switch {
	case strategy.None != nil:
		return name, nil
	case strategy.Zip != nil:
		return name + ".zip", func(w io.Writer) error { return files.WriteZip(w, tree.Under(name)) }
	}
	return name + ".tgz", func(w io.Writer) error {
		// Its blocks are compressed side by side, and make one ordinary gzip stream.
		compressor, err := pgzip.NewWriterLevel(w,
			int(ptr.Deref(ptr.Deref(strategy.Tar, wfv1.TarStrategy{}).CompressionLevel, pgzip.DefaultCompression)))
		if err != nil {
			return err
		}
		if err := compressor.SetConcurrency(gzipBlock, min(runtime.GOMAXPROCS(0)+1, maxGzipThreads)); err != nil {
			return err
		}
		return cmp.Or(files.WriteTar(compressor, tree.Under(name)), compressor.Close())
	}
}
