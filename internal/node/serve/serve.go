// Package serve has what a node agent's two servers are made of: handlers of JSON, and long polls.
package serve

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/rayshare/rayshare/internal/node"
)

const maxJSON = 16 << 20

// Handler answers a request, unless it fails.
type Handler func(http.ResponseWriter, *http.Request) error

// ValidID is what a job, a node, a pack or an upload may be called. Each becomes a file's name.
var ValidID = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,127}$`)

// AnswerError writes an error, if there is one.
func AnswerError(w http.ResponseWriter, err error) {
	if refusal, found := errors.AsType[*node.RefusalError](err); found {
		w.Header().Set(node.RefusalHeader, "true")
		http.Error(w, err.Error(), refusal.Code)
	} else if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

// Exchanging makes a Handler of a function that takes and gives JSON.
func Exchanging[In, Out any](answer func(*http.Request, In) (Out, error)) Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		text, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxJSON))
		if err != nil {
			return err
		}
		var in In
		// The decoder's own words could quote a Secret.
		if len(text) > 0 && json.Unmarshal(text, &in) != nil {
			return node.Refuse(http.StatusBadRequest, "the request is not what the node agent expects; use one rayshare image throughout")
		}
		out, err := answer(r, in)
		if err != nil {
			return err
		}
		return json.NewEncoder(w).Encode(out)
	}
}

// Taking is Exchanging without an answer.
func Taking[In any](answer func(*http.Request, In) error) Handler {
	return Exchanging(func(r *http.Request, in In) (struct{}, error) { return struct{}{}, answer(r, in) })
}

// Giving is Exchanging without a question.
func Giving[Out any](answer func(*http.Request) (Out, error)) Handler {
	return Exchanging(func(r *http.Request, _ struct{}) (Out, error) { return answer(r) })
}

// Number returns a parameter of the query, or -1.
func Number(r *http.Request, name string) int64 {
	value, err := strconv.ParseInt(r.URL.Query().Get(name), 10, 62)
	if err != nil {
		return -1
	}
	return value
}

// Pause waits for a while or for news, and reports whether ctx goes on.
func Pause(ctx context.Context, duration time.Duration, news <-chan struct{}) bool {
	select {
	case <-ctx.Done():
	case <-news:
	case <-time.After(duration):
	}
	return ctx.Err() == nil
}

// Signal wakes all who wait for it. Its owner's lock guards it.
type Signal struct{ fired chan struct{} }

// Next returns what is closed when it next fires.
func (s *Signal) Next() <-chan struct{} {
	if s.fired == nil {
		s.fired = make(chan struct{})
	}
	return s.fired
}

// Fire wakes them.
func (s *Signal) Fire() {
	if s.fired != nil {
		close(s.fired)
		s.fired = nil
	}
}

// Await repeats look until it returns no channel to wait on, or for as long as a long poll lasts.
func Await(ctx context.Context, look func() (<-chan struct{}, error)) error {
	ctx, cancel := context.WithTimeout(ctx, node.LongPoll)
	defer cancel()
	for {
		// Some waits end by time alone.
		if news, err := look(); news == nil || err != nil || !Pause(ctx, node.LongPoll/5, news) {
			return err
		}
	}
}

// ErrOver refuses a request about a job whose step is over.
func ErrOver(id string) error {
	return node.Refuse(http.StatusGone, "the step of job %s is over, and its folder is gone", id)
}

// CheckNames refuses the variables that no shell takes.
func CheckNames(variables node.Variables) error {
	for name, value := range variables {
		if !node.ValidName(name) || slices.Contains(value, 0) {
			return node.Refuse(http.StatusBadRequest, "the variable %.200q has a name or a value that a shell cannot take", name)
		}
	}
	return nil
}
