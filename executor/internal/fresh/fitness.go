package fresh

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/sharing"
)

const (
	// WorkersTimeout is how long a step waits for a used cluster's workers to come back.
	WorkersTimeout = 30 * time.Second
	// Ray kills workers once 5% of the memory is left. It stops spilling at 5% of the disk, which on a large one is still plenty.
	leastMemory, leastDisk, enoughDisk = 0.10, 0.05, 2 << 30
)

// LostWorkers says which of a cluster's workers are gone for good, or returns "". It waits a while for them.
func (c *Checker) LostWorkers(ctx context.Context, a *Visitor) (string, error) {
	cluster := a.RayCluster
	if missing := raycluster.MissingWorkers(cluster); missing != "" && !a.ColdStart && !a.OnExisting() && !sharing.WorkersAway(cluster) {
		crashed, err := c.Clusters.CrashedWorker(ctx, cluster)
		switch {
		case err != nil:
			return "", err
		case c.Now().Sub(a.Locked) < WorkersTimeout:
			return "", result.WaitFor("the workers of cluster %s to come back: %s", cluster.Name, missing)
		case crashed != "":
			return crashed, nil
		}
		// The rest cannot be created or scheduled, and neither could a fresh cluster's. The step says so while it runs.
	}
	// A pod stays ready for a while after Ray has lost it, as when the head has restarted.
	ready := int(min(cluster.Status.ReadyWorkerReplicas, sharing.WantedWorkers(cluster)))
	if ready == 0 || a.Early() && sharing.Starting(cluster) {
		return "", nil
	}
	dashboard, err := c.Dashboard(ctx, a.Attempt)
	if err != nil {
		return "", err
	}
	nodes, err := dashboard.Nodes(ctx)
	if err != nil {
		return "", &result.Unreachable{Cause: err}
	}
	joined := len(slices.DeleteFunc(nodes, func(n ray.Node) bool { return n.Head }))
	if a.Unjoined.Note(joined < ready, c.Now()); joined >= ready {
		return "", nil
	}
	missing := fmt.Sprintf("Ray has %d of its %d workers", joined, ready)
	if a.Unjoined.Lasted(WorkersTimeout) && !a.OnExisting() {
		return missing, nil
	}
	return "", result.Poll(a.Unjoined.Since(), "waiting for the workers of cluster %s to come back: %s", cluster.Name, missing)
}

// headLacks says what a used cluster's head is short of, or returns "".
func (c *Checker) headLacks(ctx context.Context, a *Visitor) (string, error) {
	cluster := a.RayCluster
	if a.ColdStart {
		return "", nil
	}
	ray, err := c.Dashboard(ctx, a.Attempt)
	if err != nil {
		return "", err
	}
	return c.headRoom.Get(ctx, cluster.UID, c.Now, func(ctx context.Context, _ string) string {
		// A head that does not answer shows when the step is bound.
		memory, disks, _ := ray.HeadRoom(ctx)
		return lackOfRoom(memory, disks)
	}), nil
}

func lackOfRoom(memory ray.Room, disks map[string]ray.Room) string {
	if memory.Free < memory.Total*leastMemory {
		return fmt.Sprintf("its head has %.0f of %.0f MiB of memory free", memory.Free/(1<<20), memory.Total/(1<<20))
	}
	for _, folder := range slices.Sorted(maps.Keys(disks)) {
		if disk := disks[folder]; disk.Free < min(disk.Total*leastDisk, enoughDisk) {
			return fmt.Sprintf("its head's disk at %s has %.0f of %.0f MiB free", folder, disk.Free/(1<<20), disk.Total/(1<<20))
		}
	}
	return ""
}
