package raystate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"

	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/ray"
)

// Deadlock is several jobs that each wait for what the others hold, and that could each end alone.
type Deadlock struct {
	// Holders stays the same for as long as the deadlock does. It is empty if there is none.
	Holders string
	// Borrower is the job that Loan would let go on, if there is one.
	Borrower string
	Loan     node.Loan
	// Victim is the youngest job, if none of them does any work meanwhile. Reason says what that waits for.
	Victim, Reason string
}

// stuck is a request for which the cluster has no room, and will get none by growing.
type stuck struct {
	Thing
	scarce  []string
	holders []Thing
}

// slack is what fractions may be off by.
const slack = 1e-6

// Deadlock finds one among the jobs whose requests have waited since the look before.
func (d Demand) Deadlock(cluster *rayv1.RayCluster) (found Deadlock) {
	all := d.stuck(capacityOf(cluster, d.nodes))
	// A job that does not wait will end, and so will a task that runs. Whoever waits for either is not stuck.
	for before := -1; len(all) != before; {
		before = len(all)
		waits := slices.Clone(all)
		all = slices.DeleteFunc(all, func(s stuck) bool {
			return slices.ContainsFunc(s.holders, func(holder Thing) bool {
				return holder.Kind == kindTask && !d.blocked[holder.ID] ||
					!slices.ContainsFunc(waits, func(other stuck) bool { return other.holds(holder) })
			})
		})
	}
	slices.SortStableFunc(all, func(a, b stuck) int { return cmp.Compare(a.Owner.Submitted, b.Owner.Submitted) })
	holders, jobs, idle := map[string]bool{}, map[string]bool{}, true
	for _, s := range all {
		for _, holder := range s.holders {
			holders[holder.ID], jobs[holder.Owner.Job] = true, true
		}
	}
	// A job that only queues behind the others is no part of it.
	if all = slices.DeleteFunc(all, func(s stuck) bool { return !slices.ContainsFunc(s.holders, s.holds) }); len(jobs) < 2 || len(all) == 0 {
		return found
	}
	for _, s := range all {
		idle = idle && !d.busy[s.Driver]
	}
	found.Holders = strings.Join(slices.Sorted(maps.Keys(holders)), " ")
	for _, s := range slices.DeleteFunc(all, func(s stuck) bool { return s.Owner.Run == "" }) {
		// An actor that is lent room keeps it, so one that only waits for its siblings to end gets none.
		if found.Borrower == "" && slices.Equal(s.scarce, []string{"CPU"}) && (s.Kind == kindTask || idle) {
			found.Borrower, found.Loan = s.Owner.Job, d.loanFor(s.Thing)
		}
		if idle {
			found.Victim, found.Reason = s.Owner.Job, s.String()
		}
	}
	return found
}

// holds reports whether something goes no sooner than the job of this request ends.
func (s stuck) holds(holder Thing) bool {
	return holder.Owner.Job == s.Owner.Job || holder.Owner.Ended && holder.Owner.RunUID != "" && holder.Owner.RunUID == s.Owner.RunUID
}

func (s stuck) String() string {
	var others []string
	for _, holder := range s.holders {
		if !s.holds(holder) {
			others = append(others, fmt.Sprintf("the %s of %s", holder, holder.Owner))
		}
	}
	slices.Sort(others)
	return fmt.Sprintf("its %s waits for %s, which is held by %s", s.Thing, strings.Join(s.scarce, " and "), List(slices.Compact(others)))
}

func (d Demand) stuck(room capacity) (all []stuck) {
	total, free := ray.Resources{}, map[string]ray.Resources{}
	for _, n := range d.nodes {
		total, free[n.ID] = sum(total, n.Resources), sum(n.Resources)
	}
	for _, holder := range d.holding {
		for i, id := range holder.Nodes {
			for name, amount := range holder.Bundles[i] {
				if free[id] != nil {
					free[id][name] -= amount
				}
			}
		}
	}
	seen := map[string]bool{}
	for _, t := range d.waiting {
		// A job may have thousands that are alike.
		alike := t.Driver + t.String()
		if !d.waitedBefore[t.ID] || seen[alike] || room.lacks(t.Bundles) != "" {
			continue
		}
		seen[alike] = true
		s := stuck{Thing: t, scarce: scarce(t.Bundles, free)}
		own := sum(t.Bundles...)
		for _, holder := range d.holding {
			if held := sum(holder.Bundles...); slices.ContainsFunc(s.scarce, func(name string) bool { return held[name] > 0 }) {
				if s.holders = append(s.holders, holder); s.holds(holder) {
					own = sum(own, held)
				}
			}
		}
		// One that would wait alone too is its author's to mend.
		if len(s.holders) > 0 && !slices.ContainsFunc(s.scarce, func(name string) bool {
			return own[name] > total[name]+slack ||
				room.most(name) > total[name]+slack
		}) {
			all = append(all, s)
		}
	}
	return all
}

// scarce names the resources of which too little is free for some bundles, in all or on any one node.
func scarce(bundles []ray.Resources, free map[string]ray.Resources) (names []string) {
	asked := sum(bundles...)
	for _, name := range slices.Sorted(maps.Keys(asked)) {
		var all, most float64
		for _, left := range free {
			all, most = all+max(left[name], 0), max(most, left[name])
		}
		if all+slack < asked[name] || slices.ContainsFunc(bundles, func(bundle ray.Resources) bool { return most+slack < bundle[name] }) {
			names = append(names, name)
		}
	}
	return names
}

// loanFor picks the node with the most CPUs of those that have all else.
func (d Demand) loanFor(t Thing) node.Loan {
	asked := sum(t.Bundles...)
	suits := func(n ray.Node) float64 {
		for name := range asked {
			if n.Resources[name] == 0 {
				return 0
			}
		}
		return n.Resources["CPU"]
	}
	return node.Loan{CPUs: asked["CPU"], Node: slices.MaxFunc(d.nodes, func(a, b ray.Node) int { return cmp.Compare(suits(a), suits(b)) }).ID}
}
