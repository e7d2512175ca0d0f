package agent

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"time"

	"github.com/rayshare/rayshare/internal/lib/files"
	"github.com/rayshare/rayshare/internal/lib/node"
	"github.com/rayshare/rayshare/internal/lib/parts"
)

const (
	maxJSON = 16 << 20
	// maxBuffered bounds the memory for the parts that are on their way, however many ask.
	maxBuffered = 10 * parts.Size
)

// validID is what a job, a node, a pack or an upload may be called. Each becomes a file's name.
var validID = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,127}$`)

func (h *head) routes() http.Handler {
	mux := http.NewServeMux()
	handle := func(method, path string, serve func(http.ResponseWriter, *http.Request) error) {
		mux.HandleFunc(method+" "+node.Prefix+path, func(w http.ResponseWriter, r *http.Request) {
			err := h.admitRequest(r)
			if err == nil {
				err = serve(w, r)
			}
			answerError(w, h.disk.explain(err))
		})
	}
	handle("POST", "/survey", exchanging(func(r *http.Request, survey node.Survey) (node.Findings, error) { return h.answer(r.Context(), survey) }))
	handle("POST", "/nodes/{node}", exchanging(func(r *http.Request, attendance node.Attendance) (node.Order, error) {
		return h.nextOrder(r.Context(), r.PathValue("node"), attendance)
	}))
	handle("POST", "/runs/{run}/traces", taking(func(r *http.Request, trace node.Trace) error { return h.trace(r.PathValue("run"), trace) }))
	handle("POST", "/jobs/{job}/admit", exchanging(func(r *http.Request, admission node.Admission) (node.Turn, error) {
		return h.admitJob(r.PathValue("job"), admission)
	}))
	handle("PUT", "/jobs/{job}", taking(func(r *http.Request, spec node.Job) error { return h.register(r.PathValue("job"), spec) }))
	handle("PUT", "/jobs/{job}/passed", taking(func(r *http.Request, variables node.Variables) error { return h.pass(r.PathValue("job"), variables) }))
	handle("GET", "/jobs/{job}/variables", giving(func(r *http.Request) (node.Variables, error) { return h.variablesOf(r.PathValue("job")) }))
	handle("GET", "/jobs/{job}", giving(func(r *http.Request) (node.Status, error) { return h.statusOf(r.PathValue("job")), nil }))
	handle("PUT", "/jobs/{job}/progress", taking(func(r *http.Request, progress node.Progress) error {
		return h.withLive(r.PathValue("job"), func(j *headJob) error {
			j.status.Progress = progress
			return nil
		})
	}))
	handle("POST", "/jobs/{job}/packs/{pack}", giving(func(r *http.Request) (node.Claim, error) {
		return h.claim(r.Context(), r.PathValue("job"), r.PathValue("pack"))
	}))
	handle("PUT", "/jobs/{job}/uploads/{upload}", h.receivePart)
	handle("PUT", "/jobs/{job}/packs/{pack}", taking(func(r *http.Request, commit node.Commit) error {
		return h.commitPack(r.PathValue("job"), r.PathValue("pack"), commit)
	}))
	handle("GET", "/packs/{pack}", func(w http.ResponseWriter, r *http.Request) error {
		if !h.cache.has(r.PathValue("pack")) {
			return node.Refuse(http.StatusGone, "the node agent of pod %s has lost an input", h.Pod)
		}
		file, err := os.Open(h.cache.path(r.PathValue("pack")))
		if err != nil {
			return err
		}
		defer file.Close() //nolint:errcheck // it was only read
		return h.servePart(w, r, file)
	})
	handle("POST", "/jobs/{job}/nodes/{node}", exchanging(func(r *http.Request, report node.Report) (node.Assignment, error) {
		return h.report(r.PathValue("job"), r.PathValue("node"), report)
	}))
	handle("GET", "/jobs/{job}/nodes/{node}", giving(func(r *http.Request) (node.Phase, error) {
		return h.awaitPhase(r.Context(), r.PathValue("job"), r.PathValue("node"), node.Phase(number(r, "known")))
	}))
	handle("PUT", "/jobs/{job}/nodes/{node}/changes", h.takeChanges)
	handle("GET", "/jobs/{job}/nodes/{node}/changes", h.giveChanges)
	handle("GET", "/jobs/{job}/copied", giving(func(r *http.Request) (bool, error) {
		return h.awaitCopied(r.Context(), r.PathValue("job"), number(r, "sequence"))
	}))
	handle("POST", "/jobs/{job}/loans", taking(func(r *http.Request, loan node.Loan) error { return h.lend(r.Context(), r.PathValue("job"), loan) }))
	handle("POST", "/jobs/{job}/seal", giving(func(r *http.Request) (node.Seal, error) { return h.seal(r.Context(), r.PathValue("job")) }))
	handle("GET", "/jobs/{job}/outputs/{number}", func(w http.ResponseWriter, r *http.Request) error {
		layout, err := h.output(r.PathValue("job"), r.PathValue("number"))
		if err != nil {
			return err
		}
		return h.servePart(w, r, layout)
	})
	handle("POST", "/jobs/{job}/release", taking(func(r *http.Request, release node.Release) error { return h.releaseJob(r.PathValue("job"), release) }))
	return mux
}

func (h *head) admitRequest(r *http.Request) error {
	if h.Head.Token == "" || subtle.ConstantTimeCompare([]byte(r.Header.Get(node.TokenHeader)), []byte(h.Head.Token)) != 1 {
		return node.Refuse(http.StatusUnauthorized, "the node agent of pod %s refuses the token", h.Pod)
	}
	for _, name := range []string{"job", "node", "pack", "upload"} {
		if value := r.PathValue(name); value != "" && !validID.MatchString(value) {
			return node.Refuse(http.StatusBadRequest, "%.200q is no name for a %s", value, name)
		}
	}
	return nil
}

func answerError(w http.ResponseWriter, err error) {
	if refusal, found := errors.AsType[*node.RefusalError](err); found {
		w.Header().Set(node.RefusalHeader, "true")
		http.Error(w, err.Error(), refusal.Code)
	} else if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

func exchanging[In, Out any](serve func(*http.Request, In) (Out, error)) func(http.ResponseWriter, *http.Request) error {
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
		out, err := serve(r, in)
		if err != nil {
			return err
		}
		return json.NewEncoder(w).Encode(out)
	}
}

func taking[In any](serve func(*http.Request, In) error) func(http.ResponseWriter, *http.Request) error {
	return exchanging(func(r *http.Request, in In) (struct{}, error) { return struct{}{}, serve(r, in) })
}

func giving[Out any](serve func(*http.Request) (Out, error)) func(http.ResponseWriter, *http.Request) error {
	return exchanging(func(r *http.Request, _ struct{}) (Out, error) { return serve(r) })
}

// number returns a parameter of the query, or -1.
func number(r *http.Request, name string) int64 {
	value, err := strconv.ParseInt(r.URL.Query().Get(name), 10, 62)
	if err != nil {
		return -1
	}
	return value
}

func (h *head) withBuffer(ctx context.Context, length int64, use func([]byte) error) error {
	if err := h.buffers.Acquire(ctx, length); err != nil {
		return err
	}
	defer h.buffers.Release(length)
	data := parts.Borrow(length)
	defer parts.Return(data)
	return use(data)
}

func (h *head) servePart(w http.ResponseWriter, r *http.Request, from io.ReaderAt) error {
	offset, length := number(r, "offset"), number(r, "length")
	if offset < 0 || length < 0 || length > parts.Size {
		return node.Refuse(http.StatusBadRequest, "a part needs an offset, and a length of at most %d", parts.Size)
	}
	return h.withBuffer(r.Context(), length, func(data []byte) error {
		if _, err := from.ReadAt(data, offset); errors.Is(err, files.ErrChanged) {
			return node.Refuse(http.StatusConflict, "%v; let what writes it end before the job does", err)
		} else if err != nil {
			return node.Refuse(http.StatusConflict, "%v", err)
		}
		w.Header().Set(node.ChecksumHeader, node.Checksum(data))
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("Content-Length", strconv.Itoa(len(data)))
		// A reader that has gone without a word must not keep its buffer.
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(node.PartTimeout))
		_, _ = w.Write(data) //nolint:gosec // no browser has the token
		return nil
	})
}
