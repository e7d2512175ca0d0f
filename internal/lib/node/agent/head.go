package agent

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/rayshare/rayshare/internal/lib/files"
	"github.com/rayshare/rayshare/internal/lib/node"
	"github.com/rayshare/rayshare/internal/lib/node/replica"
)

// head knows every job of the cluster, and has their inputs and what workers have sent.
type head struct {
	*Agent
	wake    chan struct{}
	buffers *semaphore.Weighted
	// surveying is held during a round.
	surveying sync.Mutex
	loans     loans

	// mu guards all below, and all in a headJob.
	mu   sync.Mutex
	jobs map[string]*headJob
	// ended has the jobs that are Spared or Removed, so that a late request cannot bring one back.
	ended map[string]node.Phase
	// senders has the job for which a pack is being sent, and sent fires when that changes.
	senders map[string]*headJob
	sent    signal

	runs       map[string]*headRun
	firstJob   time.Time
	attendants map[string]attendant
	// order is that of the round in progress. ordered fires for a new one, and attended for an answer.
	order             node.Order
	ordered, attended signal
	// rounds are by the ID of each survey that they serve, and next is the one that has not begun.
	rounds map[string]*round
	next   *round
}

type headJob struct {
	id string
	// run is nil until the job is admitted or has a process.
	run   *headRun
	place place
	// spec is nil until the job is registered.
	spec   *node.Job
	passed node.Variables
	phase  node.Phase
	status node.Status
	// release is set once its step is over.
	release *node.Release
	touched time.Time
	changed signal

	uploads map[string]*upload
	// received counts the bytes that have come since it was sealed.
	received int64
	members  map[string]*member
	// first is the ID of the member that has joined first.
	first   string
	makeHub sync.Once
	hub     atomic.Pointer[replica.Hub]
	hubErr  error
	// closed is set once its outputs are being listed.
	closed bool
	listed chan struct{}
	// These are set once listed is closed.
	outputs []node.Output
	layouts []*files.Layout
	listErr error
}

// member is a node on which a job has had a process.
type member struct {
	node.Report
	seen time.Time
	// worked is set once the job has had a process there that may have written, and lost once Ray has lost it.
	worked, lost bool
}

func newHead(a *Agent) *head {
	return &head{
		Agent: a, wake: make(chan struct{}, 1), buffers: semaphore.NewWeighted(maxBuffered),
		jobs: map[string]*headJob{}, ended: map[string]node.Phase{}, senders: map[string]*headJob{},
		loans: loans{own: map[string]float64{}, told: map[string]float64{}, byJob: map[string]map[string]float64{}},
		runs:  map[string]*headRun{}, attendants: map[string]attendant{}, rounds: map[string]*round{},
	}
}

// with calls do under the lock. A job is known from the first word of it.
func (h *head) with(id string, do func(*headJob) error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	j := h.jobs[id]
	if phase, over := h.ended[id]; over {
		j = &headJob{id: id, phase: phase}
	} else if j == nil {
		j = &headJob{id: id, uploads: map[string]*upload{}, members: map[string]*member{}, listed: make(chan struct{})}
		h.jobs[id] = j
	}
	j.touched = time.Now()
	return do(j)
}

// withLive is with for a job whose files are still wanted.
func (h *head) withLive(id string, do func(*headJob) error) error {
	return h.with(id, func(j *headJob) error {
		if j.phase > node.Sealed {
			return errOver(id)
		}
		return do(j)
	})
}

func errOver(id string) error {
	return node.Refuse(http.StatusGone, "the step of job %s is over, and its folder is gone", id)
}

func (h *head) errForgotten(id string) error {
	return node.Refuse(http.StatusGone, "the node agent of pod %s has restarted, and lost the files and variables of job %s", h.Pod, id)
}

// await repeats look until it returns no channel to wait on, or for as long as a long poll lasts.
func await(ctx context.Context, look func() (<-chan struct{}, error)) error {
	ctx, cancel := context.WithTimeout(ctx, node.LongPoll)
	defer cancel()
	for {
		// Some waits end by time alone.
		if news, err := look(); news == nil || err != nil || !pause(ctx, node.LongPoll/5, news) {
			return err
		}
	}
}

func (h *head) register(id string, spec node.Job) error {
	if err := checkNames(spec.Variables); err != nil {
		return err
	}
	return h.withLive(id, func(j *headJob) error {
		if len(j.members) > 0 {
			return nil
		}
		err := h.admit(id, spec)
		if err == nil {
			j.spec, j.status.Progress = &spec, node.Progress{}
		}
		return err
	})
}

// admit checks a job's paths, and holds its packs and fills in their sizes.
func (h *head) admit(id string, spec node.Job) error {
	paths := slices.Clone(spec.Outputs)
	for _, inputs := range [][]node.Input{spec.Inputs, spec.Modules} {
		for i, input := range inputs {
			var found bool
			if inputs[i].Size, found = h.cache.hold(input.Pack, id); !found {
				return node.Refuse(http.StatusConflict, "the node agent of pod %s has lost the input %q", h.Pod, input.Path)
			}
			paths = append(paths, input.Path)
		}
	}
	for _, path := range paths {
		if !filepath.IsLocal(path) || filepath.Clean(path) != path {
			return node.Refuse(http.StatusBadRequest, "%q is no clean path within the job's folder", path)
		}
	}
	return nil
}

func (h *head) pass(id string, variables node.Variables) error {
	if err := checkNames(variables); err != nil {
		return err
	}
	return h.withLive(id, func(j *headJob) error {
		j.passed = variables
		return nil
	})
}

func (h *head) statusOf(id string) (status node.Status) {
	h.mu.Lock()
	if j := h.jobs[id]; j != nil {
		status, j.touched = j.status, time.Now()
	}
	h.mu.Unlock()
	if h.disk.room(0) <= 0 {
		status.Full = h.disk.describe()
	}
	return status
}

// claim keeps a pack for a job, or says who is to send it. A sender that has gone silent loses its turn.
func (h *head) claim(ctx context.Context, id, name string) (claim node.Claim, err error) {
	err = await(ctx, func() (news <-chan struct{}, err error) {
		err = h.withLive(id, func(j *headJob) error {
			_, claim.Have = h.cache.hold(name, id)
			other := h.senders[name]
			if claim.Busy = !claim.Have && other != nil && other != j && other.release == nil && time.Since(other.touched) < h.Silence; claim.Busy {
				news = h.sent.next()
			} else if !claim.Have {
				h.senders[name] = j
			}
			return nil
		})
		return news, err
	})
	return claim, err
}

// report notes what a node says, and returns the job.
func (h *head) report(id, nodeID string, report node.Report) (assignment node.Assignment, err error) {
	err = h.with(id, func(j *headJob) error {
		if assignment.Phase = j.phase; j.phase > node.Sealed {
			return nil
		}
		defer j.changed.fire()
		if j.spec == nil && !report.Plain {
			err := h.errForgotten(id)
			j.status.Fault = err.Error()
			return err
		}
		h.join(j, report.Run)
		if _, known := h.attendants[nodeID]; !known && nodeID != h.id {
			h.attendants[nodeID] = attendant{Pod: report.Pod, RayNode: report.RayNode}
		}
		m := j.member(nodeID)
		if m.seen = time.Now(); report.Number > m.Number {
			m.Report, m.worked = report, m.worked || report.State == node.Busy
		}
		j.first = cmp.Or(j.first, nodeID)
		assignment.First = j.first == nodeID
		j.status.Fault = cmp.Or(j.status.Fault, report.Fault)
		if j.spec != nil {
			assignment.Job = *j.spec
			assignment.Job.Variables = j.variables()
		}
		return nil
	})
	return assignment, err
}

// variables is for a job that is registered.
func (j *headJob) variables() node.Variables {
	all := node.Variables{}
	maps.Copy(all, j.spec.Variables)
	maps.Copy(all, j.passed)
	return all
}

func (h *head) variablesOf(id string) (variables node.Variables, err error) {
	err = h.with(id, func(j *headJob) error {
		if j.spec != nil {
			variables = j.variables()
		}
		return nil
	})
	return variables, err
}

func (j *headJob) member(nodeID string) *member {
	if j.members[nodeID] == nil {
		j.members[nodeID] = &member{}
	}
	return j.members[nodeID]
}

func (h *head) awaitPhase(ctx context.Context, id, nodeID string, known node.Phase) (phase node.Phase, err error) {
	err = await(ctx, func() (news <-chan struct{}, _ error) {
		h.mu.Lock()
		defer h.mu.Unlock()
		j := h.jobs[id]
		if ended, over := h.ended[id]; over {
			phase = ended
		} else if j != nil {
			phase = j.phase
		}
		switch {
		case phase > known:
		case j == nil:
			// The head has restarted under the job, or the job is spared.
			news = ctx.Done()
		default:
			news = j.changed.next()
		}
		if j != nil && j.members[nodeID] != nil && ctx.Err() == nil {
			j.members[nodeID].seen = time.Now()
		}
		return news, nil
	})
	return phase, err
}
