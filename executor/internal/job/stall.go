package job

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/rayshare/rayshare/executor/api"
	"github.com/rayshare/rayshare/executor/internal/raystate"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/internal/lib/rayjobs"
)

const (
	// LookInterval is how long an answer about a whole cluster serves all of this process's steps on it. A job is that old before any is asked for.
	LookInterval = 5 * time.Second
	lookTimeout  = 5 * time.Second
	// A deadlock has lasted for lendAfter when a job borrows CPUs, and for deadlockTimeout when one is ended.
	lendAfter, deadlockTimeout = LookInterval, 5 * LookInterval
)

// look is the last answer to a question about a cluster.
type look[T any] struct {
	sync.Mutex
	at    time.Time
	value T
}

// looks has one for each cluster that this process has asked about.
type looks[T any] struct{ byCluster sync.Map }

func (l *looks[T]) of(cluster types.UID) *look[T] {
	stored, _ := l.byCluster.LoadOrStore(cluster, &look[T]{})
	return stored.(*look[T])
}

// get asks again if the answer is old. Others wait for that, and then share the new one.
func (l *looks[T]) get(ctx context.Context, cluster types.UID, now func() time.Time, ask func(context.Context, T) T) T {
	last := l.of(cluster)
	last.Lock()
	defer last.Unlock()
	if now().Sub(last.at) >= LookInterval {
		ctx, cancel := context.WithTimeout(ctx, lookTimeout)
		defer cancel()
		last.value = ask(ctx, last.value)
		last.at = now()
	}
	return last.value
}

// Stall returns a clause on what a running job cannot place, or "". It ends a step whose job has asked for the impossible for stallTimeout.
func (m *Manager) Stall(ctx context.Context, a *Attempt, job rayjobs.Job) (string, error) {
	if job.DriverID == "" || a.Ray == nil || m.Now().Sub(a.Started) < LookInterval {
		return "", nil
	}
	demand := m.demands.get(ctx, a.Cluster.UID, m.Now, func(ctx context.Context, last raystate.Demand) raystate.Demand {
		// Without an answer, nothing is said and no step is ended.
		current, _ := raystate.ReadDemand(ctx, *a.Ray, last)
		return current
	})
	if !demand.Concerns(job) {
		a.hopeless, a.deadlocked = Streak{}, Streak{}
		return "", nil
	}
	cluster, err := m.Clusters.Get(ctx, *a.Cluster)
	if err != nil {
		return "", nil //nolint:nilerr // the job's own state says what has become of the cluster
	}
	stall := demand.StallOf(job, cluster)
	a.hopeless.note(stall.Hopeless, m.Now())
	if limit := a.Step.StallTimeout; stall.Hopeless && limit != nil && a.hopeless.Lasted(time.Duration(*limit)) {
		return "", result.EndAs(api.Failed, "job %s was stopped after stallTimeout (%s): %s", a.ObjectName(), limit, stall.Reason)
	}
	if err := m.breakDeadlock(ctx, a, demand.Deadlock(cluster)); err != nil {
		return "", err
	}
	var clause string
	if stall.Reason != "" {
		clause = "; " + stall.Reason
	}
	if stall.Waits && !stall.Hopeless && ptr.Deref(cluster.Spec.EnableInTreeAutoscaling, false) {
		if trouble := m.Clusters.WorkerTrouble(ctx, cluster); trouble != "" {
			clause += "; the autoscaler's " + trouble
		}
	}
	return clause, nil
}

// breakDeadlock does this step's part. The driver of each job in it comes to the same finding.
func (m *Manager) breakDeadlock(ctx context.Context, a *Attempt, found raystate.Deadlock) error {
	if found.Holders != a.deadlock {
		a.deadlock, a.deadlocked = found.Holders, Streak{}
	}
	switch a.deadlocked.note(found.Holders != "", m.Now()); {
	case found.Victim == a.ObjectName() && a.deadlocked.Lasted(deadlockTimeout):
		return result.EndAs(api.Error, "job %s was stopped, as the youngest of several that waited for each other: %s; set sharing.needs to what each job uses at once",
			a.ObjectName(), found.Reason)
	case found.Borrower == a.ObjectName() && a.NodeAgent && a.deadlocked.Lasted(lendAfter) && m.Now().Sub(a.borrowed) >= 2*LookInterval:
		a.borrowed = m.Now()
		agent, err := m.nodeAgent(ctx, a)
		if err == nil {
			err = agent.Borrow(ctx, a.ObjectName(), found.Loan)
		}
		a.Logger(m.Log).Info("jobs wait for each other's CPUs, so this one borrows some", "cpus", found.Loan.CPUs, "error", err)
	}
	return nil
}
