package mover

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/argoproj/argo-workflows/v3/workflow/artifacts/common"
	httpdriver "github.com/argoproj/argo-workflows/v3/workflow/artifacts/http"
	s3driver "github.com/argoproj/argo-workflows/v3/workflow/artifacts/s3"
	"github.com/klauspost/compress/gzip"

	"github.com/rayshare/rayshare/internal/artifact"
	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/files/parts"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/submitter"
)

// sniffed is how much of a file tells whether it is a .tgz.
const sniffed = 256 << 10

// object is a file in a store that serves any part of it.
type object struct {
	// name is its place in a folder of objects, or "." if it is the whole artifact.
	name, version string
	size          int64
	modified      time.Time
	fill          func(ctx context.Context, offset int64, data []byte) error
}

// loading is one input on its way.
type loading struct {
	*Store
	whole located
	meter *node.Meter
}

// Open implements submitter.Store.
func (s *Store) Open(ctx context.Context, input artifact.Artifact, meter *node.Meter) (opened submitter.Input, err error) {
	whole, driver, err := s.open(ctx, input)
	if err != nil {
		return opened, err
	}
	l := loading{s, whole, meter}
	switch inner := unwrap(driver).(type) {
	case *s3driver.ArtifactDriver:
		opened, err = l.openS3(ctx, inner)
	case *httpdriver.ArtifactDriver:
		opened, err = l.openHTTP(ctx, inner)
	}
	if err == nil && opened.Tree == nil {
		opened.Tree = l.byDriver(ctx, driver)
	}
	if opened.Modes.Top = whole.Mode; whole.RecurseMode {
		opened.Modes.Below = whole.Mode
	}
	return opened, err
}

// inParts returns an input that is read straight from its store, in several requests at once.
func (l loading) inParts(ctx context.Context, objects []object) submitter.Input {
	var input submitter.Input
	strategy, versions := l.whole.GetArchive(), sha256.New()
	_, _ = fmt.Fprintln(versions, strategy.None != nil, strategy.Tar != nil, strategy.Zip != nil)
	for _, o := range objects {
		_, _ = fmt.Fprintf(versions, "%q %q %d %d\n", o.name, o.version, o.size, o.modified.Unix())
		input.Least += o.size
	}
	if !slices.ContainsFunc(objects, func(o object) bool { return o.version == "" }) {
		input.Version = hex.EncodeToString(versions.Sum(nil))
	}
	ranges := func(yield func(parts.Range) bool) {
		for _, o := range objects {
			for part := range parts.Ranges(o.size, func(ctx context.Context, offset int64, data []byte) error {
				return node.Persist(ctx, node.Patience, func() error { return o.fill(ctx, offset, data) })
			}) {
				if !yield(part) {
					return
				}
			}
		}
	}
	size := input.Least
	if len(objects) == 1 && objects[0].name == "." && isZip(strategy) {
		// Its list of files is at its end.
		input.Tree = l.throughDisk(ctx, func(location string) error {
			return parts.Fetch(ctx, ranges, func(stream io.Reader) error { return writeFile(location, copying(stream)) })
		})
		return input
	}
	input.Tree = func(sink files.Sink) error {
		l.meter.Begin(l.meter.Progress().What, size)
		return parts.Fetch(ctx, ranges, func(stream io.Reader) error {
			stream = io.TeeReader(stream, l.meter)
			for _, o := range objects {
				entry := files.Entry{Name: path.Join(submitter.Top, o.name), Mode: files.FileMode, Size: o.size,
					ModTime: cmp.Or(o.modified, time.Now())}
				if o.name == "." {
					return l.unarchive(entry, stream, sink)
				}
				if err := sink(entry, io.LimitReader(stream, o.size)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return input
}

// byDriver has Argo's own driver load the input, which takes a stop on this pod's disk.
func (l loading) byDriver(ctx context.Context, driver common.ArtifactDriver) files.Source {
	return l.throughDisk(ctx, func(location string) error { return driver.Load(l.whole.Artifact, location) })
}

func (l loading) throughDisk(ctx context.Context, load func(location string) error) files.Source {
	return func(sink files.Sink) error {
		what := l.meter.Progress().What
		// Drivers put temporary files beside what they load.
		folder, err := os.MkdirTemp(l.scratch, "")
		if err != nil {
			return err
		}
		defer files.Remove(folder) //nolint:errcheck // it only frees room early
		location := filepath.Join(folder, "artifact")
		if err := filling(ctx, folder, l.meter.Advance, func() error { return load(location) }); err != nil {
			return err
		}
		entries, err := files.Scan(location)
		if err != nil {
			return err
		}
		l.meter.Begin(what, files.TotalSize(entries))
		tree := l.meter.Count(files.From(entries)).Under(submitter.Top)
		switch {
		case entries[0].Mode.IsDir():
			return tree(sink)
		case isZip(l.whole.GetArchive()):
			l.meter.Begin(what, 0)
			return l.meter.Count(files.ReadZip(location))(sink)
		}
		return tree(func(entry files.Entry, contents io.Reader) error { return l.unarchive(entry, contents, sink) })
	}
}

func isZip(strategy *wfv1.ArchiveStrategy) bool {
	return strategy.None == nil && strategy.Tar == nil && strategy.Zip != nil
}

// unarchive follows Argo: a .tgz is recognised, and a zip file is not.
func (l loading) unarchive(file files.Entry, contents io.Reader, sink files.Sink) error {
	buffered := bufio.NewReaderSize(contents, sniffed)
	start, err := buffered.Peek(int(min(file.Size, sniffed)))
	if strategy := l.whole.GetArchive(); err != nil {
		return err
	} else if strategy.None != nil || strategy.Tar == nil && !isTarball(start) {
		return sink(file, buffered)
	}
	archive, err := gzip.NewReader(buffered)
	if err != nil {
		return err
	}
	if err := files.ReadTar(archive)(sink); err != nil {
		return err
	}
	// The checksum comes after the last file.
	_, err = io.Copy(io.Discard, archive)
	return err
}

func isTarball(start []byte) bool {
	archive, err := gzip.NewReader(bytes.NewReader(start))
	if err == nil {
		_, err = tar.NewReader(archive).Next()
	}
	return err == nil
}
