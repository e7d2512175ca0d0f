package mover

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	httpdriver "github.com/argoproj/argo-workflows/v3/workflow/artifacts/http"

	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/submitter"
)

// openHTTP reads in parts from a server that has ranges and strong ETags. It leaves the Tree unset if the driver is to try.
func (l loading) openHTTP(ctx context.Context, driver *httpdriver.ArtifactDriver) (submitter.Input, error) {
	location := l.whole.HTTP
	if location == nil {
		return submitter.Input{}, nil
	}
	// It never sends HEAD, which a signed URL does not allow.
	get := func(ctx context.Context, offset int64, length int) (*http.Response, error) {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, location.URL, nil)
		if err != nil {
			return nil, err
		}
		for _, header := range location.Headers {
			request.Header.Add(header.Name, header.Value)
		}
		if driver.Username != "" && driver.Password != "" {
			request.SetBasicAuth(driver.Username, driver.Password)
		}
		if request.Header.Get("Range") == "" {
			request.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", offset, offset+int64(length)-1))
		}
		return driver.Client.Do(request)
	}
	first, err := get(ctx, 0, 1)
	if err != nil {
		return submitter.Input{}, err
	}
	if first.StatusCode == http.StatusOK {
		return submitter.Input{Tree: l.throughDisk(ctx, func(location string) error {
			defer first.Body.Close()
			return writeFile(location, copying(first.Body))
		})}, nil
	}
	defer first.Body.Close()
	tag := first.Header.Get("ETag")
	size, err := strconv.ParseInt(strings.TrimPrefix(first.Header.Get("Content-Range"), "bytes 0-0/"), 10, 64)
	if err != nil || first.StatusCode != http.StatusPartialContent || !strings.HasPrefix(tag, `"`) {
		return submitter.Input{}, nil
	}
	modified, _ := http.ParseTime(first.Header.Get("Last-Modified"))
	return l.inParts(ctx, []object{{
		name: ".", version: fmt.Sprint(location.URL, location.Headers, driver.Username, tag), size: size, modified: modified,
		fill: func(ctx context.Context, offset int64, data []byte) error {
			ctx, cancel := context.WithTimeout(ctx, node.PartTimeout)
			defer cancel()
			response, err := get(ctx, offset, len(data))
			if err != nil {
				return err
			}
			defer response.Body.Close()
			switch {
			case response.StatusCode >= http.StatusBadRequest:
				return finalIfOurs(response.StatusCode, fmt.Errorf("the server answers %s", response.Status))
			case response.Header.Get("ETag") != tag || !strings.HasPrefix(response.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", offset)):
				return errReplaced
			}
			_, err = io.ReadFull(response.Body, data)
			return err
		},
	}}), nil
}

var errReplaced = node.Refuse(http.StatusPreconditionFailed, "it was replaced in its store while it was being read")

// finalIfOurs keeps a request from being repeated if the store blames it.
func finalIfOurs(status int, err error) error {
	switch {
	case status == http.StatusPreconditionFailed:
		return errReplaced
	case status/100 != 4, status == http.StatusTooManyRequests, status == http.StatusRequestTimeout:
		return err
	}
	return node.Refuse(status, "%v", err)
}
