// Package head is the part of a node agent that only a cluster's head has. Package agent lists its routes.
package head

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

	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/node/admission"
	"github.com/rayshare/rayshare/internal/node/loans"
	"github.com/rayshare/rayshare/internal/node/replica"
	"github.com/rayshare/rayshare/internal/node/serve"
	"github.com/rayshare/rayshare/internal/node/snapshot"
	"github.com/rayshare/rayshare/internal/node/storage"
	"github.com/rayshare/rayshare/internal/ray"
)

// Node is what the head takes from the node agent that it is part of.
type Node struct {
	*storage.Storage
	// ID is the node's, and Token the one that callers must send.
	ID, Token string
	Ray       *ray.Client
	// GCS returns Ray's address, once Ray has started.
	GCS func() string
	// Obey does this node's part in a survey.
	Obey func(node.Order) node.Findings
	// Memory, if set, returns what the node has in use, and its limit.
	Memory        func() (used, limit int64)
	Tick, Silence time.Duration
	// Work has all that runs in the background.
	Work *sync.WaitGroup
}

// Head knows every job of the cluster, and has their inputs and what workers have sent.
type Head struct {
	Node
	ctx     context.Context
	wake    chan struct{}
	buffers serve.Buffers
	// Queue has the jobs that are counted against the head's memory.
	Queue admission.Queue
	// surveying is held during a round.
	surveying sync.Mutex
	loans     *loans.Loans

	// mu guards all below, and all in a knownJob.
	mu   sync.Mutex
	jobs map[string]*knownJob
	// ended has the jobs that are Spared or Removed, so that a late request cannot bring one back.
	ended map[string]node.Phase
	// senders has the job for which a pack is being sent, and sent fires when that changes.
	senders map[string]*knownJob
	sent    serve.Signal
	// lastAnnounced is the number of the last announcement, and announced fires for each.
	lastAnnounced int64
	announced     serve.Signal

	runs       map[string]*knownRun
	firstJob   time.Time
	attendants map[string]node.Attendance
	// order is that of the round in progress. ordered fires for a new one, and attended for an answer.
	order             node.Order
	ordered, attended serve.Signal
	// rounds are by the ID of each survey that they serve, and next is the one that has not begun.
	rounds map[string]*round
	next   *round
}

type knownJob struct {
	id string
	// run is nil until the job is admitted or has a process.
	run *knownRun
	// spec is nil until the job is registered.
	spec   *node.Job
	passed node.Variables
	phase  node.Phase
	status node.Status
	// dismissal is set once its step is over.
	dismissal *node.Dismissal
	touched   time.Time
	changed   serve.Signal
	// announcement is set if the other nodes are to install its packages.
	announcement *announcement

	uploads map[string]*storage.Upload
	// received counts the bytes that have come since it was sealed.
	received int64
	members  map[string]*member
	// first is the ID of the member that has joined first.
	first       string
	makeHub     sync.Once
	hub         atomic.Pointer[replica.Hub]
	hubErr      error
	checkpoints snapshot.Watch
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

// Start returns a head that works until ctx ends.
func Start(ctx context.Context, own Node) *Head {
	h := &Head{
		Node: own, ctx: ctx, wake: make(chan struct{}, 1), buffers: serve.NewBuffers(),
		jobs: map[string]*knownJob{}, ended: map[string]node.Phase{}, senders: map[string]*knownJob{},
		runs: map[string]*knownRun{}, attendants: map[string]node.Attendance{}, rounds: map[string]*round{},
	}
	h.loans = loans.New(h.Ray, h.isDismissed)
	h.Work.Go(h.removeEnded)
	return h
}

// with calls do under the lock. A job is known from the first word of it.
func (h *Head) with(id string, do func(*knownJob) error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	j := h.jobs[id]
	if phase, over := h.ended[id]; over {
		j = &knownJob{id: id, phase: phase}
	} else if j == nil {
		j = &knownJob{id: id, uploads: map[string]*storage.Upload{}, members: map[string]*member{}, listed: make(chan struct{})}
		h.jobs[id] = j
	}
	j.touched = time.Now()
	h.Queue.Touch(id)
	return do(j)
}

// withLive is with for a job whose files are still wanted.
func (h *Head) withLive(id string, do func(*knownJob) error) error {
	return h.with(id, func(j *knownJob) error {
		if j.phase > node.Sealed {
			return serve.ErrOver(id)
		}
		return do(j)
	})
}

func (h *Head) errForgotten(id string) error {
	return node.Refuse(http.StatusGone, "the node agent of pod %s has restarted, and lost the files and variables of job %s", h.Pod, id)
}

func (h *Head) admitJob(id string, wish node.Admission) (turn node.Turn, err error) {
	var used, limit int64
	if h.Memory != nil {
		used, limit = h.Memory()
	}
	err = h.withLive(id, func(j *knownJob) error {
		if h.join(j, wish.Run); !wish.Counted {
			h.Queue.Leave(id)
		} else if limit > 0 && j.dismissal == nil && !h.Queue.Admit(id, j.run.id, used, limit) {
			turn.Memory = limit
		}
		return nil
	})
	return turn, err
}

func (h *Head) register(id string, spec node.Job) error {
	if err := serve.CheckNames(spec.Variables); err != nil {
		return err
	}
	return h.withLive(id, func(j *knownJob) error {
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
func (h *Head) admit(id string, spec node.Job) error {
	paths := slices.Clone(spec.Synced())
	for _, inputs := range [][]node.Input{spec.Inputs, spec.Modules} {
		for i, input := range inputs {
			var found bool
			if inputs[i].Size, found = h.Cache.Hold(input.Pack, id); !found {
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

func (h *Head) pass(id string, variables node.Variables) error {
	if err := serve.CheckNames(variables); err != nil {
		return err
	}
	return h.withLive(id, func(j *knownJob) error {
		j.passed = variables
		return nil
	})
}

func (h *Head) statusOf(id string) (status node.Status) {
	h.mu.Lock()
	if j := h.jobs[id]; j != nil {
		status, j.touched = j.status, time.Now()
		h.Queue.Touch(id)
		status.Saving = j.checkpoints.Saving(h.Silence)
	}
	h.mu.Unlock()
	if h.Room(0) <= 0 {
		status.Full = h.Describe()
	}
	return status
}

// claim keeps a pack for a job, or says who is to send it. A sender that has gone silent loses its turn.
func (h *Head) claim(ctx context.Context, id, name string) (claim node.Claim, err error) {
	err = serve.Await(ctx, func() (news <-chan struct{}, err error) {
		err = h.withLive(id, func(j *knownJob) error {
			_, claim.Have = h.Cache.Hold(name, id)
			other := h.senders[name]
			if claim.Busy = !claim.Have && other != nil && other != j && other.dismissal == nil &&
				time.Since(other.touched) < h.Silence; claim.Busy {
				news = h.sent.Next()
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
func (h *Head) report(id, nodeID string, report node.Report) (assignment node.Assignment, err error) {
	err = h.with(id, func(j *knownJob) error {
		if assignment.Phase = j.phase; j.phase > node.Sealed {
			return nil
		}
		defer j.changed.Fire()
		if j.spec == nil && !report.Plain {
			err := h.errForgotten(id)
			j.status.Fault = err.Error()
			return err
		}
		h.join(j, report.Run)
		if _, known := h.attendants[nodeID]; !known && nodeID != h.ID {
			h.attendants[nodeID] = node.Attendance{Pod: report.Pod, RayNode: report.RayNode}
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
func (j *knownJob) variables() node.Variables {
	all := node.Variables{}
	maps.Copy(all, j.spec.Variables)
	maps.Copy(all, j.passed)
	return all
}

func (h *Head) variablesOf(id string) (variables node.Variables, err error) {
	err = h.with(id, func(j *knownJob) error {
		if j.spec != nil {
			variables = j.variables()
		}
		return nil
	})
	return variables, err
}

func (j *knownJob) member(nodeID string) *member {
	if j.members[nodeID] == nil {
		j.members[nodeID] = &member{}
	}
	return j.members[nodeID]
}

func (h *Head) awaitPhase(ctx context.Context, id, nodeID string, known node.Phase) (phase node.Phase, err error) {
	err = serve.Await(ctx, func() (news <-chan struct{}, _ error) {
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
			news = j.changed.Next()
		}
		if j != nil && j.members[nodeID] != nil && ctx.Err() == nil {
			j.members[nodeID].seen = time.Now()
		}
		return news, nil
	})
	return phase, err
}
