package mover

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	s3driver "github.com/argoproj/argo-workflows/v3/workflow/artifacts/s3"
	"github.com/minio/minio-go/v7"

	"github.com/rayshare/rayshare/internal/artifact"
	"github.com/rayshare/rayshare/internal/checkpoint"
	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/submitter"
)

// folder is the objects under an artifact's key.
type folder struct {
	store *Store
	top   artifact.Artifact
}

// Folder implements submitter.Store.
func (s *Store) Folder(top artifact.Artifact) checkpoint.Store { return folder{s, top} }

func (f folder) object(name string) (artifact.Artifact, error) {
	var location wfv1.Artifact
	if err := json.Unmarshal(f.top.Location, &location); err != nil {
		return f.top, err
	}
	key, err := location.GetKey()
	if err := cmp.Or(err, location.SetKey(path.Join(key, name))); err != nil {
		return f.top, err
	}
	text, err := json.Marshal(location)
	return artifact.Artifact{Name: name, Location: text}, err
}

func (f folder) Get(ctx context.Context, name string, read func(io.Reader) error) error {
	object, err := f.object(name)
	if err != nil {
		return err
	}
	input, err := f.store.Open(ctx, object, &node.Meter{})
	if err == nil {
		err = input.Tree(func(_ files.Entry, contents io.Reader) error { return read(contents) })
	}
	if errors.Is(err, submitter.ErrNotFound) {
		return fmt.Errorf("%s: %w", name, fs.ErrNotExist)
	}
	return err
}

func (f folder) Put(ctx context.Context, name string, size int64, contents io.Reader) error {
	object, err := f.object(name)
	if err != nil {
		return err
	}
	return f.store.Save(ctx, object, func(sink files.Sink) error {
		return sink(files.Entry{Name: ".", Mode: files.FileMode, Size: size, ModTime: time.Now()}, contents)
	}, size)
}

func (f folder) Delete(ctx context.Context, name string) error {
	object, err := f.object(name)
	if err != nil {
		return err
	}
	return f.store.remove(ctx, object)
}

func (f folder) Clear(ctx context.Context) error { return f.store.remove(ctx, f.top) }

// remove deletes the object with an artifact's key, and all below it.
func (s *Store) remove(ctx context.Context, top artifact.Artifact) error {
	whole, driver, err := s.open(ctx, top)
	if err != nil {
		return err
	}
	key, _ := whole.GetKey()
	key = strings.Trim(key, "/")
	if inner, isS3 := unwrap(driver).(*s3driver.ArtifactDriver); isS3 {
		b, err := openBucket(ctx, inner, whole)
		if err != nil {
			return err
		}
		for object := range b.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: key, Recursive: true}) {
			if err = cmp.Or(err, object.Err); err == nil && atOrBelow(object.Key, key) {
				err = b.RemoveObject(ctx, b.name, object.Key, minio.RemoveObjectOptions{})
			}
		}
		return err
	}
	return call(ctx, func() error {
		names, err := driver.ListObjects(whole.Artifact)
		for _, name := range names {
			if one := whole.DeepCopy(); err == nil && atOrBelow(name, key) && one.SetKey(name) == nil {
				err = driver.Delete(one)
			}
		}
		return err
	})
}
