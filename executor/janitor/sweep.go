package janitor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/config"
	"github.com/rayshare/rayshare/executor/internal/job"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/submitterpod"
	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/sharing"
	"github.com/rayshare/rayshare/sharing/pool"
)

// Action is what a sweep does with an object.
type Action string

// The actions of a sweep.
const (
	ActionKeep   Action = "keep"
	ActionDelete Action = "delete"
	ActionClose  Action = "close"
	ActionLetGo  Action = "letGo"
)

// Swept is one entry of a sweep's report.
type Swept struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Action    Action `json:"action"`
	Reason    string `json:"reason"`
	// Problem is set if somebody should look at the object.
	Problem string `json:"problem,omitempty"`
	// UID lets an Event name the object.
	UID types.UID `json:"-"`
}

func swept(kind string, object client.Object, action Action, reason string, err error) Swept {
	entry := Swept{Kind: kind, Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID(), Action: action, Reason: reason}
	if err != nil {
		entry.Problem = err.Error()
	}
	return entry
}

// Sweep looks once at all that rayshare has in a namespace ("" for all), without a cache. It reports
// every cluster, and any other object that it acts on. With dryRun it changes nothing.
func (j *Janitor) Sweep(ctx context.Context, namespace string, dryRun bool) ([]Swept, error) {
	found, err := j.survey(ctx, namespace)
	if err != nil {
		return nil, fmt.Errorf("listing what to sweep: %w", err)
	}
	report, engineState := []Swept{}, kube.NewReadOnce(j.Client)
	for _, configMap := range found.lockless {
		report = append(report, j.sweepRecord(ctx, configMap, engineState, dryRun)...)
	}
	for _, cluster := range found.clusters {
		if !dryRun {
			j.retireIfRunEnded(ctx, cluster)
			j.endVisits(ctx, cluster)
		}
		entry, _ := j.sweepCluster(ctx, cluster, auditor{Janitor: j, dryRun: dryRun, surveyed: found})
		report = append(report, entry)
	}
	for _, rayJob := range found.rayJobs {
		report = append(report, j.sweepRayJob(ctx, rayJob, dryRun)...)
	}
	for _, configMap := range found.ownerless {
		report = append(report, j.sweepOwnerless(ctx, configMap, dryRun)...)
	}
	return report, nil
}

// retireIfRunEnded keeps one run's own cluster from idling when the finalizer could not see to that.
func (j *Janitor) retireIfRunEnded(ctx context.Context, cluster *rayv1.RayCluster) {
	if cluster.Labels[sharing.RunLabel] == "" || sharing.Retired(cluster) != "" {
		return
	}
	locks, _ := sharing.Locks(cluster)
	if len(locks) == 0 || slices.ContainsFunc(locks, sharing.Lock.Held) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, job.ReconcileTimeout)
	defer cancel()
	ended, err := j.runEnded(ctx, cluster.Namespace, locks[0].Run)
	if ended {
		err = j.jobs.Clusters.Pool.Retire(ctx, sharing.RefTo(cluster), sharing.RetiredRunEnded, "")
	}
	if err != nil {
		j.Log.Warn("could not retire the cluster of a run that may have ended", "namespace", cluster.Namespace, "cluster", cluster.Name,
			"error", err)
	}
}

var errRunGoesOn = errors.New("the run goes on")

// runEnded asks the run's records: they go with their run, and a lock does not name a run that is not its holder.
func (j *Janitor) runEnded(ctx context.Context, namespace string, run types.UID) (bool, error) {
	engineState := kube.NewReadOnce(j.Client)
	err := record.Each(ctx, j.Client, namespace, record.With(labels.Set{sharing.RunLabel: string(run)}),
		func(configMap *corev1.ConfigMap) error {
			r, err := record.Decode(configMap)
			if err != nil || r.Run.Ownerless() {
				return cmp.Or(err, errRunGoesOn)
			}
			if alive, err := j.alive(ctx, engineState, namespace, r.RunHolder()); alive || err != nil {
				return cmp.Or(err, errRunGoesOn)
			}
			return nil
		})
	if errors.Is(err, errRunGoesOn) {
		return false, nil
	}
	return err == nil, err
}

func (j *Janitor) sweepCluster(ctx context.Context, cluster *rayv1.RayCluster, auditor auditor) (Swept, time.Time) {
	outcome, err := pool.Sweeper{Pool: j.jobs.Clusters.Pool, Auditor: auditor, DryRun: auditor.dryRun}.Sweep(ctx, cluster)
	action := ActionKeep
	if outcome.Delete {
		action = ActionDelete
	}
	return swept("RayCluster", cluster, action, outcome.Reason, err), outcome.Recheck
}

// sweepRecord closes an open record that no lock leads to, if its step is over.
func (j *Janitor) sweepRecord(ctx context.Context, configMap *corev1.ConfigMap, engineState kube.ReadOnce, dryRun bool) []Swept {
	ctx, cancel := context.WithTimeout(ctx, job.ReconcileTimeout)
	defer cancel()
	r, err := record.Decode(configMap)
	if err != nil {
		return []Swept{swept("ConfigMap", configMap, ActionKeep, "it cannot be read", err)}
	}
	alive, err := j.alive(ctx, engineState, r.Run.Namespace, r.Holder)
	switch {
	case err != nil:
		return []Swept{swept("ConfigMap", configMap, ActionKeep, "its holder cannot be read", err)}
	case alive:
		return nil
	case !dryRun:
		if err = j.abortStored(ctx, r); job.InProgress(err) {
			err = nil
		}
	}
	return []Swept{swept("ConfigMap", configMap, ActionClose, "its step is over", err)}
}

// sweepRayJob deletes a RayJob whose run is gone, and ends one whose cluster is gone. The garbage
// collector does neither while the other owner exists, but it does drop the reference.
func (j *Janitor) sweepRayJob(ctx context.Context, rayJob *rayv1.RayJob, dryRun bool) []Swept {
	run := types.UID(rayJob.Labels[sharing.RunLabel])
	action, reason, act := ActionDelete, "its run is gone", submitterpod.DeleteRayJob
	switch {
	case run == "" || rayJob.DeletionTimestamp != nil || rayJob.Spec.JobId != rayJob.Name:
		return nil
	// The record stands in for a run that has no object.
	case !slices.ContainsFunc(rayJob.OwnerReferences, func(owner metav1.OwnerReference) bool {
		return owner.UID == run || owner.Kind == "ConfigMap"
	}):
	case metav1.GetControllerOf(rayJob) == nil && !submitterpod.RayJobEnded(rayJob) && rayJob.Spec.ActiveDeadlineSeconds == nil:
		action, reason, act = ActionClose, "its cluster is gone", submitterpod.CloseRayJob
	default:
		return nil
	}
	var err error
	if !dryRun {
		err = act(ctx, j.Client, rayJob)
	}
	return []Swept{swept("RayJob", rayJob, action, reason, err)}
}

// KeepStandbys gives a namespace the standbys that its configuration asks for now. It reports those that it has deleted, and its problems.
func (j *Janitor) KeepStandbys(ctx context.Context, namespace string) (report []Swept) {
	ctx, cancel := context.WithTimeout(ctx, job.ReconcileTimeout)
	defer cancel()
	dropped, problems := j.standbys.Keep(ctx, namespace, j.Leaving != nil && j.Leaving(ctx))
	for _, one := range dropped {
		report = append(report, swept("RayCluster", one.Cluster, ActionDelete, one.Reason, one.Problem))
	}
	configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: config.ConfigMapName}}
	for _, err := range problems {
		// A namespace that is being deleted takes no new objects.
		if err != nil && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
			report = append(report, swept("ConfigMap", configMap, ActionKeep, "its standby clusters cannot be held", err))
		}
	}
	return report
}
