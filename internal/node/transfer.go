package node

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/files/parts"
)

const partsAtOnce = 3

// EnsurePack sees to it that the head has a pack, and keeps it for a job. Of the jobs that ask at once, one sends it.
// least, if it is known, is a size that the pack will reach. EnsurePack reports whether it has read the source.
func (c Client) EnsurePack(ctx context.Context, job, pack string, least int64, source files.Source) (sent bool, err error) {
	path := "/jobs/" + job + "/packs/" + pack
	for claim := (Claim{Busy: true}); claim.Busy; {
		claim = Claim{}
		if err := c.Call(ctx, http.MethodPost, path, nil, &claim); err != nil || claim.Have {
			return false, err
		}
	}
	commit, err := c.upload(ctx, job, least, source)
	if err != nil {
		return true, err
	}
	return true, c.Call(ctx, http.MethodPut, path, commit, nil)
}

// upload sends a tree as a pack. Each part says how large the whole will at least be, so that one without room is refused early.
func (c Client) upload(ctx context.Context, job string, least int64, source files.Source) (commit Commit, err error) {
	commit.Upload = rand.Text()
	var announced atomic.Int64
	write := func(w io.Writer) error {
		return files.WritePack(w, func(sink files.Sink) error {
			return source(func(entry files.Entry, contents io.Reader) error {
				announced.Add(entry.Size)
				return sink(entry, contents)
			})
		})
	}
	commit.Size, err = parts.Send(ctx, parts.Size, partsAtOnce, write, func(ctx context.Context, part parts.Part) error {
		path := fmt.Sprintf("/jobs/%s/uploads/%s?offset=%d&length=%d&least=%d", job, commit.Upload, part.Offset, len(part.Data),
			max(least, announced.Load()))
		return c.exchange(ctx, PartTimeout, http.MethodPut, path, part.Data, func(*http.Response) error { return nil })
	})
	return commit, err
}

// ReadPack has read read a pack that the head has.
func (c Client) ReadPack(ctx context.Context, input Input, read func(io.Reader) error) error {
	return c.download(ctx, "/packs/"+input.Pack, input.Size, read)
}

// Output returns the tree of a sealed job's output.
func (c Client) Output(ctx context.Context, job string, number int, output Output) files.Source {
	return func(sink files.Sink) error {
		return c.download(ctx, fmt.Sprintf("/jobs/%s/outputs/%d", job, number), output.Size,
			func(pack io.Reader) error { return files.ReadTar(pack)(sink) })
	}
}

// ErrDamaged means that a part has not the checksum that it was sent with.
var ErrDamaged = errors.New("a part arrived damaged")

func (c Client) download(ctx context.Context, path string, size int64, read func(io.Reader) error) error {
	return parts.Fetch(ctx, parts.Ranges(size, func(ctx context.Context, offset int64, data []byte) error {
		return c.exchange(ctx, PartTimeout, http.MethodGet, fmt.Sprintf("%s?offset=%d&length=%d", path, offset, len(data)), nil,
			func(response *http.Response) error {
				_, err := io.ReadFull(response.Body, data)
				if err == nil && response.Header.Get(ChecksumHeader) != Checksum(data) {
					return ErrDamaged
				}
				return err
			})
	}), read)
}
