package agent

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/node/proc"
	"github.com/rayshare/rayshare/internal/node/serve"
	"github.com/rayshare/rayshare/internal/node/snapshot"
	"github.com/rayshare/rayshare/internal/node/storage"
)

// localJob is a job on this node, from its first process here until the head calls it removed.
type localJob struct {
	*Agent
	id, run string
	plain   bool
	// ctx ends once the job is removed, and busy has the work that may then still write into its folder.
	ctx    context.Context
	cancel context.CancelFunc
	busy   sync.WaitGroup
	// open ends once its nodes need not wait for each other's changes any more.
	open  context.Context
	close context.CancelFunc

	joined *task
	// These are set once it has joined.
	inputs, modules []node.Input
	outputs         []string
	checkpoints     string
	spared          bool
	// first is set on the node of its driver.
	first bool
	// hooked is set once a process is known to call Sync, and wrote once a file has changed here.
	hooked, wrote atomic.Bool
	// copied is a number up to which all nodes have its changes.
	copied atomic.Int64

	// talking is held from a look at the job's state until the head knows of it.
	talking sync.Mutex
	last    node.Report
	// finishing is held for its last changes.
	finishing sync.Mutex

	mu        sync.Mutex
	phase     node.Phase
	variables node.Variables
	folders   map[string]*folder
	processes []proc.Process
	raylet    proc.Process
	// died is set if a process has ended since the last look, and ending once Ray has been told to.
	died, ending bool
}

// localJob returns a job, which joins at its first mention.
func (a *Agent) localJob(hook node.Hook) *localJob {
	a.mu.Lock()
	defer a.mu.Unlock()
	j := a.jobs[hook.Job]
	if j == nil {
		j = &localJob{Agent: a, id: hook.Job, run: hook.Run, plain: hook.Plain, folders: map[string]*folder{}}
		j.ctx, j.cancel = context.WithCancel(a.ctx)
		j.open, j.close = context.WithCancel(j.ctx)
		a.jobs[j.id], j.joined = j, j.start(j.join)
		a.work.Go(j.live)
		a.startAttending()
	}
	return j
}

func (j *localJob) join() error {
	j.talking.Lock()
	// A spared job is removed at once, and its process still needs the answer.
	assignment, err := j.tell(j.Agent.ctx, func(*node.Report) {})
	j.talking.Unlock()
	if j.spared = assignment.Phase == node.Spared; err != nil || j.spared {
		return err
	} else if assignment.Phase > node.Sealed {
		return serve.ErrOver(j.id)
	}
	job := assignment.Job
	j.inputs, j.modules, j.outputs, j.first = job.Inputs, job.Modules, job.Synced(), assignment.First
	j.checkpoints = job.Checkpoints
	j.mu.Lock()
	if j.phase = max(j.phase, assignment.Phase); j.phase <= node.Sealed {
		j.variables = job.Variables
	}
	j.mu.Unlock()
	if err := os.MkdirAll(j.store.JobFolder(j.id, "tmp"), 0o750); err != nil {
		return err
	}
	for _, input := range j.modules {
		if err := j.fetch(j.ctx, j.id, input); err != nil {
			return err
		}
	}
	if len(j.modules) == 0 {
		return nil
	}
	tree, err := j.store.Cache.Overlay(j.id, nil, j.modules)
	if err != nil {
		return err
	}
	return j.store.Cache.Unpack(j.store.JobFolder(j.id, "modules"), tree)
}

// tell sends the head the last report with a change. The caller holds talking.
func (j *localJob) tell(ctx context.Context, change func(*node.Report)) (node.Assignment, error) {
	j.last.Pod, j.last.RayNode, j.last.Run, j.last.Plain = j.Pod, j.Agent.raylet().Node, j.run, j.plain
	j.last.Number, j.last.Unordered = j.last.Number+1, j.wrote.Load() && !j.hooked.Load()
	report := j.last
	change(&report)
	assignment, err := j.Head.Report(ctx, j.id, j.Agent.id, report)
	// A report that seems lost may have arrived, and the head must never think a node settled that is not.
	if err == nil || report.State != node.Busy {
		j.last = report
	}
	return assignment, err
}

// insist tells the head what it has to hear, however long it does not answer.
func (j *localJob) insist(ctx context.Context, change func(*node.Report)) {
	for again := true; again; {
		j.talking.Lock()
		_, err := j.tell(ctx, change)
		j.talking.Unlock()
		_, refused := errors.AsType[*node.RefusalError](err)
		again = err != nil && !refused && serve.Pause(ctx, j.Tick, nil)
	}
}

func (j *localJob) complain(fault error) {
	if j.ctx.Err() == nil {
		j.Log.Warn("a job cannot go on", "error", fault)
		j.insist(j.ctx, func(report *node.Report) { report.Fault = fault.Error() })
	}
}

// admit returns the job's variables once the folders of a process have all that was written before its start.
func (j *localJob) admit(ctx context.Context, entry Entry, folders ...*folder) (node.Variables, error) {
	variables, catchingUp, err := j.noteProcess(ctx, entry, folders)
	for _, t := range catchingUp {
		if t != nil && err == nil {
			err = t.wait(ctx)
		}
	}
	return variables, err
}

// noteProcess keeps the head from counting on having all of this node's files.
func (j *localJob) noteProcess(ctx context.Context, entry Entry, folders []*folder) (_ node.Variables, catchingUp []*task, _ error) {
	j.talking.Lock()
	defer j.talking.Unlock()
	if j.hasLeft() {
		return nil, nil, node.Refuse(http.StatusGone, "pod %s is ending", j.Pod)
	}
	j.mu.Lock()
	writes := entry.Process != 0 && j.copies() && j.phase == node.Open
	j.mu.Unlock()
	if writes && j.last.State == node.Settled {
		if _, err := j.tell(ctx, func(report *node.Report) { report.State = node.Busy }); err != nil {
			return nil, nil, err
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.phase > node.Sealed {
		return nil, nil, serve.ErrOver(j.id)
	}
	if writes {
		j.processes, j.raylet = append(j.living(), proc.Find(entry.Process)), proc.Find(entry.Raylet)
		for _, f := range folders {
			catchingUp = append(catchingUp, j.follow(f))
		}
	}
	return j.variables, catchingUp, nil
}

// copies reports whether the job has outputs that the nodes have to copy between them.
func (j *localJob) copies() bool { return len(j.outputs) > 0 && j.Shared == "" }

// living returns the job's processes. The caller holds mu.
func (j *localJob) living() []proc.Process {
	before := len(j.processes)
	j.processes = slices.DeleteFunc(j.processes, proc.Process.Ended)
	j.died = j.died || len(j.processes) < before
	return j.processes
}

func (a *Agent) hasLeft() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.leaving
}

// live follows the job's phases to its end.
func (j *localJob) live() {
	defer j.remove()
	j.busy.Add(1)
	j.work.Go(func() {
		defer j.busy.Done()
		if j.joined.wait(j.open) != nil {
			return
		}
		if j.checkpoints != "" {
			writers := &snapshot.Writers{Folder: filepath.Join(j.store.WorkFolder(j.id, storage.MainFolder), j.checkpoints)}
			j.work.Go(func() {
				writers.Follow(j.ctx, func(names [][]byte) error { return j.Head.TellWriting(j.ctx, j.id, j.Agent.id, names) })
			})
		}
		if j.copies() {
			j.shareOften()
		}
	})
	for known := node.Open; known < node.Spared && j.ctx.Err() == nil; {
		phase, err := j.Head.AwaitPhase(j.ctx, j.id, j.Agent.id, known)
		if err != nil {
			serve.Pause(j.ctx, j.Tick, nil)
		}
		if err != nil || phase <= known {
			continue
		}
		j.close()
		j.mu.Lock()
		if j.phase, known = max(j.phase, phase), phase; phase > node.Sealed {
			j.variables = nil
		}
		j.mu.Unlock()
		if phase == node.Sealed {
			// Asking on is this node's sign of life, however long that takes.
			j.work.Go(func() { j.finish(j.ctx, everything) })
		} else {
			j.store.Cache.Unhold(j.id)
		}
	}
}

func (j *localJob) remove() {
	j.mu.Lock()
	j.phase, j.variables = node.Removed, nil
	j.mu.Unlock()
	j.cancel()
	j.busy.Wait()
	for _, f := range j.sharingFolders() {
		f.outputs.Close()
	}
	j.tracker.End(j.id)
	j.store.Cache.Unhold(j.id)
	storage.Remove(j.Agent.ctx, j.store.JobFolder(j.id))
	j.Agent.mu.Lock()
	defer j.Agent.mu.Unlock()
	delete(j.jobs, j.id)
	j.used = true
}

func (j *localJob) hasFiles() bool { return len(j.inputs)+len(j.outputs) > 0 }

func (j *localJob) hasCode() bool {
	return slices.ContainsFunc(j.inputs, func(input node.Input) bool { return input.Path == "." })
}
