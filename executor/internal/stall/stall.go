// Package stall sees to running jobs that wait for resources: it says for what, lends them CPUs, or ends them.
package stall

import (
	"context"
	"time"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/job"
	"github.com/rayshare/rayshare/executor/internal/look"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/internal/kuberay"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/ray/raystate"
)

// Watcher looks at the jobs of one process.
type Watcher struct {
	*job.Manager
	demands look.Looks[raystate.Demand]
}

// State is what has been seen of one job.
type State struct {
	// deadlock has the holders of the one that the job is in, and borrowed is when it last asked for a loan.
	deadlock             string
	borrowed             time.Time
	hopeless, deadlocked look.Streak
}

// A deadlock has lasted for lendAfter when a job borrows CPUs, and for deadlockTimeout when one is ended.
const lendAfter, deadlockTimeout = look.Interval, 5 * look.Interval

// Check returns a clause on what a running job cannot place, or "". It ends a step whose job has asked for the impossible for stallTimeout.
func (w *Watcher) Check(ctx context.Context, a *job.Attempt, s *State, found ray.Job) (string, error) {
	if found.DriverID == "" || a.Ray == nil || w.Now().Sub(a.Started) < look.Interval {
		return "", nil
	}
	demand := w.demands.Get(ctx, a.Cluster.UID, w.Now, func(ctx context.Context, last raystate.Demand) raystate.Demand {
		// Without an answer, nothing is said and no step is ended.
		current, _ := raystate.ReadDemand(ctx, *a.Ray, last)
		return current
	})
	if !demand.Concerns(found) {
		s.hopeless, s.deadlocked = look.Streak{}, look.Streak{}
		return "", nil
	}
	cluster, err := w.Clusters.Get(ctx, *a.Cluster)
	if err != nil {
		return "", nil //nolint:nilerr // the job's own state says what has become of the cluster
	}
	stall := demand.StallOf(found, cluster)
	s.hopeless.Note(stall.Hopeless, w.Now())
	if limit := a.Step.StallTimeout; stall.Hopeless && limit != nil && s.hopeless.Lasted(time.Duration(*limit)) {
		return "", result.EndAs(engine.Failed, "job %s was stopped after stallTimeout (%s): %s", a.ObjectName(), limit, stall.Reason)
	}
	if err := w.breakDeadlock(ctx, a, s, demand.Deadlock(cluster)); err != nil {
		return "", err
	}
	var clause string
	if stall.Reason != "" {
		clause = "; " + stall.Reason
	}
	if stall.Waits && !stall.Hopeless && kuberay.Autoscales(&cluster.Spec) {
		if trouble := w.Clusters.WorkerTrouble(ctx, cluster); trouble != "" {
			clause += "; the autoscaler's " + trouble
		}
	}
	return clause, nil
}

// breakDeadlock does this step's part. The runner of each job in it comes to the same finding.
func (w *Watcher) breakDeadlock(ctx context.Context, a *job.Attempt, s *State, found raystate.Deadlock) error {
	if found.Holders != s.deadlock {
		s.deadlock, s.deadlocked = found.Holders, look.Streak{}
	}
	switch s.deadlocked.Note(found.Holders != "", w.Now()); {
	case found.Victim == a.ObjectName() && s.deadlocked.Lasted(deadlockTimeout):
		return result.EndAs(engine.Error,
			"job %s was stopped, as the youngest of several that waited for each other: %s; set sharing.needs to what each job uses at once",
			a.ObjectName(), found.Reason)
	case found.Borrower == a.ObjectName() && a.NodeAgent && s.deadlocked.Lasted(lendAfter) && w.Now().Sub(s.borrowed) >= 2*look.Interval:
		s.borrowed = w.Now()
		agent, err := w.NodeAgentOf(ctx, a)
		if err == nil {
			err = agent.Borrow(ctx, a.ObjectName(), found.Loan)
		}
		a.Logger(w.Log).Info("jobs wait for each other's CPUs, so this one borrows some", "cpus", found.Loan.CPUs, "error", err)
	}
	return nil
}
