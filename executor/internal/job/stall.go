package job

import (
	"context"
	"time"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/look"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/internal/kuberay"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/ray/raystate"
)

// A deadlock has lasted for lendAfter when a job borrows CPUs, and for deadlockTimeout when one is ended.
const lendAfter, deadlockTimeout = look.Interval, 5 * look.Interval

// Stall returns a clause on what a running job cannot place, or "". It ends a step whose job has asked for the impossible for stallTimeout.
func (m *Manager) Stall(ctx context.Context, a *Attempt, job ray.Job) (string, error) {
	if job.DriverID == "" || a.Ray == nil || m.Now().Sub(a.Started) < look.Interval {
		return "", nil
	}
	demand := m.demands.Get(ctx, a.Cluster.UID, m.Now, func(ctx context.Context, last raystate.Demand) raystate.Demand {
		// Without an answer, nothing is said and no step is ended.
		current, _ := raystate.ReadDemand(ctx, *a.Ray, last)
		return current
	})
	if !demand.Concerns(job) {
		a.hopeless, a.deadlocked = look.Streak{}, look.Streak{}
		return "", nil
	}
	cluster, err := m.Clusters.Get(ctx, *a.Cluster)
	if err != nil {
		return "", nil //nolint:nilerr // the job's own state says what has become of the cluster
	}
	stall := demand.StallOf(job, cluster)
	a.hopeless.Note(stall.Hopeless, m.Now())
	if limit := a.Step.StallTimeout; stall.Hopeless && limit != nil && a.hopeless.Lasted(time.Duration(*limit)) {
		return "", result.EndAs(engine.Failed, "job %s was stopped after stallTimeout (%s): %s", a.ObjectName(), limit, stall.Reason)
	}
	if err := m.breakDeadlock(ctx, a, demand.Deadlock(cluster)); err != nil {
		return "", err
	}
	var clause string
	if stall.Reason != "" {
		clause = "; " + stall.Reason
	}
	if stall.Waits && !stall.Hopeless && kuberay.Autoscales(&cluster.Spec) {
		if trouble := m.Clusters.WorkerTrouble(ctx, cluster); trouble != "" {
			clause += "; the autoscaler's " + trouble
		}
	}
	return clause, nil
}

// breakDeadlock does this step's part. The runner of each job in it comes to the same finding.
func (m *Manager) breakDeadlock(ctx context.Context, a *Attempt, found raystate.Deadlock) error {
	if found.Holders != a.deadlock {
		a.deadlock, a.deadlocked = found.Holders, look.Streak{}
	}
	switch a.deadlocked.Note(found.Holders != "", m.Now()); {
	case found.Victim == a.ObjectName() && a.deadlocked.Lasted(deadlockTimeout):
		return result.EndAs(engine.Error,
			"job %s was stopped, as the youngest of several that waited for each other: %s; set sharing.needs to what each job uses at once",
			a.ObjectName(), found.Reason)
	case found.Borrower == a.ObjectName() && a.NodeAgent && a.deadlocked.Lasted(lendAfter) && m.Now().Sub(a.borrowed) >= 2*look.Interval:
		a.borrowed = m.Now()
		agent, err := m.nodeAgent(ctx, a)
		if err == nil {
			err = agent.Borrow(ctx, a.ObjectName(), found.Loan)
		}
		a.Logger(m.Log).Info("jobs wait for each other's CPUs, so this one borrows some", "cpus", found.Loan.CPUs, "error", err)
	}
	return nil
}
