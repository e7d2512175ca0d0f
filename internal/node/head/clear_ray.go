package head

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/ray/gcs"
)

// rayClearing is one pass over what Ray holds for runs.
type rayClearing struct {
	*Head
	ctx      context.Context
	gcs      gcs.Client
	ended    []string
	findings *node.Findings
	// drivers has the jobs that Ray has been asked about.
	drivers map[string]ray.Job
}

// clearRay removes the actors, placement groups and keys of the order's ended runs, and completes the order.
func (h *Head) clearRay(ctx context.Context, order *node.Order, autoscales bool, findings *node.Findings) error {
	var actors []ray.Actor
	var groups []ray.PlacementGroup
	var cut bool
	var both errgroup.Group
	both.Go(func() (err error) {
		actors, err = h.Ray.AllActors(ctx)
		return err
	})
	both.Go(func() (err error) {
		groups, cut, err = h.Ray.AllPlacementGroups(ctx)
		return err
	})
	if err := both.Wait(); err != nil {
		return err
	}
	c := &rayClearing{Head: h, ctx: ctx, gcs: gcs.Client{Address: h.GCS(), Token: h.Ray.Token}, findings: findings,
		drivers: map[string]ray.Job{}}
	// Serve would start again what is killed, and may serve other runs. Such a run stays as it is until the cluster goes.
	c.ended = slices.DeleteFunc(order.Ended, func(run string) bool {
		serves := slices.ContainsFunc(actors, func(a ray.Actor) bool { return a.Namespace == ray.ServeNamespace && a.Hook().Run == run })
		if serves {
			c.doubt("a run has left Ray Serve running, which all jobs share; call serve.shutdown(), or set sharing.leftovers: keep")
		}
		return serves
	})
	order.Ended, order.Killed = c.ended, map[string][]int{}
	var errs []error
	actors = slices.DeleteFunc(actors, func(actor ray.Actor) bool {
		run := actor.Hook().Run
		if actor.Shared() || !actor.Detached && !slices.Contains(c.ended, run) {
			return false
		}
		what := fmt.Sprintf("the detached actor %.80q", cmp.Or(actor.Name, actor.Class))
		removed, err := c.settle(what, run, actor.Driver, func() error { return c.gcs.KillActor(ctx, actor.ID) })
		if errs = append(errs, err); removed {
			order.Killed[actor.Node] = append(order.Killed[actor.Node], actor.Process)
		}
		return removed
	})
	for _, group := range groups {
		if group.Detached {
			_, err := c.settle(fmt.Sprintf("the detached placement group %.80q", group.Name), "", group.Driver, func() error {
				return c.gcs.RemovePlacementGroup(ctx, group.ID)
			})
			errs = append(errs, err)
		}
	}
	if cut && len(c.ended) > 0 {
		c.doubt("it has had more placement groups than Ray can list")
	}
	c.settleTraces(autoscales)
	for _, actor := range actors {
		order.Spared = append(order.Spared, actor.Hook().Job)
	}
	order.Spared = slices.Compact(slices.Sorted(slices.Values(order.Spared)))
	for _, j := range c.dismissedJobs() {
		h.end(j, actors)
	}
	return errors.Join(errs...)
}

func (c *rayClearing) doubt(format string, args ...any) {
	c.findings.Unclean = cmp.Or(c.findings.Unclean, fmt.Sprintf(format, args...))
}

// settle removes something if it is an ended run's. If its run is unknown, its driver tells.
func (c *rayClearing) settle(what, run, driver string, remove func() error) (removed bool, err error) {
	if run == "" {
		job, known := c.drivers[driver]
		if !known {
			if job, err = c.Ray.Job(c.ctx, driver); err != nil && !errors.Is(err, ray.ErrNotFound) {
				return false, err
			}
			c.drivers[driver] = job
		}
		if run = job.Metadata[node.RunKey]; run == "" && !c.strays(what, job) {
			return false, nil
		}
	}
	if run != "" && !slices.Contains(c.ended, run) {
		c.findings.Note(run, what)
		return false, nil
	}
	if err := remove(); err != nil {
		c.doubt("%s cannot be removed (%v); sharing.leftovers: keep would allow that", what, err)
		return false, nil
	}
	return true, nil
}

// strays reports whether something of a driver that is no step's may go. A job may have started that driver, as through Ray Client.
func (c *rayClearing) strays(what string, driver ray.Job) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	// One from before the first job is the cluster's own set-up.
	if len(c.ended) == 0 || !driver.Status.Ended() || time.UnixMilli(driver.StartTime).Before(c.firstJob) {
		return false
	}
	for id := range c.runs {
		if !slices.Contains(c.ended, id) {
			c.doubt("%s may be an ended run's, or in use by one that goes on; sharing.leftovers: keep would allow that", what)
			return false
		}
	}
	return true
}

func (c *rayClearing) settleTraces(autoscales bool) {
	gone, inUse := map[[2]string]bool{}, map[[2]string]bool{}
	c.mu.Lock()
	for id, r := range c.runs {
		ended := slices.Contains(c.ended, id)
		switch {
		case ended:
			maps.Copy(gone, r.keys)
		case len(r.keys) > 0:
			maps.Copy(inUse, r.keys)
			c.findings.Note(id, "an entry in Ray's key-value store")
		}
		if ended && r.requests && autoscales {
			c.doubt("a run has left a request to the autoscaler; call request_resources(num_cpus=0), or set sharing.leftovers: keep")
		}
	}
	c.mu.Unlock()
	for key := range gone {
		if !inUse[key] {
			if err := c.gcs.DeleteKey(c.ctx, []byte(key[0]), []byte(key[1])); err != nil {
				c.doubt("an entry in Ray's key-value store cannot be removed (%v); sharing.leftovers: keep would allow that", err)
				return
			}
		}
	}
}

func (c *rayClearing) dismissedJobs() []*knownJob {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(c.jobs)), func(j *knownJob) bool {
		return j.dismissal == nil || j.run == nil || !slices.Contains(c.ended, j.run.id)
	})
}
