package record

import "time"

// State is how far a step has come. It is not stored: it follows from the record's fields.
type State int

// The states, in the order of a step's life. A step may skip some, and only two can go back: Locked to
// Queued, and Stopping to Storing, since a job that has timed out leaves files too.
const (
	// Queued means that the step has no cluster yet.
	Queued State = iota
	// Locked means that it has a cluster, which may still be starting and can still be replaced.
	Locked
	// Bound means that its job may be submitted, to one session of that cluster and no other.
	Bound
	// Submitted means that Ray has listed the job.
	Submitted
	// Running means that Ray has started the job.
	Running
	// Storing means that the job has ended, and its files are on their way.
	Storing
	// Stopping means that the step ends as soon as its job neither runs nor can start.
	Stopping
	// Done means that the step has its verdict.
	Done
)

// State returns how far the step has come.
func (r *Record) State() State {
	switch {
	case r.Verdict != nil:
		return Done
	case r.Stopping != nil:
		return Stopping
	case r.Storing != nil:
		return Storing
	case !r.Started.IsZero():
		return Running
	case r.Seen:
		return Submitted
	case !r.Bound.IsZero():
		return Bound
	case r.Cluster != nil:
		return Locked
	}
	return Queued
}

// Active reports whether the step is neither over nor being stopped.
func (r *Record) Active() bool { return r.State() < Stopping }

// StopOverdue reports whether it is time to stop waiting for the job to stop. Its driver then reports
// the verdict, and the controller deletes its cluster once nobody else uses that.
func (r *Record) StopOverdue(now time.Time) bool {
	return r.State() == Stopping && now.Sub(r.Stopping.At) >= StopTimeout+r.Step.Grace()
}

// HeartbeatExpired reports whether a run that has no object counts as gone.
func (r *Record) HeartbeatExpired(now time.Time) bool {
	return now.Sub(r.Heartbeat) >= HeartbeatTimeout
}
