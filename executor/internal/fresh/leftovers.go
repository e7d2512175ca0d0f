// Package fresh tells whether a step finds a used cluster as it would a new one, and has what ended runs have left removed.
package fresh

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rayshare/rayshare/executor/internal/job"
	"github.com/rayshare/rayshare/executor/internal/look"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/internal/kuberay"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/ray/raystate"
	"github.com/rayshare/rayshare/sharing"
)

// Checker looks into the clusters of one process.
type Checker struct {
	*job.Manager
	headRoom look.Looks[string]
	findings look.Looks[finding]
}

// survey asks a cluster's node agent what runs have left, and has it remove that of the ended ones.
func (c *Checker) survey(ctx context.Context, cluster *rayv1.RayCluster, id string, ended []sharing.Visit) (node.Findings, error) {
	ray, err := c.Clusters.Ray(ctx, cluster)
	if err != nil {
		return node.Findings{}, err
	}
	agent, err := c.Clusters.NodeAgent(ctx, cluster, ray)
	if err != nil {
		return node.Findings{}, err
	}
	survey := node.Survey{ID: id, Autoscales: kuberay.Autoscales(&cluster.Spec)}
	open, closing := sharing.Visits(cluster)
	// All steps on a cluster have the same.
	for _, visit := range slices.Concat(open, closing) {
		survey.Keep = visit.KeepPaths
	}
	for _, visit := range ended {
		survey.Ended = append(survey.Ended, visit.ID())
	}
	return agent.Survey(ctx, survey)
}

// Clear removes what the runs that have ended have left on a cluster, and returns the cluster as it is then.
// It returns a *result.Wait while that is under way.
func (c *Checker) Clear(ctx context.Context, cluster *rayv1.RayCluster) (*rayv1.RayCluster, error) {
	_, ended := sharing.Visits(cluster)
	if len(ended) == 0 {
		return cluster, nil
	}
	findings := node.Findings{Unclean: "it has no node agent, which would remove what runs have left; set sharing.leftovers: keep"}
	if raycluster.HasNodeAgent(cluster) {
		// Whoever asks about the same runs shares one look.
		id := sha256.New()
		for _, visit := range ended {
			id.Write([]byte(visit.ID()))
		}
		var err error
		if findings, err = c.survey(ctx, cluster, fmt.Sprintf("%.16x", id.Sum(nil)), ended); err != nil {
			return nil, err
		}
	}
	switch {
	case findings.Busy:
		return nil, result.Poll(c.Now(), "waiting for what run %s has left to be removed from cluster %s", ended[0].Holder.Name, cluster.Name)
	case findings.Stopping != "":
		return nil, result.Poll(ended[0].Ended, "waiting for job %s, whose run has ended, to stop on cluster %s", findings.Stopping, cluster.Name)
	}
	closed, err := c.Clusters.Pool.CloseVisits(ctx, sharing.RefTo(cluster), ended, findings.Unclean)
	// It is clean whoever gets to note that, and where many runs overlap, each has a process that tries.
	if apierrors.IsConflict(err) && findings.Unclean == "" {
		return cluster, nil
	}
	return closed, err
}

// finding is what is known of a cluster from a look that has begun at some time.
type finding struct {
	id    string
	since time.Time
	node.Findings
	done bool
}

// Findings returns what runs have left on a cluster, as of no earlier than since.
// It returns a *result.Wait while that is being looked into.
func (c *Checker) Findings(ctx context.Context, cluster *rayv1.RayCluster, since time.Time) (node.Findings, error) {
	if !raycluster.HasNodeAgent(cluster) {
		return c.leftInRay(ctx, cluster)
	}
	last := c.findings.Of(cluster.UID)
	last.Lock()
	defer last.Unlock()
	f := &last.Value
	if f.id == "" || f.since.Before(since) {
		*f = finding{id: rand.Text(), since: c.Now()}
	}
	if f.done {
		return f.Findings, nil
	}
	var err error
	if f.Findings, err = c.survey(ctx, cluster, f.id, nil); err != nil {
		return node.Findings{}, err
	}
	if f.done = !f.Busy; !f.done {
		return node.Findings{}, result.Poll(f.since, "waiting to learn what runs have left on cluster %s", cluster.Name)
	}
	return f.Findings, nil
}

// FindingsNow is Findings for a process that outlives many clusters, and can wait.
func (c *Checker) FindingsNow(ctx context.Context, cluster *rayv1.RayCluster) (findings node.Findings, err error) {
	if !raycluster.HasNodeAgent(cluster) {
		return c.leftInRay(ctx, cluster)
	}
	for id := rand.Text(); ; {
		// The node agent answers slowly while it is busy.
		if findings, err = c.survey(ctx, cluster, id, nil); err != nil || !findings.Busy {
			return findings, err
		}
	}
}

// leftInRay is all that can be known without a node agent.
func (c *Checker) leftInRay(ctx context.Context, cluster *rayv1.RayCluster) (node.Findings, error) {
	findings := node.Findings{Unclean: sharing.Unclean(cluster)}
	ray, err := c.Clusters.Ray(ctx, cluster)
	if err != nil {
		return findings, err
	}
	inventory, err := raystate.ReadInventory(ctx, ray, "")
	if err != nil {
		return findings, err
	}
	things := inventory.Detached()
	err = raystate.FindOwners(ctx, ray, things)
	for _, t := range things {
		if visit, found := sharing.VisitOf(cluster, t.Owner.RunUID); found {
			findings.Note(visit.ID(), t.String())
		}
	}
	return findings, err
}
