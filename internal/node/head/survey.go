package head

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/node/serve"
	"github.com/rayshare/rayshare/internal/ray"
)

const (
	// answerTime is how long a request waits for its survey, and roundTimeout how long that may take.
	answerTime, roundTimeout = 2 * time.Second, time.Minute
	// roundMemory is how long a survey's findings can be fetched.
	roundMemory = time.Minute
)

// knownRun is a run, from its first job until nothing of it is left.
type knownRun struct {
	id      string
	ended   bool
	folders map[string]bool
	// keys has the namespace and the name of each.
	keys map[[2]string]bool
	// requests is set while it has a request to the autoscaler.
	requests bool
}

// round is one look at the whole cluster. It serves all the surveys that have come during the one before.
type round struct {
	survey node.Survey
	look   bool
	done   chan struct{}
	// These are set once it is done.
	at       time.Time
	findings node.Findings
	err      error
}

// runOf is called with mu held.
func (h *Head) runOf(id string) *knownRun {
	if h.runs[id] == nil {
		h.runs[id] = &knownRun{id: id, folders: map[string]bool{}, keys: map[[2]string]bool{}}
	}
	return h.runs[id]
}

// join is called with mu held.
func (h *Head) join(j *knownJob, run string) {
	if h.firstJob.IsZero() {
		h.firstJob = time.Now()
	}
	if j.run == nil {
		j.run = h.runOf(run)
	}
}

func (h *Head) trace(id string, trace node.Trace) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch r := h.runOf(id); trace.Kind {
	case node.TraceFolder:
		r.folders[string(trace.Name)] = true
	case node.TraceKey:
		r.keys[[2]string{string(trace.Namespace), string(trace.Name)}] = true
	case node.TraceRequest:
		// The cluster has one request, which this replaces.
		for _, other := range h.runs {
			other.requests = other == r && len(trace.Name) > 0
		}
	default:
		return node.Refuse(http.StatusBadRequest, "%.200q is no kind of trace", trace.Kind)
	}
	return nil
}

// answer returns the findings of the round that serves a survey, once that is done.
func (h *Head) answer(ctx context.Context, survey node.Survey) (node.Findings, error) {
	h.mu.Lock()
	maps.DeleteFunc(h.rounds, func(_ string, r *round) bool { return !r.at.IsZero() && time.Since(r.at) > roundMemory })
	r := h.rounds[survey.ID]
	if r == nil {
		if h.next == nil {
			h.next = &round{done: make(chan struct{})}
			h.Work.Go(h.runRound)
		}
		r = h.next
		h.rounds[survey.ID], r.survey, r.look = r, survey, r.look || len(survey.Ended) == 0
		for _, id := range survey.Ended {
			h.runOf(id).ended = true
		}
	}
	h.mu.Unlock()
	serve.Pause(ctx, answerTime, r.done)
	h.mu.Lock()
	defer h.mu.Unlock()
	if r.at.IsZero() {
		return node.Findings{Busy: true}, nil
	}
	return r.findings, r.err
}

func (h *Head) runRound() {
	h.surveying.Lock()
	defer h.surveying.Unlock()
	h.mu.Lock()
	r := h.next
	h.next = nil
	h.mu.Unlock()
	ctx, cancel := context.WithTimeout(h.ctx, roundTimeout)
	defer cancel()
	findings, err := h.survey(ctx, r)
	h.mu.Lock()
	defer h.mu.Unlock()
	if r.at, r.findings, r.err = time.Now(), findings, err; err != nil || findings.Stopping != "" {
		maps.DeleteFunc(h.rounds, func(_ string, other *round) bool { return other == r })
	}
	close(r.done)
}

// survey removes what ended runs have left: first in Ray, whose actors could else go on making more, and then on the nodes.
func (h *Head) survey(ctx context.Context, r *round) (findings node.Findings, err error) {
	order := node.Order{ID: rand.Text(), Keep: r.survey.Keep, Look: r.look}
	if order.Ended, findings.Stopping, err = h.stoppedRuns(ctx); err != nil {
		return findings, err
	}
	if err := h.clearRay(ctx, &order, r.survey.Autoscales, &findings); err != nil {
		return findings, err
	}
	if err := h.loans.Repay(ctx); err != nil {
		findings.Unclean = cmp.Or(findings.Unclean, "it still counts the CPUs that a job has borrowed: "+err.Error())
	}
	answers, err := h.askNodes(ctx, order)
	for _, answer := range answers {
		findings.Unclean = cmp.Or(findings.Unclean, answer.Unclean)
		for run, what := range answer.Left {
			findings.Note(run, cmp.Or(findings.Left[run], what))
		}
	}
	if err == nil && findings.Unclean == "" {
		h.mu.Lock()
		defer h.mu.Unlock()
		maps.DeleteFunc(h.runs, func(id string, _ *knownRun) bool { return slices.Contains(order.Ended, id) })
	}
	return findings, err
}

// stoppedRuns returns the ended runs whose jobs have all ended too, and names a job that has not.
func (h *Head) stoppedRuns(ctx context.Context) (stopped []string, stopping string, err error) {
	undismissed := map[string]string{}
	h.mu.Lock()
	for id, r := range h.runs {
		if r.ended {
			stopped = append(stopped, id)
		}
	}
	for id, j := range h.jobs {
		if j.run != nil && j.run.ended && j.dismissal == nil {
			undismissed[id] = j.run.id
		}
	}
	h.mu.Unlock()
	for id, run := range undismissed {
		switch job, err := h.Ray.Job(ctx, id); {
		case errors.Is(err, ray.ErrNotFound), err == nil && job.Status.Ended():
		case err != nil:
			return nil, "", err
		default:
			stopped, stopping = slices.DeleteFunc(stopped, func(other string) bool { return other == run }), id
		}
	}
	return stopped, stopping, nil
}

// askNodes returns the findings of all that are still part of the cluster.
func (h *Head) askNodes(ctx context.Context, order node.Order) ([]node.Findings, error) {
	h.mu.Lock()
	order.Folders = map[string][]string{}
	for id, r := range h.runs {
		for folder := range r.folders {
			order.Folders[folder] = append(order.Folders[folder], id)
		}
	}
	h.order = order
	h.ordered.Fire()
	h.mu.Unlock()
	defer func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.order = node.Order{}
	}()

	own := h.Obey(order)
	for {
		answers, silent := []node.Findings{own}, map[string]node.Attendance{}
		h.mu.Lock()
		for id, worker := range h.attendants {
			if worker.Order == order.ID {
				answers = append(answers, worker.Findings)
			} else {
				silent[id] = worker
			}
		}
		news := h.attended.Next()
		h.mu.Unlock()
		if len(silent) == 0 {
			return answers, nil
		}
		select {
		case <-news:
		case <-time.After(h.Tick / 4):
			h.forgetGone(ctx, silent)
		case <-ctx.Done():
			return nil, fmt.Errorf("the node agent of pod %s does not answer", slices.Collect(maps.Values(silent))[0].Pod)
		}
	}
}

// forgetGone goes by Ray's word. A worker that is merely cut off from this agent could still get tasks.
func (h *Head) forgetGone(ctx context.Context, silent map[string]node.Attendance) {
	alive, err := h.Ray.Nodes(ctx)
	h.mu.Lock()
	defer h.mu.Unlock()
	for id, worker := range silent {
		if err == nil && !slices.ContainsFunc(alive, func(n ray.Node) bool { return n.ID == worker.RayNode }) {
			delete(h.attendants, id)
		}
	}
}

// nextOrder takes a worker's answer, and waits for something else for it to do.
func (h *Head) nextOrder(ctx context.Context, id string, attendance node.Attendance) (order node.Order, err error) {
	h.mu.Lock()
	h.attendants[id] = attendance
	h.attended.Fire()
	h.mu.Unlock()
	err = serve.Await(ctx, func() (<-chan struct{}, error) {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.order.ID == "" || h.order.ID == attendance.Order {
			return h.ordered.Next(), nil
		}
		order = h.order
		return nil, nil
	})
	return order, err
}
