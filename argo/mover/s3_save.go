package mover

import (
	"bytes"
	"cmp"
	"context"
	"crypto/md5" //nolint:gosec // S3's own checksum
	"encoding/base64"
	"fmt"
	"io"
	"io/fs"
	"mime"
	"path"
	"slices"
	"sync"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	s3driver "github.com/argoproj/argo-workflows/v3/workflow/artifacts/s3"
	"github.com/minio/minio-go/v7"
	"golang.org/x/sync/errgroup"

	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/files/parts"
	"github.com/rayshare/rayshare/internal/node"
)

const (
	// S3 takes up to 10,000 parts, and compressing may make a file a little larger.
	leastPart, mostParts = 8 << 20, 9000
	// underWay is how many bytes of an object are being sent at once.
	underWay = 3 * leastPart
	// smallFile is the most that a file has which is sent beside others.
	smallFile    = 1 << 20
	abortTimeout = 4 * time.Second
)

func (b *bucket) create(ctx context.Context, wanted *wfv1.CreateS3BucketOptions) error {
	if wanted == nil {
		return nil
	}
	client, err := s3driver.NewS3Client(ctx, b.options)
	if err == nil {
		err = client.MakeBucket(b.name, minio.MakeBucketOptions{Region: b.options.Region, ObjectLocking: wanted.ObjectLocking})
	}
	if err == nil || s3driver.IsS3ErrCode(err, minio.BucketAlreadyExists) || s3driver.IsS3ErrCode(err, minio.BucketAlreadyOwnedByYou) {
		return nil
	}
	return fmt.Errorf("creating the bucket %s: %w", b.name, err)
}

// putTree stores each file as an object. S3 has neither links nor empty folders.
func (b *bucket) putTree(ctx context.Context, key, topName string, tree files.Source, leftOut func(name string)) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(requestsAtOnce)
	err := tree(func(entry files.Entry, contents io.Reader) error {
		name, target := entry.Name, path.Join(key, entry.Name)
		if name == "." {
			name, target = topName, key
		}
		switch {
		case entry.Mode.Type() == fs.ModeSymlink:
			leftOut(name)
		case entry.Size > smallFile:
			return b.put(ctx, target, name, entry.Size, copying(contents))
		case entry.IsFile():
			data := make([]byte, entry.Size)
			if _, err := io.ReadFull(contents, data); err != nil {
				return err
			}
			group.Go(func() error { return b.put(ctx, target, name, entry.Size, copying(bytes.NewReader(data))) })
		}
		return ctx.Err()
	})
	return cmp.Or(group.Wait(), err)
}

// put stores what write writes, which is about size bytes at most. The object appears whole or not at all. name tells its type.
func (b *bucket) put(ctx context.Context, key, name string, size int64, write func(io.Writer) error) (err error) {
	options := minio.PutObjectOptions{ContentType: mime.TypeByExtension(path.Ext(name)), DisableContentSha256: true}
	if options.ServerSideEncryption, err = b.encryption(key); err != nil {
		return err
	}
	var upload string
	begin := sync.OnceValue(func() (err error) {
		upload, err = b.NewMultipartUpload(ctx, b.name, key, options)
		return err
	})
	var mu sync.Mutex
	var sent []minio.CompletePart
	partSize := max(leastPart, size/mostParts)
	_, err = parts.Send(ctx, int(partSize), int(underWay/partSize), write, func(ctx context.Context, part parts.Part) error {
		sum := md5.Sum(part.Data) //nolint:gosec // S3's own checksum
		checksum, length := base64.StdEncoding.EncodeToString(sum[:]), int64(len(part.Data))
		if part.Number == 0 && part.Last {
			_, err := b.PutObject(ctx, b.name, key, bytes.NewReader(part.Data), length, checksum, "", options)
			return err
		}
		if err := begin(); err != nil {
			return err
		}
		return node.Persist(ctx, node.Patience, func() error {
			return once(ctx, func(ctx context.Context) error {
				stored, err := b.PutObjectPart(ctx, b.name, key, upload, part.Number+1, bytes.NewReader(part.Data), length,
					minio.PutObjectPartOptions{Md5Base64: checksum, SSE: options.ServerSideEncryption, DisableContentSha256: true})
				if err == nil {
					mu.Lock()
					defer mu.Unlock()
					sent = append(sent, minio.CompletePart{PartNumber: part.Number + 1, ETag: stored.ETag})
				}
				return err
			})
		})
	})
	if upload == "" {
		return err
	}
	if slices.SortFunc(sent, func(a, b minio.CompletePart) int { return a.PartNumber - b.PartNumber }); err == nil {
		_, err = b.CompleteMultipartUpload(ctx, b.name, key, upload, sent,
			minio.PutObjectOptions{ServerSideEncryption: options.ServerSideEncryption})
	}
	if err != nil {
		// The parts would else be paid for until somebody finds them.
		aborting, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
		defer cancel()
		_ = b.AbortMultipartUpload(aborting, b.name, key, upload)
	}
	return err
}
