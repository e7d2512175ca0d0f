package job

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"

	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/internal/lib/node"
	"github.com/rayshare/rayshare/internal/lib/rayjobs"
	"github.com/rayshare/rayshare/sharing"
)

const (
	// WorkersTimeout is how long a step waits for a used cluster's workers to come back.
	WorkersTimeout = 30 * time.Second
	// Ray kills workers once 5% of the memory is left. It stops spilling at 5% of the disk, which on a large one is still plenty.
	leastMemory, leastDisk, enoughDisk = 0.10, 0.05, 2 << 30
	noSpace                            = "No space left on device"
)

// AwaitMemory returns nil once the head can carry the job beside those that it has. visit is what its run is called there.
func (m *Manager) AwaitMemory(ctx context.Context, a *Attempt, cluster *rayv1.RayCluster, visit string) error {
	agent, err := m.nodeAgent(ctx, a)
	if err != nil {
		return err
	}
	// With maxJobs the step has said how many fit, and Ray itself holds back a driver that reserves something.
	turn, err := agent.Admit(ctx, a.ObjectName(), node.Admission{Run: visit, Counted: a.Step.Sharing.MaxJobs == nil && !a.Step.Driver.Reserves()})
	if a.admitted = err == nil; err != nil || turn.Memory == 0 {
		return err
	}
	return &result.Wait{Queued: true, PollingSince: m.Now().Add(-turnPoll), Reason: fmt.Sprintf(
		"waiting for its turn: the head of cluster %s has %s of memory, and runs as many jobs as fit into that; for more at once, give it more",
		cluster.Name, node.Bytes(turn.Memory))}
}

// GiveUpPlace frees the memory that a head keeps for a step that leaves it. If that fails, the head does so two minutes later.
func (m *Manager) GiveUpPlace(ctx context.Context, a *Attempt, visit string) {
	if a.admitted && a.node != nil {
		_, _ = a.node.Admit(ctx, a.ObjectName(), node.Admission{Run: visit})
	}
	a.admitted = false
}

// turnPoll makes a step ask for its turn as often as about a job of this age.
const turnPoll = 5 * time.Second

// LostWorkers says which of a cluster's workers are gone for good, or returns "". It waits a while for them.
func (m *Manager) LostWorkers(ctx context.Context, a *Attempt, cluster *rayv1.RayCluster) (string, error) {
	if missing := raycluster.MissingWorkers(cluster); missing != "" && !a.ColdStart && !a.OnExisting() && !sharing.WorkersAway(cluster) {
		crashed, err := m.Clusters.CrashedWorker(ctx, cluster)
		switch {
		case err != nil:
			return "", err
		case m.Now().Sub(a.Locked) < WorkersTimeout:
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
	ray, err := m.Dashboard(ctx, a)
	if err != nil {
		return "", err
	}
	nodes, err := ray.Nodes(ctx)
	if err != nil {
		return "", &result.Unreachable{Cause: err}
	}
	joined := len(slices.DeleteFunc(nodes, func(n rayjobs.Node) bool { return n.Head }))
	if a.unjoined.note(joined < ready, m.Now()); joined >= ready {
		return "", nil
	}
	missing := fmt.Sprintf("Ray has %d of its %d workers", joined, ready)
	if a.unjoined.Lasted(WorkersTimeout) && !a.OnExisting() {
		return missing, nil
	}
	return "", result.Poll(a.unjoined.first, "waiting for the workers of cluster %s to come back: %s", cluster.Name, missing)
}

// LackOfRoom says what a used cluster's head is short of, or returns "".
func (m *Manager) LackOfRoom(ctx context.Context, a *Attempt, cluster *rayv1.RayCluster) (string, error) {
	if a.ColdStart {
		return "", nil
	}
	ray, err := m.Dashboard(ctx, a)
	if err != nil {
		return "", err
	}
	return m.headRoom.get(ctx, cluster.UID, m.Now, func(ctx context.Context, _ string) string {
		// A head that does not answer shows when the step is bound.
		memory, disks, _ := ray.HeadRoom(ctx)
		return lackOfRoom(memory, disks)
	}), nil
}

func lackOfRoom(memory rayjobs.Room, disks map[string]rayjobs.Room) string {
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

// retireIfFull reports whether text tells of a full disk, and then keeps later steps off the cluster.
func (m *Manager) retireIfFull(ctx context.Context, a *Attempt, text string) (bool, error) {
	if !strings.Contains(text, noSpace) || a.OnExisting() {
		return strings.Contains(text, noSpace), nil
	}
	return true, m.Clusters.Pool.RetireUnfit(ctx, *a.Cluster, sharing.RetiredBroken, "a job found its disk full")
}

func diskIsFull(a *Attempt) string {
	return fmt.Sprintf("job %s could not be set up, since a disk of cluster %s is full (%s)", a.ObjectName(), a.Cluster.Name, noSpace)
}
