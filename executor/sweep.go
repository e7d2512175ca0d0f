package executor

import (
	"context"
	"fmt"
	"slices"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/sharing"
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

// Swept is one line of a sweep's report.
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
	line := Swept{Kind: kind, Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID(), Action: action, Reason: reason}
	if err != nil {
		line.Problem = err.Error()
	}
	return line
}

var ours = client.MatchingLabels{sharing.ManagedByLabel: sharing.ManagedBy}

// Sweep looks once at all that rayshare has in a namespace ("" for all), without a cache. It reports
// every cluster, and any other object that it acts on. With dryRun it changes nothing.
func (j *Janitor) Sweep(ctx context.Context, namespace string, dryRun bool) ([]Swept, error) {
	found, err := j.survey(ctx, namespace)
	if err != nil {
		return nil, fmt.Errorf("listing what to sweep: %w", err)
	}
	report, engineState := []Swept{}, newReadOnce(j.Client)
	for _, configMap := range found.lockless {
		report = append(report, j.sweepRecord(ctx, configMap, engineState, dryRun)...)
	}
	for _, cluster := range found.clusters {
		if !dryRun {
			j.retireIfRunEnded(ctx, cluster)
		}
		line, _ := j.sweepCluster(ctx, cluster, auditor{Janitor: j, dryRun: dryRun, surveyed: found})
		report = append(report, line)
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
	ctx, cancel := context.WithTimeout(ctx, advanceTimeout)
	defer cancel()
	ended, err := j.runEnded(ctx, cluster.Namespace, locks[0].Run)
	if ended {
		err = j.pool.Retire(ctx, sharing.RefTo(cluster), sharing.RetiredRunEnded)
	}
	if err != nil {
		j.Log.Warn("could not retire the cluster of a run that may have ended", "namespace", cluster.Namespace, "cluster", cluster.Name, "error", err)
	}
}

// runEnded asks the run's records: they go with their run, and a lock does not name a run that is not its holder.
func (j *Janitor) runEnded(ctx context.Context, namespace string, run types.UID) (bool, error) {
	engineState := newReadOnce(j.Client)
	for configMap, err := range eachRecord(ctx, j.Client, namespace, RecordsOf(run)) {
		if err != nil {
			return false, err
		}
		r, err := decodeRecord(configMap)
		if err != nil || r.Run.ownerless() {
			return false, err
		}
		if alive, err := j.alive(ctx, engineState, namespace, r.runHolder()); alive || err != nil {
			return false, err
		}
	}
	return true, nil
}

func (j *Janitor) sweepCluster(ctx context.Context, cluster *rayv1.RayCluster, auditor auditor) (Swept, time.Time) {
	outcome, err := sharing.Sweeper{Pool: j.pool, Auditor: auditor, DryRun: auditor.dryRun}.Sweep(ctx, cluster)
	action := ActionKeep
	if outcome.Deleted {
		action = ActionDelete
	}
	return swept("RayCluster", cluster, action, outcome.Reason, err), outcome.Recheck
}

// sweepRecord closes an open record that no lock leads to, if its step is over.
func (j *Janitor) sweepRecord(ctx context.Context, configMap *corev1.ConfigMap, engineState readOnce, dryRun bool) []Swept {
	ctx, cancel := context.WithTimeout(ctx, advanceTimeout)
	defer cancel()
	r, err := decodeRecord(configMap)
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
		if err = j.settleStored(ctx, r); underWay(err) {
			err = nil
		}
	}
	return []Swept{swept("ConfigMap", configMap, ActionClose, "its step is over", err)}
}

// sweepRayJob deletes a RayJob whose run is gone, and ends one whose cluster is gone. The garbage
// collector does neither while the other owner exists, but it does drop the reference.
func (j *Janitor) sweepRayJob(ctx context.Context, rayJob *rayv1.RayJob, dryRun bool) []Swept {
	run := types.UID(rayJob.Labels[sharing.RunLabel])
	action, reason, act := ActionDelete, "its run is gone", deleteRayJob
	switch {
	case run == "" || rayJob.DeletionTimestamp != nil || rayJob.Spec.JobId != rayJob.Name:
		return nil
	case !slices.ContainsFunc(rayJob.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.UID == run }):
	case metav1.GetControllerOf(rayJob) == nil && !rayJobEnded(rayJob) && rayJob.Spec.ActiveDeadlineSeconds == nil:
		action, reason, act = ActionClose, "its cluster is gone", closeRayJob
	default:
		return nil
	}
	var err error
	if !dryRun {
		err = act(ctx, j.Client, rayJob)
	}
	return []Swept{swept("RayJob", rayJob, action, reason, err)}
}
