package executor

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

	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/internal/lib/node"
	"github.com/rayshare/rayshare/internal/lib/rayjobs"
	"github.com/rayshare/rayshare/sharing"
)

const (
	// clearTimeout is how long a step waits for other runs' leftovers to go before it takes another cluster.
	clearTimeout = 30 * time.Second
	// maxAsked bounds the other runs that a run's first step asks the API server about.
	maxAsked = 8
)

// awaitFit reports whether the step finds its cluster as it would a fresh one. If it never will, the step leaves it, and so does every later one.
func (e *Executor) awaitFit(ctx context.Context, p *pass) (bool, error) {
	if err := e.visit(ctx, p); err != nil {
		return false, err
	}
	if sharing.Retired(p.cluster) == sharing.RetiredBroken {
		return false, e.replace(ctx, p, "", "")
	}
	// Only a step that will stay is to wait for its turn.
	if sharing.Retired(p.cluster) == sharing.RetiredUsed {
		if stays, err := e.staysDespite(ctx, p, cmp.Or(sharing.RetiredFor(p.cluster), "it is retired")); !stays {
			return false, err
		}
	}
	// Hundreds of steps may be asking for their turn.
	if p.QueuedSince.IsZero() {
		if err := e.greet(ctx, p); err != nil {
			return false, err
		}
	}
	// A visit of its run that has ended is from before a retry, and has to go first.
	if visit, _ := sharing.VisitOf(p.cluster, e.run.UID); visit.Ended.IsZero() && raycluster.HasNodeAgent(p.cluster) {
		if err := e.jobs.AwaitMemory(ctx, p.Attempt, p.cluster, p.visitID()); node.IsUnauthorized(err) {
			return false, e.tokenRefused(ctx, p.attempt, p.cluster)
		} else if err != nil {
			p.clearingSince = time.Time{}
			return false, awaitAgent(p, err)
		}
	}
	if lost, err := e.jobs.LostWorkers(ctx, p.Attempt, p.cluster); err != nil || p.OnExisting() {
		return err == nil, err
	} else if lost != "" {
		return false, e.replace(ctx, p, sharing.RetiredBroken, lost)
	}
	used, err := e.signOfUse(ctx, p)
	if used == "" || err != nil {
		return err == nil, err
	}
	return e.staysDespite(ctx, p, used)
}

// staysDespite takes the step off a used cluster, unless its own run has left something there, which counts for more.
func (e *Executor) staysDespite(ctx context.Context, p *pass, used string) (bool, error) {
	if stays, err := e.hasLeft(ctx, p.attempt, p.cluster); stays || err != nil {
		return stays, err
	}
	return false, e.replace(ctx, p, sharing.RetiredUsed, used)
}

// awaitAgent makes a wait of a node agent that does not answer yet.
func awaitAgent(p *pass, err error) error {
	if result.Is[*node.SilenceError](err) {
		return result.Poll(p.Created, "waiting for cluster %s: %v", p.cluster.Name, err)
	}
	return err
}

// visitID is what the node agent is to call the step's run.
func (p *pass) visitID() string {
	if visit, found := sharing.VisitOf(p.cluster, p.Run.UID); found && p.Visits() {
		return visit.ID()
	}
	return string(p.Run.UID)
}

func (p *pass) newVisit() sharing.Visit {
	return sharing.Visit{Run: p.Run.UID, Holder: p.RunHolder(), Keeps: !p.ClearsUp(), KeepPaths: p.Step.Sharing.KeepPaths}
}

// visit notes the step's run on its cluster.
func (e *Executor) visit(ctx context.Context, p *pass) (err error) {
	if !p.Visits() {
		return nil
	}
	cluster := p.cluster
	if !p.clearingSince.IsZero() {
		// The cache may be from before the run's end that the step has waited for.
		if cluster, err = sharing.Read(ctx, e.Client, *p.Cluster); err != nil {
			return err
		}
	}
	visit, found := sharing.VisitOf(cluster, e.run.UID)
	retried := visit.Holder.Attempt != p.Holder.Attempt && visit.Holder.UID == p.Holder.UID
	if !found || retried && visit.Ended.IsZero() {
		if err := e.endVisitsOfOthers(ctx, p, cluster); err != nil {
			return err
		}
		if cluster, err = e.clusters.Pool.NoteVisit(ctx, *p.Cluster, p.newVisit()); err != nil {
			return err
		}
	}
	p.cluster = cluster
	return nil
}

// endVisitsOfOthers does not count on the controller to have seen the end of the run just before.
func (e *Executor) endVisitsOfOthers(ctx context.Context, p *pass, cluster *rayv1.RayCluster) error {
	open, _ := sharing.Visits(cluster)
	locks, _ := sharing.Locks(cluster)
	busy := map[types.UID]bool{e.run.UID: true}
	for _, lock := range locks {
		busy[lock.Run] = busy[lock.Run] || lock.Held() && lock.Purpose == "" && len(open) > maxAsked
	}
	open = slices.DeleteFunc(open, func(v sharing.Visit) bool {
		return busy[v.Run] || v.Keeps || e.Engine == nil || v.Holder.Engine != e.Engine.Name()
	})
	for _, visit := range open[:min(len(open), maxAsked)] {
		alive, err := e.Engine.Alive(ctx, e.Client, e.run.Namespace, visit.Holder)
		if err == nil && !alive {
			err = e.clusters.Pool.EndVisit(ctx, *p.Cluster, visit)
		}
		// A run that this step may not read is the controller's to judge.
		if err != nil && !apierrors.IsForbidden(err) {
			return err
		}
	}
	return nil
}

// signOfUse says how the step could tell its cluster from a fresh one, or returns "".
func (e *Executor) signOfUse(ctx context.Context, p *pass) (string, error) {
	if unclean, err := e.awaitClean(ctx, p); unclean != "" || err != nil {
		return unclean, err
	}
	if old, err := e.oldImage(ctx, p); old != "" || err != nil {
		return old, err
	}
	return e.jobs.LackOfRoom(ctx, p.Attempt, p.cluster)
}

// awaitClean has the leftovers of ended runs removed, and names what stays.
func (e *Executor) awaitClean(ctx context.Context, p *pass) (unclean string, err error) {
	_, ended := sharing.Visits(p.cluster)
	if len(ended) == 0 && sharing.Unclean(p.cluster) == "" {
		return "", nil
	}
	p.clearingSince = cmp.Or(p.clearingSince, e.Now())
	cleared, err := e.jobs.Clear(ctx, p.cluster)
	if err == nil {
		p.cluster, unclean = cleared, sharing.Unclean(cleared)
	}
	if unclean != "" && sharing.Retired(cleared) == "" {
		// It may have gone since, as a file does that a job has needed only for a while.
		var findings node.Findings
		if findings, err = e.jobs.Findings(ctx, cleared, p.clearingSince); findings.Stopping == "" {
			unclean = findings.Unclean
		}
	}
	switch visit, found := sharing.VisitOf(p.cluster, e.run.UID); {
	case err != nil && e.Now().Sub(p.clearingSince) >= clearTimeout:
		return "what ended runs have left could not be removed in time: " + err.Error(), nil
	case err != nil:
		return "", awaitAgent(p, err)
	case unclean == "" && p.Visits() && (!found || !visit.Ended.IsZero()):
		return "", result.Poll(e.Now(), "waiting until what its run has left before its retry is removed from cluster %s", p.cluster.Name)
	}
	return unclean, nil
}

// oldImage names an image of the cluster whose tag has moved. A run asks once.
func (e *Executor) oldImage(ctx context.Context, p *pass) (string, error) {
	if visit, _ := sharing.VisitOf(p.cluster, e.run.UID); visit.ImagesChecked {
		return "", nil
	}
	return e.clusters.OldImage(ctx, p.cluster, e.run.UID, p.Created, func() error {
		if !p.Visits() {
			return nil
		}
		visit := p.newVisit()
		visit.ImagesChecked = true
		_, err := e.clusters.Pool.NoteVisit(ctx, *p.Cluster, visit)
		return err
	})
}

// hasLeft reports whether the step's run may have left something on a cluster before the step began.
func (e *Executor) hasLeft(ctx context.Context, a *attempt, cluster *rayv1.RayCluster) (bool, error) {
	visit, found := sharing.VisitOf(cluster, e.run.UID)
	if !found || !visit.Ended.IsZero() || !sharing.HoldsLeftovers(cluster) || !sharing.HeadReady(cluster) {
		return false, nil
	}
	a.askingSince = cmp.Or(a.askingSince, e.Now())
	findings, err := e.jobs.Findings(ctx, cluster, a.firstSeen)
	if err != nil && e.Now().Sub(a.askingSince) < clearTimeout {
		return false, err
	}
	// On a cluster that cannot tell, nothing is within reach.
	a.askingSince = time.Time{}
	return findings.Left[visit.ID()] != "", nil
}

// clusterToStayOn returns the cluster on which the step's run has left something, if the step might otherwise get another.
func (e *Executor) clusterToStayOn(ctx context.Context, a *attempt) (types.UID, error) {
	if !a.Visits() || a.Run.Ownerless() {
		return "", nil
	}
	clusters, err := e.clusters.Pool.Visited(ctx, e.run.Namespace, a.Key, e.run.UID)
	if err != nil {
		return "", client.IgnoreNotFound(err)
	}
	for _, cluster := range clusters {
		if ptr.Deref(a.Step.Sharing.MaxClusters, 1) == 1 && sharing.TakesSteps(cluster, a.Step.Sharing.Age(), e.Now()) {
			continue
		}
		if left, err := e.hasLeft(ctx, a, cluster); left || err != nil {
			return cluster.UID, err
		}
	}
	return "", nil
}

// replace takes the step off its cluster. With a reason, it keeps later ones off too.
func (e *Executor) replace(ctx context.Context, p *pass, how sharing.Retirement, unfit string) error {
	if unfit != "" {
		p.Logger(e.Log).Warn("the cluster is unfit, so the step takes a fresh one", "why", unfit)
		if err := e.clusters.Pool.RetireUnfit(ctx, *p.Cluster, how, unfit); err != nil {
			return err
		}
		unfit = "It did not use cluster " + p.cluster.Name + ": " + unfit
	}
	e.jobs.GiveUpPlace(ctx, p.Attempt, p.visitID())
	p.cluster, p.head, p.clearingSince = nil, rayjobs.Version{}, time.Time{}
	return e.leave(ctx, p.attempt, func(r *record.Record) { r.PassedOver = cmp.Or(unfit, r.PassedOver) })
}
