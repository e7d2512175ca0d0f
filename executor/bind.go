package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/kueue"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/strict"
	"github.com/rayshare/rayshare/sharing"
)

// greet asks the cluster's Ray who it is, once in a pass, and ends a step for which it will not do.
func (e *Executor) greet(ctx context.Context, p *pass) error {
	if p.head.Session != "" {
		return nil
	}
	dashboard, err := e.jobs.Dashboard(ctx, p.Attempt)
	if err != nil {
		return err
	}
	head, err := dashboard.Version(ctx)
	if ray.IsUnauthorized(err) {
		return e.tokenRefused(ctx, p.attempt, p.RayCluster)
	} else if err != nil {
		return &result.Unreachable{Cause: err}
	}
	if err := cmp.Or(e.checkRay(ctx, p.attempt, head), checkNodeAgent(p.Record, p.RayCluster)); err != nil {
		return err
	}
	p.head = head
	return nil
}

// bind binds the attempt to the Ray session that answers now.
func (e *Executor) bind(ctx context.Context, p *pass) (err error) {
	if err := e.greet(ctx, p); err != nil {
		return err
	}
	a, cluster, head, visit := p.attempt, p.RayCluster, p.head, p.VisitID()
	// The status may still name an earlier head, whose absence would later pass for the loss of the job.
	if loss, err := e.clusters.HeadLoss(ctx, cluster, cluster.Status.Head.PodName); err != nil {
		return err
	} else if loss != "" {
		return result.WaitFor("KubeRay to report a new head: %s", loss)
	}
	var process string
	if raycluster.FaultTolerant(cluster) {
		if process, err = raycluster.HeadProcess(ctx, e.Client, cluster.Namespace, cluster.Name); err != nil {
			return err
		} else if process == "" {
			return result.WaitFor("the head of cluster %s to be ready", cluster.Name)
		}
	}
	return a.Save(ctx, e.Client, func(r *record.Record) {
		r.Bound, r.Session, r.HeadPod, r.HeadProcess = e.Now(), head.Session, cluster.Status.Head.PodName, process
		r.Version, r.State, r.NodeAgent, r.Visit = record.Version, record.Bound, raycluster.HasNodeAgent(cluster), visit
		r.Dashboard, r.LogFolder = raycluster.DashboardURL(cluster), raycluster.LogFolder(cluster)
		r.WorkersStay = r.Step.Sharing.DropsWorkers() && kueue.Queued(cluster) && sharing.WantedWorkers(cluster) > 0
		if hasToken := raycluster.TokenSource(cluster) != nil; hasToken && spec.RayBefore(head.Ray, spec.FirstTokenVersion) {
			r.RayWithoutToken = head.Ray
		} else {
			r.HiddenFromKubeRay = hasToken && cluster.Spec.AuthOptions == nil
		}
	})
}

// checkNodeAgent refuses a step that needs the node agent on a cluster without one.
func checkNodeAgent(r *record.Record, cluster *rayv1.RayCluster) error {
	if raycluster.HasNodeAgent(cluster) {
		return nil
	}
	cure := "give the command of Ray's containers in cluster.spec, since the node agent has to start it"
	if r.OnExisting() {
		cure = fmt.Sprintf("its owner can add it with the patch that this prints: rayshare node-agent -n %s %s", cluster.Namespace, cluster.Name)
	}
	if name := r.Step.NodeAgentField(r.Artifacts); name != "" {
		return spec.Invalid("step",
			strict.FieldError(field.NewPath(name), "needs rayshare's node agent, which cluster %s lacks; %s", cluster.Name, cure))
	}
	// A cluster of one run has nothing from an earlier one.
	if at := r.Step.RuntimeEnv.UnversionedDownload(); at != nil && r.Key.Run == "" {
		return spec.Invalid("step", strict.FieldError(at,
			"could run old code, since cluster %s keeps what it first downloaded from a URI; put a version or a commit into the file's name. "+
				"Any name works with rayshare's node agent; %s", cluster.Name, cure))
	}
	return nil
}

// checkRay ends a step whose cluster has a Ray that will not do. Its image need not have told.
func (e *Executor) checkRay(ctx context.Context, a *attempt, head ray.Version) error {
	switch {
	case spec.RayBefore(head.Ray, spec.OldestRay):
		// No step can use it, so it should not idle.
		e.retireIfBroken(ctx, a)
		return result.EndAs(engine.Failed, "cluster %s has Ray %s, and rayshare needs %s or later; use a newer image", a.Cluster.Name,
			head.Ray, spec.OldestRay)
	case a.Step.Cluster.Auth == spec.AuthToken && spec.RayBefore(head.Ray, spec.FirstTokenVersion):
		return result.EndAs(engine.Failed,
			"cluster.auth: token needs Ray %s or later, and cluster %s has %s; use a newer image, or set it to none",
			spec.FirstTokenVersion, a.Cluster.Name, head.Ray)
	case head.Session == "":
		return &result.Unreachable{Cause: errors.New("the dashboard reports no session name")}
	}
	return nil
}

// tokenRefused handles a cluster that started with another token than the Secret holds now.
func (e *Executor) tokenRefused(ctx context.Context, a *attempt, cluster *rayv1.RayCluster) error {
	if a.Ray = nil; a.OnExisting() {
		return result.EndAs(engine.Error,
			"cluster %s refuses the token; rayshare reads it from the Secret that the cluster's authOptions or RAY_AUTH_TOKEN name", cluster.Name)
	}
	if err := e.clusters.Pool.Retire(ctx, *a.Cluster, sharing.RetiredBroken, ""); err != nil {
		return err
	}
	if cluster.CreationTimestamp.Time.Before(a.Created.Truncate(time.Second)) {
		return result.WaitFor("a fresh cluster: %s refuses the token, which has changed since it started", cluster.Name)
	}
	return result.EndAs(engine.Error, "cluster %s refuses the token in the Secret %s; if its spec sets RAY_AUTH_TOKEN, remove that",
		cluster.Name, spec.TokenSecret)
}
