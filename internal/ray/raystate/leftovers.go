// Package raystate reads from Ray what holds a cluster's resources and what waits for them, and puts that into words.
package raystate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"

	"github.com/rayshare/rayshare/internal/ray"
)

// The metadata of a step's job.
const (
	RunKey    = "rayshare.dev/run"
	RunUIDKey = "rayshare.dev/run-uid"
)

// The kinds of Thing.
const (
	KindActor = "actor"
	KindGroup = "placement group"
	KindServe = "Serve application"
	kindTask  = "task"
)

// Thing is something that holds resources or asks for them.
type Thing struct {
	Kind, ID string
	// Name is what its author calls it. Only an actor that has a Namespace can be found by it.
	Name, Namespace string
	Detached        bool
	// Bundles must each fit on one node.
	Bundles []ray.Resources
	// Nodes has the ID of each bundle's, once it is placed.
	Nodes []string
	// Driver is the DriverID of the job that has created it.
	Driver string
	// Owner is set by FindOwners.
	Owner Owner
}

// Owner is a job.
type Owner struct {
	Job, Run string
	RunUID   types.UID
	Ended    bool
	// Submitted is in milliseconds since 1970.
	Submitted int64
}

func (o Owner) String() string {
	if o.Run != "" {
		return "run " + o.Run
	}
	return "job " + cmp.Or(o.Job, "unknown")
}

func (t Thing) String() string {
	text := t.Kind
	if t.Detached && t.Kind != KindServe {
		text = "detached " + text
	}
	if t.Name != "" {
		text += fmt.Sprintf(" %.80q", t.Name)
	}
	if amounts := describe(sum(t.Bundles...)); amounts != "" {
		text += " (" + amounts + ")"
	}
	return text
}

func sum(all ...ray.Resources) ray.Resources {
	total := ray.Resources{}
	for _, resources := range all {
		for name, amount := range resources {
			total[name] += amount
		}
	}
	return total
}

func describe(resources ray.Resources) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(resources)) {
		if amount := resources[name]; name == "memory" {
			parts = append(parts, fmt.Sprintf("%.3g GiB of memory", amount/(1<<30)))
		} else {
			parts = append(parts, strconv.FormatFloat(amount, 'g', 6, 64)+" "+name)
		}
	}
	return strings.Join(parts, ", ")
}

// outsideGroups leaves out what is taken from a placement group, which holds that itself, and what every node has without listing it.
func outsideGroups(resources ray.Resources) []ray.Resources {
	own := maps.Clone(resources)
	maps.DeleteFunc(own, func(name string, amount float64) bool {
		return strings.Contains(name, "_group_") || strings.HasPrefix(name, "node:__internal_implicit_resource_") || amount == 0
	})
	return []ray.Resources{own}
}

func ofActor(actor ray.Actor) Thing {
	t := Thing{Kind: KindActor, ID: actor.ID, Name: cmp.Or(actor.Name, actor.Class), Detached: actor.Detached,
		Bundles: outsideGroups(actor.Resources), Driver: actor.Driver}
	t.Nodes = []string{actor.Node}
	if actor.Name != "" {
		t.Namespace = actor.Namespace
	}
	if actor.Namespace == ray.ServeNamespace {
		// A replica is called SERVE_REPLICA::<application>#<deployment>#<ID>.
		_, replica, _ := strings.Cut(actor.Name, "SERVE_REPLICA::")
		t.Kind, t.Detached = KindServe, true
		t.Name, _, _ = strings.Cut(replica, "#")
	}
	return t
}

func ofGroup(group ray.PlacementGroup) Thing {
	t := Thing{Kind: KindGroup, ID: group.ID, Name: group.Name, Detached: group.Detached, Driver: group.Driver}
	for _, bundle := range group.Bundles {
		t.Bundles, t.Nodes = append(t.Bundles, bundle.Resources), append(t.Nodes, bundle.Node)
	}
	return t
}

// Inventory is a cluster's actors and placement groups.
type Inventory struct {
	actors []ray.Actor
	groups []ray.PlacementGroup
}

// ReadInventory reads those of one driver, or with "" of all.
func ReadInventory(ctx context.Context, dashboard ray.Client, driver string) (found Inventory, err error) {
	var both errgroup.Group
	both.Go(func() (err error) {
		found.actors, err = dashboard.Actors(ctx, driver)
		return err
	})
	both.Go(func() (err error) {
		found.groups, err = dashboard.PlacementGroups(ctx, driver)
		return err
	})
	err = both.Wait()
	return found, err
}

// Detached returns what would outlast its job, but not what Ray's libraries share. Serve has one entry for each
// application, or one without a name if it has none. All of Serve's are under the job that has started Serve.
func (i Inventory) Detached() []Thing {
	var things []Thing
	applications := map[string]Thing{}
	for _, actor := range i.actors {
		switch t := ofActor(actor); {
		case t.Kind == KindServe:
			t.Bundles = append(t.Bundles, applications[t.Name].Bundles...)
			applications[t.Name] = t
		case t.Detached && !actor.Shared():
			things = append(things, t)
		}
	}
	if len(applications) > 1 {
		delete(applications, "")
	}
	things = slices.AppendSeq(things, maps.Values(applications))
	for _, group := range i.groups {
		if group.Detached {
			things = append(things, ofGroup(group))
		}
	}
	slices.SortFunc(things, func(a, b Thing) int { return cmp.Compare(a.String(), b.String()) })
	return things
}

// FindOwners sets the Owner of each, and asks once for each driver. One that was not submitted as a job has no name.
func FindOwners(ctx context.Context, dashboard ray.Client, things []Thing) error {
	owners := map[string]Owner{}
	for i, t := range things {
		if _, known := owners[t.Driver]; !known {
			job, err := dashboard.Job(ctx, t.Driver)
			if err != nil && !errors.Is(err, ray.ErrNotFound) {
				return err
			}
			owners[t.Driver] = Owner{
				Job: cmp.Or(job.ID, t.Driver), Run: job.Metadata[RunKey], RunUID: types.UID(job.Metadata[RunUIDKey]),
				Ended: err != nil || job.Status.Ended(), Submitted: job.StartTime,
			}
		}
		things[i].Owner = owners[t.Driver]
	}
	return nil
}

// List joins the first few of some descriptions.
func List(items []string) string {
	const most = 5
	if len(items) > most {
		return fmt.Sprintf("%s, and %d more", strings.Join(items[:most], ", "), len(items)-most)
	}
	return strings.Join(items, ", ")
}
