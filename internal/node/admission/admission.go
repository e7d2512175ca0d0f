// Package admission keeps a fan-out from killing its head. A job's driver and its supervisor run there, and Ray reserves nothing for them.
// So a job starts only if the memory that is in use, and what the jobs that have just started are yet to take, leave room for it.
package admission

import (
	"cmp"
	"maps"
	"sync"
	"time"
)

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

// place is a job's standing with the head's memory.
type place struct {
	run            string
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

// Queue lets jobs start as a head's memory allows. Its zero value is empty. It is safe for concurrent use.
type Queue struct {
	mu        sync.Mutex
	places    map[string]*place
	appetites map[string]*appetite
}

// Admit reports whether a job may start on a head that has some of its memory in use.
func (q *Queue) Admit(job, run string, used, limit int64) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.places == nil {
		q.places, q.appetites = map[string]*place{}, map[string]*appetite{}
	}
	p := cmp.Or(q.places[job], &place{run: run, arrived: time.Now()})
	q.places[job], q.appetites[run], p.asked = p, cmp.Or(q.appetites[run], &appetite{}), time.Now()
	if !p.admitted {
		coming, others := q.memoryToCome(p)
		// With no job to wait for, it gets what a fresh head has.
		p.admitted = !others || float64(used+coming) <= usableMemory*float64(limit)
	}
	return p.admitted
}

// Touch notes that somebody still asks about a job.
func (q *Queue) Touch(job string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if p := q.places[job]; p != nil && p.admitted {
		p.asked = time.Now()
	}
}

// Leave gives up a job's place.
func (q *Queue) Leave(job string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if p := q.places[job]; p != nil {
		q.appetites[p.run].watch(p, 0, time.Now())
		delete(q.places, job)
	}
}

// memoryToCome adds up what a job and those before it are yet to take, and reports whether there are any of those.
func (q *Queue) memoryToCome(next *place) (coming int64, others bool) {
	for _, p := range q.places {
		switch {
		case p == next:
		case !p.admitted && (p.arrived.After(next.arrived) || time.Since(p.asked) > askingTime):
			continue
		case p.admitted && p.memory == 0 && (p.grownTo > 0 || time.Since(p.asked) > lostTime):
			continue
		default:
			others = true
		}
		coming += max(q.appetites[p.run].expected()-p.memory, 0)
	}
	return coming, others
}

// Watch takes what each job has now.
func (q *Queue) Watch(memory map[string]int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	busy := map[string]bool{}
	for job, p := range q.places {
		q.appetites[p.run].watch(p, memory[job], time.Now())
		busy[p.run] = busy[p.run] || time.Since(p.asked) < lostTime
	}
	// A run's next step may be quite another job.
	maps.DeleteFunc(q.places, func(_ string, p *place) bool { return !busy[p.run] })
	maps.DeleteFunc(q.appetites, func(run string, _ *appetite) bool { return !busy[run] })
}
