// Package loans lets jobs that wait for each other's CPUs go on.
package loans

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"

	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/ray/gcs"
)

// Loans are CPUs that nodes count on top of their own, so that jobs which hold each other up can end.
type Loans struct {
	ray *ray.Client
	// over reports whether a job's step is.
	over func(job string) bool

	mu sync.Mutex
	// own has each node's CPUs, if it has ever lent any, and told what its raylet is known to count.
	own, told map[string]float64
	// byJob has the CPUs that each has borrowed, by node.
	byJob map[string]map[string]float64
}

// Lend gives a job no more than it would have had alone.
func (l *Loans) Lend(ctx context.Context, id string, loan node.Loan) error {
	nodes, err := l.ray.Nodes(ctx)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	left := -loan.CPUs
	for _, n := range nodes {
		if _, known := l.own[n.ID]; !known {
			l.own[n.ID], l.told[n.ID] = n.Resources["CPU"], n.Resources["CPU"]
		}
		left += l.own[n.ID] - l.byJob[id][n.ID]
	}
	if _, alive := l.own[loan.Node]; left < 0 || !alive || l.over(id) {
		return node.Refuse(http.StatusConflict, "job %s can borrow no more CPUs", id)
	}
	if l.byJob[id] == nil {
		l.byJob[id] = map[string]float64{}
	}
	l.byJob[id][loan.Node] += loan.CPUs
	if err = l.tellRaylets(ctx); gcs.IsUnknownCall(err) {
		delete(l.byJob, id)
		l.told[loan.Node] = l.own[loan.Node]
	}
	return err
}

// Repay takes back the loans of the jobs whose steps are over.
func (l *Loans) Repay(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.byJob, func(id string, _ map[string]float64) bool { return l.over(id) })
	return l.tellRaylets(ctx)
}

// tellRaylets is called with the loans locked.
func (l *Loans) tellRaylets(ctx context.Context) error {
	raylets := sync.OnceValues(func() ([]ray.Raylet, error) { return l.ray.Raylets(ctx) })
	for id, cpus := range l.own {
		for _, borrowed := range l.byJob {
			cpus += borrowed[id]
		}
		if l.told[id] == cpus {
			continue
		}
		alive, err := raylets()
		if err != nil {
			return err
		}
		// A call that seems lost may have arrived.
		l.told[id] = -1
		if i := slices.IndexFunc(alive, func(r ray.Raylet) bool { return r.Node == id }); i >= 0 {
			if err := (gcs.Client{Address: alive[i].Address(), Token: l.ray.Token}).SetCPUs(ctx, cpus); err != nil {
				return err
			}
		}
		l.told[id] = cpus
	}
	return nil
}

// New returns a cluster's, of which there are none yet.
func New(dashboard *ray.Client, over func(job string) bool) *Loans {
	return &Loans{ray: dashboard, over: over, own: map[string]float64{}, told: map[string]float64{}, byJob: map[string]map[string]float64{}}
}
