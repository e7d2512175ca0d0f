package head

import (
	"time"

	"github.com/rayshare/rayshare/internal/node"
)

// A job's driver and its supervisor run on the head, and Ray reserves nothing for them. So the head lets a job start
// only if the memory that is in use, and what the jobs that have just started are yet to take, leave room for it.
const (
	// usableMemory stays short of the 90% at which a head is unfit, and of the 95% at which Ray kills.
	usableMemory = 0.85
	// A job is expected to take what the largest of its run has taken, and unknownJob until one has ended, or not grown for settleTime.
	// On a busy head, a driver takes longer than that to start.
	unknownJob, smallestJob = 512 << 20, 64 << 20
	settleTime              = 15 * time.Second
	// A step keeps room for itself for as long as it asks this often.
	askingTime = 3 * time.Second
	// lostTime is how long room is kept for a job that has not started, and that nobody asks about.
	lostTime = 2 * time.Minute
)

func (h *Head) admitJob(id string, admission node.Admission) (turn node.Turn, err error) {
	var used, limit int64
	if h.Memory != nil {
		used, limit = h.Memory()
	}
	err = h.withLive(id, func(j *knownJob) error {
		if h.join(j, admission.Run); !admission.Counted {
			j.place = place{}
		}
		if !admission.Counted || limit == 0 || j.place.admitted {
			return nil
		}
		now := time.Now()
		if j.place.asked = now; j.place.arrived.IsZero() {
			j.place.arrived = now
		}
		coming, others := h.memoryToCome(j)
		// With no job to wait for, it gets what a fresh head has.
		if j.place.admitted = !others || float64(used+coming) <= usableMemory*float64(limit); !j.place.admitted {
			turn.Memory = limit
		}
		return nil
	})
	return turn, err
}

// memoryToCome adds up what a job and those before it are yet to take, and reports whether there are any of those.
func (h *Head) memoryToCome(next *knownJob) (coming int64, others bool) {
	for _, j := range h.jobs {
		p := j.place
		switch {
		case j == next:
		case p.arrived.IsZero(), j.dismissal != nil:
			continue
		case !p.admitted && (p.arrived.After(next.place.arrived) || time.Since(p.asked) > askingTime):
			continue
		case p.admitted && p.memory == 0 && (p.grownTo > 0 || time.Since(j.touched) > lostTime):
			continue
		default:
			others = true
		}
		coming += max(j.run.appetite.expected()-p.memory, 0)
	}
	return coming, others
}

// WatchMemory takes what each job has now.
func (h *Head) WatchMemory(memory map[string]int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	busy := map[*knownRun]bool{}
	for id, j := range h.jobs {
		p := &j.place
		if p.arrived.IsZero() {
			continue
		}
		j.run.appetite.watch(p, memory[id], time.Now())
		if j.dismissal == nil && time.Since(j.touched) < lostTime {
			busy[j.run] = true
		}
	}
	// A run's next step may be quite another job.
	for _, j := range h.jobs {
		if j.run != nil && !busy[j.run] {
			j.run.appetite, j.place = appetite{}, place{}
		}
	}
}

// place is a job's standing with the head's memory.
type place struct {
	// arrived is zero unless the job is counted.
	arrived, asked time.Time
	admitted       bool
	// grew is when it last took a MiB more than it ever had, and grownTo what it had then. Both are zero until it has started.
	grew            time.Time
	grownTo, memory int64
}

// appetite is what the jobs of a run that overlap have been seen to take.
type appetite struct {
	peak    int64
	settled bool
}

func (a appetite) expected() int64 {
	if a.settled {
		return max(a.peak+a.peak/10, smallestJob)
	}
	return max(a.peak, unknownJob)
}

func (a *appetite) watch(p *place, memory int64, now time.Time) {
	if p.memory = memory; memory >= p.grownTo+1<<20 {
		p.grew, p.grownTo = now, memory
	}
	a.peak = max(a.peak, memory)
	a.settled = a.settled || p.grownTo > 0 && (memory == 0 || now.Sub(p.grew) > settleTime)
}
