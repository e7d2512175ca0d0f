package agent

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"

	"github.com/rayshare/rayshare/internal/lib/node"
	"github.com/rayshare/rayshare/internal/lib/raygcs"
	"github.com/rayshare/rayshare/internal/lib/rayjobs"
)

// loans are CPUs that nodes count on top of their own, so that jobs which hold each other up can end.
type loans struct {
	sync.Mutex
	// own has each node's CPUs, if it has ever lent any, and told what its raylet is known to count.
	own, told map[string]float64
	// byJob has the CPUs that each has borrowed, by node.
	byJob map[string]map[string]float64
}

// lend gives a job no more than it would have had alone.
func (h *head) lend(ctx context.Context, id string, loan node.Loan) error {
	nodes, err := h.Ray.Nodes(ctx)
	if err != nil {
		return err
	}
	l := &h.loans
	l.Lock()
	defer l.Unlock()
	left := -loan.CPUs
	for _, n := range nodes {
		if _, known := l.own[n.ID]; !known {
			l.own[n.ID], l.told[n.ID] = n.Resources["CPU"], n.Resources["CPU"]
		}
		left += l.own[n.ID] - l.byJob[id][n.ID]
	}
	if _, alive := l.own[loan.Node]; left < 0 || !alive || h.isReleased(id) {
		return node.Refuse(http.StatusConflict, "job %s can borrow no more CPUs", id)
	}
	if l.byJob[id] == nil {
		l.byJob[id] = map[string]float64{}
	}
	l.byJob[id][loan.Node] += loan.CPUs
	if err = h.tellRaylets(ctx); raygcs.IsUnknownCall(err) {
		delete(l.byJob, id)
		l.told[loan.Node] = l.own[loan.Node]
	}
	return err
}

func (h *head) isReleased(id string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.jobs[id] == nil || h.jobs[id].release != nil
}

// repay takes back the loans of the jobs whose steps are over.
func (h *head) repay(ctx context.Context) error {
	h.loans.Lock()
	defer h.loans.Unlock()
	maps.DeleteFunc(h.loans.byJob, func(id string, _ map[string]float64) bool { return h.isReleased(id) })
	return h.tellRaylets(ctx)
}

// tellRaylets is called with the loans locked.
func (h *head) tellRaylets(ctx context.Context) error {
	l, raylets := &h.loans, sync.OnceValues(func() ([]rayjobs.Raylet, error) { return h.Ray.Raylets(ctx) })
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
		if i := slices.IndexFunc(alive, func(r rayjobs.Raylet) bool { return r.Node == id }); i >= 0 {
			if err := (raygcs.Client{Address: alive[i].Address(), Token: h.Ray.Token}).SetCPUs(ctx, cpus); err != nil {
				return err
			}
		}
		l.told[id] = cpus
	}
	return nil
}
