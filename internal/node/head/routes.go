package head

import (
	"crypto/subtle"
	"encoding/json"
	"net/http"
	"os"

	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/node/serve"
)

// Handler serves the routes.
func (h *Head) Handler() http.Handler {
	mux := http.NewServeMux()
	handle := func(method, path string, handler serve.Handler) {
		mux.HandleFunc(method+" "+node.Prefix+path, func(w http.ResponseWriter, r *http.Request) {
			err := h.admitRequest(r)
			if err == nil {
				err = handler(w, r)
			}
			serve.AnswerError(w, h.Explain(err))
		})
	}
	handle("POST", "/survey", serve.Exchanging(func(r *http.Request, survey node.Survey) (node.Findings, error) {
		return h.answer(r.Context(), survey)
	}))
	handle("POST", "/nodes/{node}", serve.Exchanging(func(r *http.Request, attendance node.Attendance) (node.Order, error) {
		return h.nextOrder(r.Context(), r.PathValue("node"), attendance)
	}))
	handle("POST", "/runs/{run}/traces", serve.Taking(func(r *http.Request, trace node.Trace) error {
		return h.trace(r.PathValue("run"), trace)
	}))
	handle("POST", "/jobs/{job}/admit", serve.Exchanging(func(r *http.Request, admission node.Admission) (node.Turn, error) {
		return h.admitJob(r.PathValue("job"), admission)
	}))
	handle("PUT", "/jobs/{job}", serve.Taking(func(r *http.Request, spec node.Job) error { return h.register(r.PathValue("job"), spec) }))
	handle("PUT", "/jobs/{job}/passed", serve.Taking(func(r *http.Request, variables node.Variables) error {
		return h.pass(r.PathValue("job"), variables)
	}))
	handle("GET", "/jobs/{job}/variables", serve.Giving(func(r *http.Request) (node.Variables, error) {
		return h.variablesOf(r.PathValue("job"))
	}))
	handle("GET", "/jobs/{job}", serve.Giving(func(r *http.Request) (node.Status, error) { return h.statusOf(r.PathValue("job")), nil }))
	handle("PUT", "/jobs/{job}/progress", serve.Taking(func(r *http.Request, progress node.Progress) error {
		return h.withLive(r.PathValue("job"), func(j *knownJob) error {
			j.status.Progress = progress
			return nil
		})
	}))
	handle("POST", "/jobs/{job}/packs/{pack}", serve.Giving(func(r *http.Request) (node.Claim, error) {
		return h.claim(r.Context(), r.PathValue("job"), r.PathValue("pack"))
	}))
	handle("PUT", "/jobs/{job}/uploads/{upload}", h.receivePart)
	handle("PUT", "/jobs/{job}/packs/{pack}", serve.Taking(func(r *http.Request, commit node.Commit) error {
		return h.commitPack(r.PathValue("job"), r.PathValue("pack"), commit)
	}))
	handle("GET", "/packs/{pack}", func(w http.ResponseWriter, r *http.Request) error {
		if !h.Cache.Has(r.PathValue("pack")) {
			return node.Refuse(http.StatusGone, "the node agent of pod %s has lost an input", h.Pod)
		}
		file, err := os.Open(h.Cache.Path(r.PathValue("pack"))) //nolint:gosec // admitRequest has checked the name
		if err != nil {
			return err
		}
		defer file.Close() //nolint:errcheck // it was only read
		return h.buffers.Part(w, r, file)
	})
	handle("POST", "/jobs/{job}/nodes/{node}", serve.Exchanging(func(r *http.Request, report node.Report) (node.Assignment, error) {
		return h.report(r.PathValue("job"), r.PathValue("node"), report)
	}))
	handle("GET", "/jobs/{job}/nodes/{node}", serve.Giving(func(r *http.Request) (node.Phase, error) {
		return h.awaitPhase(r.Context(), r.PathValue("job"), r.PathValue("node"), node.Phase(serve.Number(r, "known")))
	}))
	handle("PUT", "/jobs/{job}/nodes/{node}/packages", serve.Taking(func(r *http.Request, runtimeEnv json.RawMessage) error {
		return h.announce(r.PathValue("job"), r.PathValue("node"), runtimeEnv)
	}))
	handle("GET", "/nodes/{node}/packages", serve.Giving(func(r *http.Request) (node.Announcement, error) {
		return h.nextAnnouncement(r.Context(), r.PathValue("node"), serve.Number(r, "known"))
	}))
	handle("PUT", "/jobs/{job}/nodes/{node}/changes", h.takeChanges)
	handle("GET", "/jobs/{job}/nodes/{node}/changes", h.giveChanges)
	handle("GET", "/jobs/{job}/copied", serve.Giving(func(r *http.Request) (bool, error) {
		return h.awaitCopied(r.Context(), r.PathValue("job"), serve.Number(r, "sequence"))
	}))
	handle("POST", "/jobs/{job}/loans", serve.Taking(func(r *http.Request, loan node.Loan) error {
		return h.loans.Lend(r.Context(), r.PathValue("job"), loan)
	}))
	handle("POST", "/jobs/{job}/seal", serve.Giving(func(r *http.Request) (node.Seal, error) {
		return h.seal(r.Context(), r.PathValue("job"))
	}))
	handle("GET", "/jobs/{job}/outputs/{number}", func(w http.ResponseWriter, r *http.Request) error {
		layout, err := h.output(r.PathValue("job"), r.PathValue("number"))
		if err != nil {
			return err
		}
		return h.buffers.Part(w, r, layout)
	})
	handle("POST", "/jobs/{job}/dismiss", serve.Taking(func(r *http.Request, dismissal node.Dismissal) error {
		return h.dismiss(r.PathValue("job"), dismissal)
	}))
	h.handleCheckpoints(handle)
	return mux
}

func (h *Head) admitRequest(r *http.Request) error {
	if h.Token == "" || subtle.ConstantTimeCompare([]byte(r.Header.Get(node.TokenHeader)), []byte(h.Token)) != 1 {
		return node.Refuse(http.StatusUnauthorized, "the node agent of pod %s refuses the token", h.Pod)
	}
	for _, name := range []string{"job", "node", "pack", "upload"} {
		if value := r.PathValue(name); value != "" && !serve.ValidID.MatchString(value) {
			return node.Refuse(http.StatusBadRequest, "%.200q is no name for a %s", value, name)
		}
	}
	return nil
}
