package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"
)

// Changes is the way between one of a job's folders on a node and the head. A batch has no timeout, since it may have any size.
type Changes struct {
	Client
	Job, Node, Folder string
	pushes            int64
}

func (c *Changes) path(query string, args ...any) string {
	return fmt.Sprintf("/jobs/%s/nodes/%s/changes?folder=%s&", c.Job, c.Node, url.QueryEscape(c.Folder)) + fmt.Sprintf(query, args...)
}

func sequenceOf(response *http.Response) (int64, error) {
	return strconv.ParseInt(response.Header.Get(SequenceHeader), 10, 64)
}

// Push implements replica.Link.
func (c *Changes) Push(ctx context.Context, base int64, write func(io.Writer) error) (sequence int64, err error) {
	var unreadable error
	err = Persist(ctx, c.Patience, func() error {
		c.pushes++
		body, pipe := io.Pipe()
		written := make(chan error, 1)
		go func() {
			err := write(pipe)
			written <- errors.Join(err, pipe.CloseWithError(err))
		}()
		err := c.try(ctx, http.MethodPut, c.path("number=%d&base=%d", c.pushes, base), "", body, func(response *http.Response) (err error) {
			sequence, err = sequenceOf(response)
			return err
		})
		_ = body.Close()
		if local, found := errors.AsType[*fs.PathError](<-written); found {
			unreadable = local
			return nil
		}
		return err
	})
	return sequence, errors.Join(err, unreadable)
}

// Pull implements replica.Link. It makes one try.
func (c *Changes) Pull(ctx context.Context, after int64, wait bool, read func(int64, io.Reader) error) error {
	return c.try(ctx, http.MethodGet, c.path("after=%d&wait=%t", after, wait), "", nil, func(response *http.Response) error {
		sequence, err := sequenceOf(response)
		if err != nil {
			return err
		}
		return read(sequence, response.Body)
	})
}

// AwaitCopied returns once every node on which a job has a process has its changes up to a number.
func (c Client) AwaitCopied(ctx context.Context, job string, sequence int64) (err error) {
	for copied := false; !copied && err == nil; {
		err = c.Call(ctx, http.MethodGet, fmt.Sprintf("/jobs/%s/copied?sequence=%d", job, sequence), nil, &copied)
	}
	return err
}
