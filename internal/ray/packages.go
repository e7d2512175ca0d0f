package ray

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
)

// EnsurePackage uploads a package unless the cluster has it. Either way Ray then holds it for ten
// minutes, and for as long as a job uses it.
func (c Client) EnsurePackage(ctx context.Context, uri string, write func(io.Writer) error) error {
	protocol, name, _ := strings.Cut(uri, "://")
	path := "/api/packages/" + url.PathEscape(protocol) + "/" + url.PathEscape(name)
	asking, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	reply, err := c.open(asking, http.MethodGet, path, nil)
	if answer, found := errors.AsType[*HTTPError](err); found && answer.Code == http.StatusNotFound {
		body, sink := io.Pipe()
		defer body.Close() //nolint:errcheck // closing a pipe cannot fail
		go func() { sink.CloseWithError(write(sink)) }()
		reply, err = c.open(ctx, http.MethodPut, path, body)
	}
	if err != nil {
		return err
	}
	return reply.Close()
}
