// Package ray is a client for the Jobs and log APIs of Ray's dashboard.
package ray

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	callTimeout = 10 * time.Second
	// submitTimeout is longer because Ray answers only once it has started the job's supervisor.
	submitTimeout = 30 * time.Second
	// dialTimeout is less than a head takes to restart, so that a submission which was meant for one
	// session does not wait around for the next.
	dialTimeout  = 5 * time.Second
	maxErrorBody = 64 << 10
	maxReplyBody = 8 << 20
)

// ErrNotFound means that Ray itself says that it does not know the job.
var ErrNotFound = errors.New("the cluster does not know the job")

// HTTPError is an answer other than 200, from Ray or from a proxy before it.
type HTTPError struct {
	Code int
	Body string
}

// Error gives only the body's last line, which is the exception when Ray sends a traceback.
func (e *HTTPError) Error() string {
	lines := strings.Split(strings.TrimSpace(e.Body), "\n")
	return fmt.Sprintf("HTTP %d: %.500s", e.Code, lines[len(lines)-1])
}

// WholeText is err's text with all of Ray's answer, whose cause may be far up in a traceback.
func WholeText(err error) string {
	if answer, found := errors.AsType[*HTTPError](err); found {
		return answer.Body
	}
	return err.Error()
}

// IsUnauthorized reports whether Ray refused the token, or the lack of one.
func IsUnauthorized(err error) bool {
	var answer *HTTPError
	return errors.As(err, &answer) && (answer.Code == http.StatusUnauthorized || answer.Code == http.StatusForbidden)
}

// Client talks to one cluster's dashboard.
type Client struct {
	// URL is the dashboard's address, without a final slash.
	URL string
	// Token is the cluster's authentication token, if it has one.
	Token string
	// HTTP sends the requests. Nil means a client that connects directly.
	HTTP *http.Client
}

// Direct ignores HTTP_PROXY: a head is inside the cluster, and its token and its jobs' Secrets are no proxy's business.
var Direct = &http.Client{Transport: &http.Transport{
	MaxIdleConnsPerHost: 16, IdleConnTimeout: 30 * time.Second, DialContext: (&net.Dialer{Timeout: dialTimeout}).DialContext,
}}

// Version is what a head says about itself.
type Version struct {
	Ray string `json:"ray_version"`
	// Session changes when the head restarts and forgets its jobs.
	Session string `json:"session_name"`
}

// Version asks the head. A Ray that is far too old names no session.
func (c Client) Version(ctx context.Context) (version Version, err error) {
	if err = c.call(ctx, callTimeout, http.MethodGet, "/api/version", nil, &version); err == nil && version == (Version{}) {
		err = errors.New("the dashboard's answer has no version")
	}
	return version, err
}

// Session returns the name of Ray's session.
func (c Client) Session(ctx context.Context) (string, error) {
	version, err := c.Version(ctx)
	if err == nil && version.Session == "" {
		err = errors.New("the dashboard reports no session name; use a newer Ray")
	}
	return version.Session, err
}

// Job returns the job with the given submission ID, or ErrNotFound.
func (c Client) Job(ctx context.Context, id string) (Job, error) {
	var job Job
	err := c.call(ctx, callTimeout, http.MethodGet, "/api/jobs/"+url.PathEscape(id), nil, &job)
	if err == nil && job.Status == "" {
		err = errors.New("the dashboard's answer has no job status")
	}
	return job, jobError(id, err)
}

// Stop asks Ray to stop a job, and does not wait. A pending job stops only once its command has started: see KillPending.
func (c Client) Stop(ctx context.Context, id string) error {
	var reply struct{}
	return jobError(id, c.call(ctx, callTimeout, http.MethodPost, "/api/jobs/"+url.PathEscape(id)+"/stop", nil, &reply))
}

// jobError tells Ray's own 404, which names the job, from that of a proxy.
func jobError(id string, err error) error {
	var answer *HTTPError
	if errors.As(err, &answer) && answer.Code == http.StatusNotFound && strings.Contains(answer.Body, id+" does not exist") {
		return ErrNotFound
	}
	return err
}

func (c Client) call(ctx context.Context, timeout time.Duration, method, path string, request, reply any) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var body io.Reader
	if request != nil {
		encoded, err := json.Marshal(request)
		if err != nil {
			return err
		}
		body = bytes.NewReader(encoded)
	}
	response, err := c.open(ctx, method, path, body)
	if err != nil {
		return err
	}
	defer response.Close()
	if err := json.NewDecoder(io.LimitReader(response, maxReplyBody)).Decode(reply); err != nil {
		return fmt.Errorf("reading the answer to %s %s: %w", method, path, err)
	}
	return nil
}

func (c Client) open(ctx context.Context, method, path string, body io.Reader) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.URL+path, body)
	if err != nil {
		return nil, err
	}
	// Through the API server, the Authorization header is taken.
	client, header := c.HTTP, "X-Ray-Authorization"
	if client == nil {
		client, header = Direct, "Authorization"
	}
	if c.Token != "" {
		request.Header.Set(header, "Bearer "+c.Token)
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		text, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBody))
		// The API server's refusal to pass a request on says nothing about Ray or its token.
		var status metav1.Status
		if refused := response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden; refused &&
			json.Unmarshal(text, &status) == nil && status.Kind == "Status" {
			return nil, &apierrors.StatusError{ErrStatus: status}
		}
		return nil, &HTTPError{Code: response.StatusCode, Body: string(text)}
	}
	return response.Body, nil
}

// Jobs returns all that Ray knows, also the drivers that nobody has submitted, which have no ID.
func (c Client) Jobs(ctx context.Context) (jobs []Job, err error) {
	err = c.call(ctx, callTimeout, http.MethodGet, "/api/jobs/", nil, &jobs)
	return jobs, err
}
