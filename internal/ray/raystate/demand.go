package raystate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"

	"github.com/rayshare/rayshare/internal/ray"
)

// Demand is what waits for a cluster's resources at one moment, and who holds them. It serves all jobs on the cluster.
type Demand struct {
	waiting, holding []Thing
	nodes            []ray.Node
	// working has the drivers with a task that runs, and waitedBefore the IDs that the last look found waiting.
	working, waitedBefore map[string]bool
	// blocked has the IDs of the tasks that have submitted one which waits, and busy the drivers with another that runs.
	blocked, busy map[string]bool
}

// ReadDemand looks at a cluster. It asks for more only if something waits.
func ReadDemand(ctx context.Context, dashboard ray.Client, last Demand) (Demand, error) {
	d := Demand{working: map[string]bool{}, waitedBefore: map[string]bool{}, blocked: map[string]bool{}, busy: map[string]bool{}}
	for _, t := range last.waiting {
		d.waitedBefore[t.ID] = true
	}
	inventory, err := ReadInventory(ctx, dashboard, "")
	if err != nil {
		return Demand{}, err
	}
	pending, err := dashboard.Tasks(ctx, "PENDING_NODE_ASSIGNMENT")
	if err != nil {
		return Demand{}, err
	}
	add := func(t Thing, waits bool) {
		switch {
		case len(sum(t.Bundles...)) == 0:
		case waits:
			d.waiting = append(d.waiting, t)
		default:
			d.holding = append(d.holding, t)
		}
	}
	addTasks := func(tasks []ray.Task, waits bool) {
		for _, task := range tasks {
			// An actor's tasks use what the actor has.
			if d.working[task.Driver] = d.working[task.Driver] || !waits; task.Type == "NORMAL_TASK" {
				add(Thing{Kind: kindTask, ID: task.ID, Name: task.Name, Driver: task.Driver, Bundles: outsideGroups(task.Resources),
					Nodes: []string{task.Node}}, waits)
			}
			ofLibrary := func(actor ray.Actor) bool { return actor.ID == task.Actor && actor.Shared() }
			if waits && len(sum(outsideGroups(task.Resources)...)) > 0 {
				d.blocked[task.Parent] = true
			} else if !waits && !d.blocked[task.ID] && task.Type != "DRIVER_TASK" && !slices.ContainsFunc(inventory.actors, ofLibrary) {
				d.busy[task.Driver] = true
			}
		}
	}
	addTasks(pending, true)
	for _, actor := range inventory.actors {
		t := ofActor(actor)
		if job, isSupervisor := strings.CutPrefix(actor.Name, "_ray_internal_job_actor_"); isSupervisor {
			// It holds what is under driver, and Ray finds a job by either ID.
			t = Thing{Kind: "driver", ID: actor.ID, Driver: job, Bundles: t.Bundles, Nodes: t.Nodes}
		}
		if actor.State == "ALIVE" || actor.State == "PENDING_CREATION" && t.Kind != "driver" {
			add(t, actor.State != "ALIVE")
		}
	}
	for _, group := range inventory.groups {
		add(ofGroup(group), group.State != "CREATED")
	}
	if len(d.waiting) == 0 {
		return d, nil
	}
	running, err := dashboard.Tasks(ctx, "RUNNING")
	addTasks(running, false)
	var nodesErr error
	d.nodes, nodesErr = dashboard.Nodes(ctx)
	// A message must not change with the order of Ray's answer.
	for _, things := range [][]Thing{d.waiting, d.holding} {
		slices.SortFunc(things, func(a, b Thing) int {
			return cmp.Or(cmp.Compare(a.String(), b.String()), cmp.Compare(a.Driver, b.Driver))
		})
	}
	things := slices.Concat(d.waiting, d.holding)
	if err := errors.Join(err, nodesErr, FindOwners(ctx, dashboard, things)); err != nil {
		return Demand{}, err
	}
	d.waiting, d.holding = things[:len(d.waiting)], things[len(d.waiting):]
	return d, nil
}

// Stall is why a job makes no progress.
type Stall struct {
	// Reason is empty if nothing of the job waits, or only behind its own tasks.
	Reason string
	// Hopeless is set if the cluster can never meet a request.
	Hopeless bool
	// Waits is set if something of the job has waited for a while, whatever for.
	Waits bool
}

// StallOf explains what a job waits for.
func (d Demand) StallOf(job ray.Job, cluster *rayv1.RayCluster) (stall Stall) {
	room := capacityOf(cluster, d.nodes)
	for _, t := range d.waiting {
		if t.Driver != job.DriverID || len(d.nodes) == 0 {
			continue
		}
		if lack := room.lacks(t.Bundles); lack != "" {
			return Stall{Reason: fmt.Sprintf("its %s can never be placed: %s", t, lack), Hopeless: true, Waits: true}
		}
		// Each task is pending for a moment, and an actor while it starts.
		if d.waitedBefore[t.ID] && stall.Reason == "" {
			stall.Waits, stall.Reason = true, d.blockers(t, job)
		}
	}
	return stall
}

// blockers says who holds what t asks for, if the cluster has too little of it left.
func (d Demand) blockers(t Thing, job ray.Job) string {
	asked, has, held := sum(t.Bundles...), ray.Resources{}, ray.Resources{}
	for name := range asked {
		for _, node := range d.nodes {
			has[name] += node.Resources[name]
		}
		for _, holder := range d.holding {
			held[name] += sum(holder.Bundles...)[name]
		}
	}
	// With several nodes, enough may be free in all, and yet too little on each.
	scarce := slices.DeleteFunc(slices.Collect(maps.Keys(asked)), func(name string) bool {
		return has[name]-held[name] >= asked[name]*float64(d.nodesWith(name))
	})
	var others, own []string
	for _, holder := range d.holding {
		switch {
		case !slices.ContainsFunc(scarce, func(name string) bool { return sum(holder.Bundles...)[name] > 0 }):
		case holder.Owner.Job == job.ID:
			own = append(own, "its own "+holder.String())
		case holder.Owner.Ended:
			others = append(others, fmt.Sprintf("%s, which %s has left", holder, holder.Owner))
		case holder.Owner.Run != "":
			others = append(others, fmt.Sprintf("job %s of %s", holder.Owner.Job, holder.Owner))
		default:
			others = append(others, holder.Owner.String())
		}
	}
	if len(others) == 0 && !d.working[job.DriverID] {
		others = own
	}
	if len(others) == 0 {
		return ""
	}
	slices.Sort(others)
	return fmt.Sprintf("its %s waits: the cluster has %s, held by %s", t, describe(has), List(slices.Compact(others)))
}

func (d Demand) nodesWith(resource string) (count int) {
	for _, node := range d.nodes {
		if node.Resources[resource] > 0 {
			count++
		}
	}
	return max(count, 1)
}

// Concerns reports whether anything of a job waits.
func (d Demand) Concerns(job ray.Job) bool {
	return slices.ContainsFunc(d.waiting, func(t Thing) bool { return t.Driver == job.DriverID })
}
