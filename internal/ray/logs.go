package ray

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// ErrNoFile means that a node's log folder lacks the file.
var ErrNoFile = errors.New("no such file in Ray's log folder")

// WholeFile asks for all lines of a file.
const WholeFile = -1

// emptyAnswers is how often Ray must have sent nothing of a file before that counts as empty.
const emptyAnswers = 3

// LogFile returns the name of the job's log in the log folder of its driver's node.
func (j Job) LogFile() string { return "job-driver-" + j.ID + ".log" }

// OpenFile returns the last lines of a file in a node's log folder, as raw bytes. Ray's route for following
// a file is of no use: each call takes one of a fixed number of slots until the head restarts.
func (c Client) OpenFile(ctx context.Context, node, name string, lines int) (io.ReadCloser, error) {
	// Ray cuts the transfer off after its timeout, by default 30 seconds. ctx is the real limit.
	query := url.Values{"node_id": {node}, "filename": {name}, "lines": {strconv.Itoa(lines)}, "timeout": {"3600"}}
	// Without this, an older Ray puts a status byte before each chunk.
	query.Set("format", "text")
	body, err := c.open(ctx, http.MethodGet, "/api/v0/logs/file?"+query.Encode(), nil)
	if err == nil {
		body, err = unlessError(body)
	}
	// A missing file is a 500 like any other fault, and only the text tells them apart.
	var answer *HTTPError
	if errors.As(err, &answer) && strings.Contains(answer.Body, "A file is not found") {
		return nil, ErrNoFile
	}
	return body, err
}

// unlessError finds the error of a Ray before about 2.45, which answers 200 and then writes it in place of the file.
func unlessError(body io.ReadCloser) (io.ReadCloser, error) {
	const prefix = "[get_logs] Fetch log error"
	buffered := bufio.NewReader(body)
	start, err := buffered.Peek(len(prefix))
	switch {
	case string(start) == prefix:
		text, _ := io.ReadAll(io.LimitReader(buffered, maxErrorBody))
		return nil, errors.Join(&HTTPError{Code: http.StatusInternalServerError, Body: string(text)}, body.Close())
	case err != nil && !errors.Is(err, io.EOF):
		return nil, errors.Join(err, body.Close())
	}
	return struct {
		io.Reader
		io.Closer
	}{buffered, body}, nil
}

// LogTail returns at most the last limit bytes of a job's log, from the start of a line where one is in reach.
func (c Client) LogTail(ctx context.Context, job Job, limit int) (string, error) {
	if job.DriverNode == "" {
		return "", nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// Ray counts lines. A thousand usually fill the limit, and a line for each byte always does.
	var tail tailBuffer
	for _, lines := range []int{1000, limit} {
		body, err := c.OpenFile(ctx, job.DriverNode, job.LogFile(), lines)
		if err != nil {
			return "", err
		}
		tail = tailBuffer{limit: limit}
		_, err = io.Copy(&tail, body)
		if err = errors.Join(err, body.Close()); err != nil {
			return "", err
		}
		if tail.cut || bytes.Count(tail.data, []byte("\n")) < lines-1 {
			break
		}
	}
	return tail.String(), nil
}

// ReadFile returns at most limit bytes of a file in the log folder of an ended job's driver, or ErrNoFile.
func (c Client) ReadFile(ctx context.Context, job Job, name string, limit int64) ([]byte, error) {
	// Asked for a missing file, Ray now and then answers as it does for an empty one.
	if has, err := c.HasFile(ctx, job.DriverNode, name); !has || err != nil {
		return nil, cmp.Or(err, ErrNoFile)
	}
	for range emptyAnswers {
		if text, err := c.readStart(ctx, job.DriverNode, name, WholeFile, limit); !hasNoBytes(err) {
			return text, err
		}
	}
	// It is the file that is empty only if another can be read.
	_, err := c.readStart(ctx, job.DriverNode, job.LogFile(), 1, 1)
	return nil, err
}

var globEscaper = strings.NewReplacer("[", "[[]", "*", "[*]", "?", "[?]")

// HasFile reports whether a node's log folder has a file or a folder of this name.
func (c Client) HasFile(ctx context.Context, node, name string) (bool, error) {
	var listing stateReply[map[string][]string]
	query := url.Values{"node_id": {node}, "glob": {globEscaper.Replace(name)}}
	if err := c.call(ctx, callTimeout, http.MethodGet, "/api/v0/logs?"+query.Encode(), nil, &listing); err != nil {
		return false, err
	}
	if listing.Data.Result == nil {
		return false, errors.New("the dashboard's answer has no list of files")
	}
	return len(slices.Concat(slices.Collect(maps.Values(listing.Data.Result))...)) > 0, nil
}

func (c Client) readStart(ctx context.Context, node, name string, lines int, limit int64) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	body, err := c.OpenFile(ctx, node, name, lines)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(io.LimitReader(body, limit))
}

// hasNoBytes recognises how Ray's handler crashes when it has nothing to send. The errors that it catches have their own text.
func hasNoBytes(err error) bool {
	answer, found := errors.AsType[*HTTPError](err)
	return found && answer.Code == http.StatusInternalServerError && strings.Contains(answer.Body, "Server got itself in trouble")
}

// tailBuffer keeps the end of what is written to it.
type tailBuffer struct {
	limit int
	data  []byte
	cut   bool
}

func (t *tailBuffer) Write(p []byte) (int, error) {
	t.data = append(t.data, p...)
	if extra := len(t.data) - t.limit; extra > 0 {
		t.data, t.cut = t.data[:copy(t.data, t.data[extra:])], true
	}
	return len(p), nil
}

func (t *tailBuffer) String() string {
	text := string(t.data)
	if _, rest, _ := strings.Cut(text, "\n"); t.cut && rest != "" {
		text = rest
	}
	return strings.ToValidUTF8(text, "?")
}
