package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"slices"
	"sync"

	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/node/proc"
	"github.com/rayshare/rayshare/internal/node/replica"
	"github.com/rayshare/rayshare/internal/node/serve"
	"github.com/rayshare/rayshare/internal/node/storage"
)

// This file is a node's part in keeping a job's outputs the same everywhere.

// sharingFolders returns the folders with outputs to share in which a process may have run.
func (j *localJob) sharingFolders() []*folder {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(j.folders)), func(f *folder) bool {
		select {
		case <-f.made.done:
			return f.made.err != nil || f.outputs == nil
		default:
			return true
		}
	})
}

func (j *localJob) linkOf(f *folder) replica.Link {
	return &node.Changes{Client: j.Head, Job: j.id, Node: j.Agent.id, Folder: f.name}
}

// persist repeats work while the head does not answer. Any other failure ends the step, since its nodes now differ.
func (j *localJob) persist(ctx context.Context, work func() error) error {
	for {
		err := j.store.Explain(work())
		_, refused := errors.AsType[*node.RefusalError](err)
		if _, local := errors.AsType[*fs.PathError](err); err == nil || ctx.Err() != nil {
			return err
		} else if refused || local {
			err = fmt.Errorf("pod %s could not share the outputs of job %s with the other nodes: %w", j.Pod, j.id, err)
			j.work.Go(func() { j.complain(err) })
			return err
		}
		serve.Pause(ctx, j.Tick, nil)
	}
}

// follow sees to it that a folder gets the other nodes' changes. Its result is done once that has those so far. The caller holds talking.
func (j *localJob) follow(f *folder) *task {
	copied, isCopy := f.outputs.(*replica.Copy)
	if !isCopy || f.caughtUp != nil {
		return f.caughtUp
	}
	ctx, cancel := context.WithCancel(j.open)
	caughtUp, done := &task{done: make(chan struct{})}, make(chan struct{})
	f.caughtUp, f.stopFollowing = caughtUp, func() {
		cancel()
		<-done
		f.caughtUp, f.stopFollowing = nil, nil
	}
	j.busy.Add(1)
	j.work.Go(func() {
		defer j.busy.Done()
		defer close(done)
		err := j.persist(ctx, func() error { return copied.Pull(ctx, false) })
		if err != nil && ctx.Err() == nil {
			caughtUp.err = node.Refuse(http.StatusConflict, "%v", err)
		}
		for close(caughtUp.done); err == nil; {
			err = j.persist(ctx, func() error { return copied.Pull(ctx, true) })
		}
	})
	return caughtUp
}

// share returns once every node has what chooser picks. It reports whether this node then has nothing more.
func (j *localJob) share(ctx context.Context, chooser replica.Chooser) (settled bool, err error) {
	settled = true
	for _, f := range j.sharingFolders() {
		var receipt replica.Receipt
		if err := j.persist(ctx, func() (err error) {
			if receipt, err = f.outputs.Share(ctx, false, j.noting(chooser)); err == nil && receipt.Sequence > j.copied.Load() {
				if err = j.Head.AwaitCopied(ctx, j.id, receipt.Sequence); err == nil {
					j.copied.Store(receipt.Sequence)
				}
			}
			return err
		}); err != nil {
			return false, err
		}
		settled = f.outputs.Settle(receipt) && settled
	}
	return settled, nil
}

func (j *localJob) noting(chooser replica.Chooser) replica.Chooser {
	return func(entry files.Entry, open bool) replica.Choice {
		j.wrote.Store(true)
		return chooser(entry, open)
	}
}

func (a *Agent) knownJob(id string) *localJob {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.jobs[id]
}

// Hooked notes that a process of a job calls Sync before it lets another go on. It returns what that process may poll first.
func (a *Agent) Hooked(job string, driver bool) []int {
	if j := a.knownJob(job); j != nil && (driver || !j.first) {
		j.hooked.Store(true)
	}
	return a.store.Watcher.Descriptors()
}

// Sync returns once all nodes have what a process of a job has written.
func (a *Agent) Sync(job string, process int) error {
	j := a.knownJob(job)
	open := func() bool { return j != nil && j.open.Err() == nil }
	if !open() {
		return nil
	}
	if _, err := j.share(j.open, replica.FinishedBy(proc.Process{ID: process})); err != nil && open() {
		// The process dies of this, and the head has to know why before the job ends.
		j.complain(err)
		return node.Refuse(http.StatusConflict, "%v", err)
	}
	return nil
}

// shareOften is for what no task's end follows soon. A file that is closed may still be half of one, if its writer has died with the
// raylet.
func (j *localJob) shareOften() {
	for serve.Pause(j.open, j.Tick, nil) {
		j.mu.Lock()
		j.living()
		// The raylet outlives its workers by a moment.
		doubt := j.died || j.ending || j.raylet.Ended()
		j.died = false
		j.mu.Unlock()
		if doubt {
			continue
		}
		if settled, err := j.share(j.open, replica.FinishedBy(proc.Process{})); err != nil {
			return
		} else if settled {
			j.settleIfIdle()
		}
	}
}

// settleIfIdle tells the head that this node could go without loss, and needs no more changes, if the job has no process here and all
// is sent.
func (j *localJob) settleIfIdle() {
	j.talking.Lock()
	defer j.talking.Unlock()
	j.mu.Lock()
	idle := len(j.living()) == 0 && !j.died
	j.mu.Unlock()
	if !idle || j.last.State != node.Busy || j.checkUnwatched() != nil {
		return
	}
	if _, err := j.tell(j.open, func(report *node.Report) { report.State = node.Settled }); err == nil {
		for _, f := range j.sharingFolders() {
			if f.stopFollowing != nil {
				f.stopFollowing()
			}
		}
	}
}

// checkUnwatched fails if a task has made the job's folder itself. It is not made for a task with a working_dir of its own if Ray
// downloads the job's too.
func (j *localJob) checkUnwatched() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if _, err := os.Lstat(j.store.JobFolder(j.id, storage.MainFolder)); err == nil && j.folders[storage.MainFolder] == nil {
		return errors.New("a task with a working_dir of its own has written into the driver's folder; give it relative paths")
	}
	return nil
}

func everything(*folder) replica.Chooser { return replica.Everything }

// onlyWhole is for a node that ends under a job. A file that was not seen whole while Ray ran may be half of one.
func onlyWhole(f *folder) replica.Chooser {
	return func(entry files.Entry, _ bool) replica.Choice {
		if f.whole[entry.Name] == entry.Stamp {
			return replica.Share
		}
		return replica.Disown
	}
}

// finish is this node's last word on a job's outputs.
func (j *localJob) finish(ctx context.Context, chooser func(*folder) replica.Chooser) {
	j.finishing.Lock()
	defer j.finishing.Unlock()
	state := j.state()
	if state == node.Final {
		return
	}
	problem := j.checkUnwatched()
	for _, f := range j.sharingFolders() {
		if state == node.Busy && problem == nil {
			_, problem = f.outputs.Share(ctx, true, j.noting(chooser(f)))
		}
		f.outputs.Close()
	}
	j.insist(ctx, func(report *node.Report) {
		if report.State = node.Final; problem != nil {
			report.Problem = j.store.Explain(problem).Error()
		}
	})
}

func (j *localJob) state() node.State {
	j.talking.Lock()
	defer j.talking.Unlock()
	return j.last.State
}

func (a *Agent) eachBusyJob(do func(*localJob)) {
	a.mu.Lock()
	jobs := slices.Collect(maps.Values(a.jobs))
	a.mu.Unlock()
	var all sync.WaitGroup
	for _, j := range jobs {
		if a.head == nil && j.state() == node.Busy {
			all.Go(func() { do(j) })
		}
	}
	all.Wait()
}

// LastLook notes which files are whole, before Ray is told to end.
func (a *Agent) LastLook() {
	a.eachBusyJob(func(j *localJob) {
		j.finishing.Lock()
		defer j.finishing.Unlock()
		j.mu.Lock()
		late := j.ending || j.raylet.Ended()
		j.ending = true
		j.mu.Unlock()
		for _, f := range j.sharingFolders() {
			if !late {
				f.whole = f.outputs.Closed()
			}
		}
	})
}

// Leave sends what is left, once Ray has ended.
func (a *Agent) Leave(ctx context.Context) {
	a.mu.Lock()
	a.leaving = true
	a.mu.Unlock()
	a.eachBusyJob(func(j *localJob) {
		// A task that outlives its raylet for a moment can still report, so it must write no more.
		j.mu.Lock()
		for _, p := range j.processes {
			p.Kill()
		}
		j.mu.Unlock()
		j.close()
		j.finish(ctx, onlyWhole)
	})
}
