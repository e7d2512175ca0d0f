package node

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/rayshare/rayshare/internal/ray"
)

const (
	// Patience is how long a transfer goes on trying while the node agent does not answer.
	Patience = time.Minute
	// PartTimeout is how long one part may take.
	PartTimeout  = 2 * time.Minute
	callTimeout  = 3 * LongPoll
	maxErrorBody = 4 << 10
)

// Client talks to the node agent of a cluster's head.
type Client struct {
	// URL is its address, without a final slash.
	URL, Token string
	// HTTP sends the requests. Nil means a client that connects directly.
	HTTP *http.Client
	// Patience is how long a request is repeated. Each is safe to repeat.
	Patience time.Duration
}

// RefusalError is an answer that trying again would not change.
type RefusalError struct {
	Code    int
	Message string
}

func (e *RefusalError) Error() string { return e.Message }

// SilenceError means that a request may be repeated.
type SilenceError struct{ cause error }

func (e *SilenceError) Error() string { return "the node agent does not answer: " + e.cause.Error() }

func (e *SilenceError) Unwrap() error { return e.cause }

// Refuse returns a *RefusalError.
func Refuse(code int, format string, args ...any) error {
	return &RefusalError{code, fmt.Sprintf(format, args...)}
}

// IsUnauthorized reports whether the node agent has refused the token.
func IsUnauthorized(err error) bool {
	refusal, found := errors.AsType[*RefusalError](err)
	return found && refusal.Code == http.StatusUnauthorized
}

// Register says what a job takes and gives. Its packs must be there. Once a process of it has started, this changes nothing.
func (c Client) Register(ctx context.Context, id string, job Job) error {
	return c.Call(ctx, http.MethodPut, "/jobs/"+id, job, nil)
}

// Pass gives a job further variables, from a process that does not register it.
func (c Client) Pass(ctx context.Context, id string, variables Variables) error {
	return c.Call(ctx, http.MethodPut, "/jobs/"+id+"/passed", variables, nil)
}

// Variables returns a job's, for a node on which it may never have a process.
func (c Client) Variables(ctx context.Context, id string) (variables Variables, err error) {
	err = c.Call(ctx, http.MethodGet, "/jobs/"+id+"/variables", nil, &variables)
	return variables, err
}

// Status returns what the head knows of a job.
func (c Client) Status(ctx context.Context, id string) (status Status, err error) {
	err = c.Call(ctx, http.MethodGet, "/jobs/"+id, nil, &status)
	return status, err
}

// Dismiss has a job's folders and variables removed, as soon as it has no detached actor.
func (c Client) Dismiss(ctx context.Context, id string, dismissal Dismissal) error {
	return c.Call(ctx, http.MethodPost, "/jobs/"+id+"/dismiss", dismissal, nil)
}

// Seal has all nodes send what an ended job has written, and returns its outputs, of which it must have count.
func (c Client) Seal(ctx context.Context, id string, count int, meter *Meter) ([]Output, error) {
	for {
		var seal Seal
		switch err := c.Call(ctx, http.MethodPost, "/jobs/"+id+"/seal", nil, &seal); {
		case err != nil:
			return nil, err
		case seal.Waiting != "":
		case len(seal.Outputs) != count:
			return nil, fmt.Errorf("the node agent knows %d outputs of the job, and not %d", len(seal.Outputs), count)
		default:
			return seal.Outputs, nil
		}
		meter.Begin("waiting for pod "+seal.Waiting+" to send its files", 0)
		meter.Advance(seal.Received)
	}
}

// Report tells the head how things stand with a job on a node, and returns the job.
func (c Client) Report(ctx context.Context, id, node string, report Report) (assignment Assignment, err error) {
	err = c.Call(ctx, http.MethodPost, "/jobs/"+id+"/nodes/"+node, report, &assignment)
	return assignment, err
}

// AwaitPhase returns a job's phase once it is past the known one, or after LongPoll. It is a node's sign of life.
func (c Client) AwaitPhase(ctx context.Context, id, node string, known Phase) (phase Phase, err error) {
	err = c.Call(ctx, http.MethodGet, fmt.Sprintf("/jobs/%s/nodes/%s?known=%d", id, node, known), nil, &phase)
	return phase, err
}

// Announce has the other nodes install the packages that this one is about to.
func (c Client) Announce(ctx context.Context, id, node string, runtimeEnv json.RawMessage) error {
	return c.Call(ctx, http.MethodPut, "/jobs/"+id+"/nodes/"+node+"/packages", runtimeEnv, nil)
}

// AwaitAnnouncement returns the first after the known one, or an empty one after LongPoll.
func (c Client) AwaitAnnouncement(ctx context.Context, node string, known int64) (next Announcement, err error) {
	err = c.Call(ctx, http.MethodGet, fmt.Sprintf("/nodes/%s/packages?known=%d", node, known), nil, &next)
	return next, err
}

// Borrow gets a job a loan until its step is over.
func (c Client) Borrow(ctx context.Context, id string, loan Loan) error {
	return c.Call(ctx, http.MethodPost, "/jobs/"+id+"/loans", loan, nil)
}

// Call sends and takes JSON.
func (c Client) Call(ctx context.Context, method, path string, request, reply any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	} else if request == nil {
		body = nil
	}
	return c.exchange(ctx, callTimeout, method, path, body, func(response *http.Response) error {
		text, err := io.ReadAll(response.Body)
		if err != nil || reply == nil {
			return err
		}
		return json.Unmarshal(text, reply)
	})
}

func (c Client) exchange(ctx context.Context, timeout time.Duration, method, path string, body []byte,
	read func(*http.Response) error) error {
	return Persist(ctx, c.Patience, func() error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return c.try(ctx, method, path, Checksum(body), bytes.NewReader(body), read)
	})
}

func (c Client) try(ctx context.Context, method, path, checksum string, body io.Reader, read func(*http.Response) error) error {
	request, err := http.NewRequestWithContext(ctx, method, c.URL+Prefix+path, body)
	if err != nil {
		return err
	}
	request.Header.Set(TokenHeader, c.Token)
	request.Header.Set(ChecksumHeader, checksum)
	response, err := cmp.Or(c.HTTP, ray.Direct).Do(request)
	if err != nil {
		return &SilenceError{err}
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK {
		return read(response)
	}
	text, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBody))
	if response.Header.Get(RefusalHeader) != "" {
		return &RefusalError{response.StatusCode, strings.TrimSpace(string(text))}
	}
	return &SilenceError{fmt.Errorf("HTTP %d: %.300s", response.StatusCode, strings.TrimSpace(string(text)))}
}

// Persist repeats try until it succeeds, returns a *RefusalError, or has failed for as long as patience.
func Persist(ctx context.Context, patience time.Duration, try func() error) error {
	err := try()
	for since := time.Now(); err != nil && time.Since(since) < patience; err = try() {
		if _, refused := errors.AsType[*RefusalError](err); refused {
			break
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(min(20*time.Millisecond+time.Since(since)/2, 2*time.Second)):
		}
	}
	return err
}
