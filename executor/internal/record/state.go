package record

import (
	"fmt"
	"time"
)

// State is how far a step has come.
type State string

// The states, in the order of a step's life. A step may skip some, and only two can go back: Locked to
// Queued, and Stopping to Storing, since a job that has timed out leaves files too.
const (
	// Queued means that the step has no cluster yet.
	Queued State = "queued"
	// Locked means that it has a cluster, which may still be starting and can still be replaced.
	Locked State = "locked"
	// Bound means that its job may be submitted, to one session of that cluster and no other.
	Bound State = "bound"
	// Submitted means that Ray has listed the job.
	Submitted State = "submitted"
	// Running means that Ray has started the job.
	Running State = "running"
	// Storing means that the job has ended, and its files are on their way.
	Storing State = "storing"
	// Stopping means that the step ends as soon as its job neither runs nor can start.
	Stopping State = "stopping"
	// Done means that the step has its verdict.
	Done State = "done"
)

// Active reports whether the step is neither over nor being stopped.
func (r *Record) Active() bool { return r.State != Stopping && r.State != Done }

// StopOverdue reports whether it is time to stop waiting for the job to stop. Its runner then reports
// the verdict, and the controller deletes its cluster once nobody else uses that.
func (r *Record) StopOverdue(now time.Time) bool {
	return r.State == Stopping && now.Sub(r.Stopping.At) >= StopTimeout+r.Step.Grace()
}

// HeartbeatExpired reports whether a run that has no object counts as gone.
func (r *Record) HeartbeatExpired(now time.Time) bool {
	return now.Sub(r.Heartbeat) >= HeartbeatTimeout
}

// Advance moves an active step on to a state. One that is being stopped only learns what its job has come to.
func (r *Record) Advance(state State) {
	if r.Active() {
		r.State = state
	}
}

// Doing says what the step's job does while the step is Submitted or Running.
func (r *Record) Doing() string {
	switch r.State {
	case Submitted:
		return fmt.Sprintf("waiting for Ray to start job %s on cluster %s%s", r.ObjectName(), r.Cluster.Name, r.Step.PendingHint())
	case Running:
		if r.Lent {
			return "cluster " + r.Cluster.Name + " is lent to a command"
		}
		return fmt.Sprintf("job %s is running on cluster %s", r.ObjectName(), r.Cluster.Name)
	default:
		return ""
	}
}
