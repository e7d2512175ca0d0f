package agent

import (
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/rayshare/rayshare/internal/lib/files"
	"github.com/rayshare/rayshare/internal/lib/node"
	"github.com/rayshare/rayshare/internal/lib/node/proc"
)

const (
	// clockStep is longer than a file system's step in time. A file that is younger could change again and keep its stamp.
	clockStep = 20 * time.Millisecond
	// lookShare keeps the looks at a large output to a twentieth of one CPU.
	lookShare = 20
	// finalRounds is how often a node sends the files that still change once their job has ended.
	finalRounds = 3
)

// madeFolders returns the folders in which a process may have run.
func (j *localJob) madeFolders() []*folder {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(j.folders)), func(f *folder) bool {
		select {
		case <-f.made.done:
			return f.made.err != nil
		default:
			return true
		}
	})
}

// watchOutputs sends what the job writes as it goes. Looking does not wait for sending: if Ray ends, the last look decides which files are whole.
func (j *localJob) watchOutputs(ctx context.Context) {
	looked := make(chan struct{}, 1)
	defer close(looked)
	j.work.Go(func() {
		for range looked {
			// A sending that has begun is finished, since its files would else be sent again.
			if err := j.sendWhole(); err != nil {
				j.Log.Warn("could not send a job's files, and will try again", "job", j.id, "error", err)
				pause(ctx, 5*j.Tick, nil)
			} else {
				j.settleIfIdle(ctx)
			}
		}
	})
	for wait := j.Tick; pause(ctx, wait, nil); {
		began := time.Now()
		j.look(false)
		wait = min(max(j.Tick, lookShare*time.Since(began)), 10*j.Tick)
		select {
		case looked <- struct{}{}:
		default:
		}
	}
}

// look finds the changes that are whole. A file that is closed may still be half of one, if its writer has died with the raylet.
func (j *localJob) look(last bool) {
	began, writing, closed := time.Now(), sync.OnceValue(proc.BeingWritten), map[*folder][]files.Entry{}
	for _, f := range j.madeFolders() {
		// A folder that cannot be listed is reported at the job's end.
		closed[f], _ = f.changes()
	}
	for f, changes := range closed {
		closed[f] = slices.DeleteFunc(changes, func(entry files.Entry) bool {
			return entry.IsFile() && (writing()[entry.Source] || !last && began.Sub(time.Unix(0, entry.Stamp.Changed)).Abs() < clockStep)
		})
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.living(); j.raylet.Ended() || j.ending {
		return
	}
	for f, changes := range closed {
		// The raylet outlives its workers by a moment.
		f.noteClosed(changes, j.died && !last)
	}
	j.died, j.ending = false, last
}

func (j *localJob) sendWhole() error {
	j.sending.Lock()
	defer j.sending.Unlock()
	if j.state() == node.Final {
		return nil
	}
	for _, f := range j.madeFolders() {
		if _, err := j.send(j.ctx, f, f.unsentWhole()); err != nil {
			return err
		}
	}
	return nil
}

func (j *localJob) state() node.State {
	j.talking.Lock()
	defer j.talking.Unlock()
	return j.last.State
}

// send gives the head some changes, and reports whether all have arrived as they were listed. The caller holds sending.
func (j *localJob) send(ctx context.Context, f *folder, changes []files.Entry) (all bool, err error) {
	if len(changes) == 0 {
		return true, nil
	}
	f.note(changes, false)
	var torn []files.Entry
	if j.changes++; j.head != nil {
		err = j.head.adopt(j.id, f.name, changes)
	} else {
		err = j.Head.SendChanges(ctx, j.id, j.Agent.id, f.name, j.changes, files.TotalSize(changes), func(sink files.Sink) error {
			for _, entry := range changes {
				err := entry.Read(0, func(contents io.Reader) error {
					return sink(entry, io.LimitReader(io.MultiReader(contents, zeros{}), entry.Size))
				})
				if errors.Is(err, files.ErrChanged) {
					// In a pack, the last word on a name counts.
					torn, err = append(torn, entry), sink(unsent(entry), nil)
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err == nil {
		f.note(changes, true)
		f.note(torn, false)
	}
	return len(torn) == 0, err
}

func unsent(entry files.Entry) files.Entry { return files.Entry{Name: entry.Name, Mark: files.Unsent} }

// zeros fills up a file that has shrunk since its length was written.
type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

// settleIfIdle tells the head that this node could go without loss, if the job has no process here and all is sent.
func (j *localJob) settleIfIdle(ctx context.Context) {
	j.talking.Lock()
	defer j.talking.Unlock()
	j.mu.Lock()
	idle := len(j.living()) == 0
	j.mu.Unlock()
	if !idle || j.last.State != node.Busy || j.checkUnwatched() != nil {
		return
	}
	for _, f := range j.madeFolders() {
		if changes, err := f.changes(); len(changes) > 0 || err != nil {
			return
		}
	}
	// If this is lost, the head only waits for more than it needs.
	_, _ = j.tell(ctx, func(report *node.Report) { report.State = node.Settled })
}

// checkUnwatched fails if a task has made the job's folder itself. It is not made for a task with a working_dir of its own if Ray downloads the job's too.
func (j *localJob) checkUnwatched() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if _, err := os.Lstat(j.jobFolder(j.id, mainFolder)); err == nil && j.folders[mainFolder] == nil {
		return errors.New("a task with a working_dir of its own has written into the driver's folder; give it relative paths")
	}
	return nil
}

// everything is what a job that has ended has left: its files are as whole as they will be.
func everything(_ *folder, changes []files.Entry) []files.Entry { return changes }

// onlyWhole is for a node that ends under a job. A file that was not seen whole while Ray ran may be half of one.
func onlyWhole(f *folder, changes []files.Entry) []files.Entry {
	whole := stampsOf(f.unsentWhole())
	for i, entry := range changes {
		if entry.Mark == files.Written && entry.IsFile() && whole[entry.Name] != entry.Stamp {
			changes[i] = unsent(entry)
		}
	}
	return changes
}

// finish is this node's last word on a job's outputs.
func (j *localJob) finish(ctx context.Context, choose func(*folder, []files.Entry) []files.Entry) {
	j.sending.Lock()
	defer j.sending.Unlock()
	state := j.state()
	if state == node.Final {
		return
	}
	problem := j.checkUnwatched()
	for _, f := range j.madeFolders() {
		for round, all := 0, state == node.Settled; round < finalRounds && !all && problem == nil; round++ {
			var changes []files.Entry
			if changes, problem = f.changes(); problem == nil {
				all, problem = j.send(ctx, f, choose(f, changes))
			}
		}
	}
	j.insist(ctx, func(report *node.Report) {
		if report.State = node.Final; problem != nil {
			report.Problem = problem.Error()
		}
	})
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
func (a *Agent) LastLook() { a.eachBusyJob(func(j *localJob) { j.look(true) }) }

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
		j.finish(ctx, onlyWhole)
	})
}
