package mover

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"strings"

	s3driver "github.com/argoproj/argo-workflows/v3/workflow/artifacts/s3"
	"github.com/minio/minio-go/v7"
	"golang.org/x/sync/errgroup"

	"github.com/rayshare/rayshare/internal/submitter"
)

// requestsAtOnce is for small objects, whose time is that of the request.
const requestsAtOnce = 16

// openS3 follows Argo: the key is an object's or, if there is none, that of a folder.
func (l loading) openS3(ctx context.Context, driver *s3driver.ArtifactDriver) (submitter.Input, error) {
	b, err := openBucket(ctx, driver, l.whole)
	if err != nil {
		return submitter.Input{}, err
	}
	key := l.whole.S3.Key
	if key != "" && !strings.HasSuffix(key, "/") {
		info, err := b.stat(ctx, key)
		if err == nil {
			return l.inParts(ctx, []object{b.object(".", info)}), nil
		} else if !s3driver.IsS3ErrCode(err, minio.NoSuchKey) {
			return submitter.Input{}, b.explain(ctx, key, err)
		}
	}
	var objects []object
	prefix := strings.TrimPrefix(path.Clean(key)+"/", "./")
	for info := range b.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: prefix, Recursive: true}) {
		switch name := strings.TrimPrefix(info.Key, prefix); {
		case info.Err != nil:
			return submitter.Input{}, info.Err
		case strings.HasSuffix(info.Key, "/"):
		case !filepath.IsLocal(name) || path.Clean(name) == ".":
			return submitter.Input{}, fmt.Errorf("the key %q is no path within the folder", info.Key)
		default:
			objects = append(objects, b.object(name, info))
		}
	}
	if err := ctx.Err(); err != nil || len(objects) == 0 {
		return submitter.Input{}, cmp.Or(err, submitter.ErrNotFound)
	}
	input := l.inParts(ctx, objects)
	// The right to list is not the right to read.
	input.CheckAccess = func() error {
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(requestsAtOnce)
		for _, o := range objects {
			group.Go(func() error {
				_, err := b.stat(ctx, prefix+o.name)
				return err
			})
		}
		return group.Wait()
	}
	return input, nil
}

// stat needs the same right as reading the object.
func (b *bucket) stat(ctx context.Context, key string) (minio.ObjectInfo, error) {
	encryption, err := b.encryption(key)
	if err != nil {
		return minio.ObjectInfo{}, err
	}
	return b.StatObject(ctx, b.name, key, minio.StatObjectOptions{ServerSideEncryption: encryption})
}

// explain returns the store's own words for a refusal, which the answer to HEAD has no room for.
func (b *bucket) explain(ctx context.Context, key string, refusal error) error {
	if minio.ToErrorResponse(refusal).StatusCode == 0 {
		return refusal
	}
	return cmp.Or(b.object(".", minio.ObjectInfo{Key: key}).fill(ctx, 0, make([]byte, 1)), refusal)
}

func (b *bucket) object(name string, info minio.ObjectInfo) object {
	o := object{name: name, size: info.Size, modified: info.LastModified}
	if info.ETag != "" {
		o.version = fmt.Sprintf("%q", []string{b.options.Endpoint, b.name, info.Key, info.ETag, info.VersionID})
	}
	key, tag := info.Key, info.ETag
	o.fill = func(ctx context.Context, offset int64, data []byte) error {
		return once(ctx, func(ctx context.Context) (err error) {
			var options minio.GetObjectOptions
			if options.ServerSideEncryption, err = b.encryption(key); err == nil && tag != "" {
				err = options.SetMatchETag(tag)
			}
			if err := cmp.Or(err, options.SetRange(offset, offset+int64(len(data))-1)); err != nil {
				return err
			}
			body, _, _, err := b.GetObject(ctx, b.name, key, options)
			if err != nil {
				return err
			}
			defer body.Close()
			_, err = io.ReadFull(body, data)
			return err
		})
	}
	return o
}
