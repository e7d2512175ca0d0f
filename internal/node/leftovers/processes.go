package leftovers

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/rayshare/rayshare/internal/node/proc"
)

const (
	// killTimeout is how long a process may take to die. One with much memory, or a GPU, needs seconds.
	killTimeout = 15 * time.Second
	// fleeting is the age by which the last "sleep 1" of a dead watcher has ended.
	fleeting = 1500 * time.Millisecond
)

// process is one below this one.
type process struct {
	proc.Process
	// job is nil for the node's own, and for an orphan.
	job *job
	// orphan is set if it has lost its parent since the first run began, and has no mark.
	orphan bool
	// rays is set if Ray ends it. Killing a worker that is still starting would hold up other jobs until Ray's timeout.
	rays bool
	// atWork is set for a worker and all below it, such as a driver.
	atWork bool
	// watcher is set for the shell by which Ray ends a driver. It outlives the job by a second.
	watcher bool
}

func (p process) String() string {
	// Its arguments could hold a Secret.
	program, _, _ := strings.Cut(p.Command()[0], " ")
	return fmt.Sprintf("the process %.80q", program)
}

// processes is called with mu held.
func (t *Tracker) processes() (all []process) {
	tree := proc.ReadTree()
	var visit func(p proc.Process, parent process, starting bool)
	visit = func(p proc.Process, parent process, starting bool) {
		own := process{Process: p, job: cmp.Or(t.jobs[p.Mark()], parent.job), rays: starting, atWork: parent.atWork}
		own.orphan = own.job == nil && (parent.orphan || parent.ID == 0 && t.Alone && p.Started().After(t.first))
		if own.job != nil || own.orphan {
			command := strings.Join(p.Command(), " ")
			if own.job != nil && slices.Contains(own.job.workers, p) {
				own.rays, own.atWork, starting = true, true, !strings.HasPrefix(command, "ray::")
			}
			own.watcher = parent.watcher || strings.Contains(command, "-c while kill -s 0 ")
			// That of a job which is no step's has work to do.
			own.orphan = own.orphan && !own.watcher
		}
		all = append(all, own)
		for _, child := range tree[p.ID] {
			visit(child, own, starting)
		}
	}
	for _, child := range tree[os.Getpid()] {
		visit(child, process{}, false)
	}
	return all
}

// killStrays ends the processes of ended runs, and those of killed actors.
func (s *survey) killStrays(actors []int) {
	for deadline := time.Now().Add(killTimeout); ; time.Sleep(2 * time.Millisecond) {
		strays := slices.DeleteFunc(s.processes(), func(p process) bool {
			if p.orphan {
				return len(s.blame(p.Started(), p.Started()).users) > 0
			}
			return p.job == nil || !p.job.run.ended || p.rays && !slices.Contains(actors, p.ID)
		})
		if len(strays) == 0 {
			return
		}
		if time.Now().After(deadline) {
			s.doubt("%s cannot be killed; %s", strays[0], orKeep)
			return
		}
		for _, p := range strays {
			p.Kill()
		}
	}
}

// awaitFleeting lets young orphans end that would raise a doubt: the wait costs less than a new cluster.
func (s *survey) awaitFleeting() {
	for _, p := range s.processes() {
		if started := p.Started(); p.orphan && s.blame(started, started).ended {
			for !p.Ended() && time.Since(started) < fleeting {
				time.Sleep(10 * time.Millisecond)
			}
		}
	}
}

// noteProcesses finds those that live runs have left, and returns the files that the node's own are writing.
func (s *survey) noteProcesses() (written []string) {
	for _, p := range s.processes() {
		switch {
		case p.orphan:
			s.judge(p.String(), s.blame(p.Started(), p.Started()), orKeep)
		case p.job == nil:
			written = append(written, p.Writing()...)
		case !p.atWork && !p.watcher && !p.job.run.ended:
			s.Note(p.job.run.id, p.String())
		}
	}
	return written
}
