package fresh

import (
	"cmp"
	"context"
	"slices"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/internal/job"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/sharing"
)

const (
	// ClearTimeout is how long a step waits for other runs' leftovers to go before it takes another cluster.
	ClearTimeout = 30 * time.Second
	// maxAsked bounds the other runs that a run's first step asks the API server about.
	maxAsked = 8
)

// Visitor is an attempt on its way to a cluster.
type Visitor struct {
	*job.Attempt
	// RayCluster is the one that it has locked, as last read.
	RayCluster *rayv1.RayCluster
	// FirstSeen is when this process first saw the attempt.
	FirstSeen time.Time
	// clearingSince is set once it has met other runs' leftovers, and askingSince while it asks about its own run's.
	clearingSince, askingSince time.Time
}

// Restart forgets how long the step has waited for leftovers to go.
func (v *Visitor) Restart() { v.clearingSince = time.Time{} }

// AwaitAgent makes a wait of a node agent that does not answer yet.
func AwaitAgent(v *Visitor, err error) error {
	if result.Is[*node.SilenceError](err) {
		return result.Poll(v.Created, "waiting for cluster %s: %v", v.RayCluster.Name, err)
	}
	return err
}

// VisitID is what the node agent is to call the step's run.
func (v *Visitor) VisitID() string {
	if visit, found := sharing.VisitOf(v.RayCluster, v.Run.UID); found && v.Visits() {
		return visit.ID()
	}
	return string(v.Run.UID)
}

func (v *Visitor) newVisit() sharing.Visit {
	return sharing.Visit{Run: v.Run.UID, Holder: v.RunHolder(), Keeps: !v.ClearsUp(), KeepPaths: v.Step.Sharing.KeepPaths}
}

// NoteVisit notes the step's run on its cluster.
func (c *Checker) NoteVisit(ctx context.Context, v *Visitor) (err error) {
	if !v.Visits() {
		return nil
	}
	cluster := v.RayCluster
	if !v.clearingSince.IsZero() {
		// The cache may be from before the run's end that the step has waited for.
		if cluster, err = sharing.Read(ctx, c.Client, *v.Cluster); err != nil {
			return err
		}
	}
	visit, found := sharing.VisitOf(cluster, v.Run.UID)
	retried := visit.Holder.Attempt != v.Holder.Attempt && visit.Holder.UID == v.Holder.UID
	if !found || retried && visit.Ended.IsZero() {
		if err := c.endVisitsOfOthers(ctx, v, cluster); err != nil {
			return err
		}
		if cluster, err = c.Clusters.Pool.NoteVisit(ctx, *v.Cluster, v.newVisit()); err != nil {
			return err
		}
	}
	v.RayCluster = cluster
	return nil
}

// endVisitsOfOthers does not count on the controller to have seen the end of the run just before.
func (c *Checker) endVisitsOfOthers(ctx context.Context, v *Visitor, cluster *rayv1.RayCluster) error {
	open, _ := sharing.Visits(cluster)
	locks, _ := sharing.Locks(cluster)
	busy := map[types.UID]bool{v.Run.UID: true}
	for _, lock := range locks {
		busy[lock.Run] = busy[lock.Run] || lock.Held() && lock.Purpose == "" && len(open) > maxAsked
	}
	open = slices.DeleteFunc(open, func(other sharing.Visit) bool {
		return busy[other.Run] || other.Keeps || c.Engine == nil || other.Holder.Engine != c.Engine.Name()
	})
	for _, visit := range open[:min(len(open), maxAsked)] {
		alive, err := c.Engine.Alive(ctx, c.Client, v.Run.Namespace, visit.Holder)
		if err == nil && !alive {
			err = c.Clusters.Pool.EndVisit(ctx, *v.Cluster, visit)
		}
		// A run that this step may not read is the controller's to judge.
		if err != nil && !apierrors.IsForbidden(err) {
			return err
		}
	}
	return nil
}

// SignOfUse says how the step could tell its cluster from a fresh one, or returns "".
func (c *Checker) SignOfUse(ctx context.Context, v *Visitor) (string, error) {
	if unclean, err := c.awaitClean(ctx, v); unclean != "" || err != nil {
		return unclean, err
	}
	if old, err := c.oldImage(ctx, v); old != "" || err != nil {
		return old, err
	}
	return c.headLacks(ctx, v)
}

// awaitClean has the leftovers of ended runs removed, and names what stays.
func (c *Checker) awaitClean(ctx context.Context, v *Visitor) (unclean string, err error) {
	_, ended := sharing.Visits(v.RayCluster)
	if len(ended) == 0 && sharing.Unclean(v.RayCluster) == "" {
		return "", nil
	}
	v.clearingSince = cmp.Or(v.clearingSince, c.Now())
	cleared, err := c.Clear(ctx, v.RayCluster)
	if err == nil {
		v.RayCluster, unclean = cleared, sharing.Unclean(cleared)
	}
	if unclean != "" && sharing.Retired(cleared) == "" {
		// It may have gone since, as a file does that a job has needed only for a while.
		var findings node.Findings
		if findings, err = c.Findings(ctx, cleared, v.clearingSince); findings.Stopping == "" {
			unclean = findings.Unclean
		}
	}
	switch visit, found := sharing.VisitOf(v.RayCluster, v.Run.UID); {
	case err != nil && c.Now().Sub(v.clearingSince) >= ClearTimeout:
		return "what ended runs have left could not be removed in time: " + err.Error(), nil
	case err != nil:
		return "", AwaitAgent(v, err)
	case unclean == "" && v.Visits() && (!found || !visit.Ended.IsZero()):
		return "", result.Poll(c.Now(), "waiting until what its run has left before its retry is removed from cluster %s", v.RayCluster.Name)
	}
	return unclean, nil
}

// oldImage names an image of the cluster whose tag has moved. A run asks once.
func (c *Checker) oldImage(ctx context.Context, v *Visitor) (string, error) {
	if visit, _ := sharing.VisitOf(v.RayCluster, v.Run.UID); visit.ImagesChecked {
		return "", nil
	}
	return c.pullAgain(ctx, v.RayCluster, v.Run.UID, v.Created, func() error {
		if !v.Visits() {
			return nil
		}
		visit := v.newVisit()
		visit.ImagesChecked = true
		_, err := c.Clusters.Pool.NoteVisit(ctx, *v.Cluster, visit)
		return err
	})
}

// HasLeft reports whether the step's run may have left something on a cluster before the step began.
func (c *Checker) HasLeft(ctx context.Context, v *Visitor, cluster *rayv1.RayCluster) (bool, error) {
	visit, found := sharing.VisitOf(cluster, v.Run.UID)
	if !found || !visit.Ended.IsZero() || !sharing.HoldsLeftovers(cluster) || !sharing.HeadReady(cluster) {
		return false, nil
	}
	v.askingSince = cmp.Or(v.askingSince, c.Now())
	findings, err := c.Findings(ctx, cluster, v.FirstSeen)
	if err != nil && c.Now().Sub(v.askingSince) < ClearTimeout {
		return false, err
	}
	// On a cluster that cannot tell, nothing is within reach.
	v.askingSince = time.Time{}
	return findings.Left[visit.ID()] != "", nil
}

// ClusterToStayOn returns the cluster on which the step's run has left something, if the step might otherwise get another.
func (c *Checker) ClusterToStayOn(ctx context.Context, v *Visitor) (types.UID, error) {
	if !v.Visits() || v.Run.Ownerless() {
		return "", nil
	}
	clusters, err := c.Clusters.Pool.Visited(ctx, v.Run.Namespace, v.Key, v.Run.UID)
	if err != nil {
		return "", client.IgnoreNotFound(err)
	}
	for _, cluster := range clusters {
		if ptr.Deref(v.Step.Sharing.MaxClusters, 1) == 1 && sharing.TakesSteps(cluster, v.Step.Sharing.Age(), c.Now()) {
			continue
		}
		if left, err := c.HasLeft(ctx, v, cluster); left || err != nil {
			return cluster.UID, err
		}
	}
	return "", nil
}
