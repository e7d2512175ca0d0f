package job

import (
	"context"
	"fmt"
	"strings"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"

	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/sharing"
)

const noSpace = "No space left on device"

// AwaitMemory returns nil once the head can carry the job beside those that it has. visit is what its run is called there.
func (m *Manager) AwaitMemory(ctx context.Context, a *Attempt, cluster *rayv1.RayCluster, visit string) error {
	agent, err := m.NodeAgentOf(ctx, a)
	if err != nil {
		return err
	}
	// With maxJobs the step has said how many fit, and Ray itself holds back a driver that reserves something.
	turn, err := agent.Admit(ctx, a.ObjectName(),
		node.Admission{Run: visit, Counted: !a.Lent && a.Step.Sharing.MaxJobs == nil && !a.Step.Driver.Reserves()})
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

// retireIfFull reports whether text tells of a full disk, and then keeps later steps off the cluster.
func (m *Manager) retireIfFull(ctx context.Context, a *Attempt, text string) (bool, error) {
	if !strings.Contains(text, noSpace) || a.OnExisting() {
		return strings.Contains(text, noSpace), nil
	}
	return true, m.Clusters.Pool.Retire(ctx, *a.Cluster, sharing.RetiredBroken, "a job found its disk full")
}

func diskIsFull(a *Attempt) string {
	return fmt.Sprintf("job %s could not be set up, since a disk of cluster %s is full (%s)", a.ObjectName(), a.Cluster.Name, noSpace)
}
