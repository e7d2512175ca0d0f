// Package job submits, follows, stops and fences the Ray job of a step, and stores its verdict.
// Both a step's runner and the janitor use it.
package job

import (
	"context"
	"time"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/cargo"
	"github.com/rayshare/rayshare/executor/internal/look"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/submitter"
	"github.com/rayshare/rayshare/sharing"
)

// ReconcileTimeout is the deadline of all the calls that are made for a step in one go.
const ReconcileTimeout = 45 * time.Second

// WarmUpID is that of the empty job which a new head gets while it waits.
const WarmUpID = "rayshare-warm-up"

// Manager works with the jobs of one process.
type Manager struct {
	*engine.Options
	Clusters *raycluster.Manager
}

// NewManager fills in the defaults of options, and returns a manager that uses them.
func NewManager(options *engine.Options) *Manager {
	return &Manager{Options: options, Clusters: raycluster.NewManager(options)}
}

// Attempt is a record together with what is only worth knowing while this process lives.
type Attempt struct {
	*record.Record
	// LockedOn, if set, is where the attempt's lock was found. The record may name another cluster, or none.
	LockedOn *sharing.ClusterRef
	// Ray is the client for the cluster rayOf, once Dashboard has made it.
	Ray   *ray.Client
	rayOf sharing.ClusterRef
	// Foreground is set in the process whose working directory has the step's files.outputs.
	Foreground bool
	// Log, if set, gets the job's log.
	Log *submitter.Log
	// node is the client for its node agent, and nodeAsked when that was last asked for faults.
	node      *node.Client
	nodeAsked time.Time
	// saving is the last that was heard of its checkpoints.
	saving node.Saving
	// transfer is what this process is sending or fetching.
	transfer *transfer
	// cargo is what it has sent, and shipped when it last made sure of that on the cluster.
	cargo     *cargo.Cargo
	shipped   time.Time
	progress  progress
	dismissed bool
	// admitted is set once the node agent may be keeping room for the job.
	admitted bool
	// wokenHead is the last new head that wakeNewHead has seen to.
	wokenHead string
	// Each fault has its own streak, or a long outage of one kind would use up the timeout of another.
	Unreachable, outputsFailing, moverMissing, Unjoined look.Streak
}

// Dashboard returns the client for the attempt's cluster, or sharing.ErrGone.
func (m *Manager) Dashboard(ctx context.Context, a *Attempt) (ray.Client, error) {
	// Another process may have moved the record to another cluster.
	if a.Ray != nil && a.rayOf == *a.Cluster {
		return *a.Ray, nil
	}
	cluster, err := m.Clusters.Get(ctx, *a.Cluster)
	if err != nil {
		return ray.Client{}, err
	}
	dashboard, err := m.Clusters.Ray(ctx, cluster)
	if err != nil {
		return ray.Client{}, err
	}
	a.Ray, a.rayOf, a.node, a.Unjoined = &dashboard, *a.Cluster, nil, look.Streak{}
	return dashboard, nil
}
