package janitor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/config"
	"github.com/rayshare/rayshare/executor/internal/job"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/lib/kube"
	"github.com/rayshare/rayshare/internal/lib/queueing"
	"github.com/rayshare/rayshare/sharing"
)

// standbyOrder is what a configuration asks for under one key.
type standbyOrder struct {
	key     sharing.Key
	step    spec.Spec
	storage spec.SharedStorage
	count   int
}

// KeepStandbys creates and deletes standbys until a namespace has those that its configuration asks for now.
// It reports those that it has deleted, and its problems.
func (j *Janitor) KeepStandbys(ctx context.Context, namespace string) []Swept {
	j.keepingStandbys.Lock()
	defer j.keepingStandbys.Unlock()
	ctx, cancel := context.WithTimeout(ctx, job.ReconcileTimeout)
	defer cancel()
	var report []Swept
	note := func(err error) {
		// A namespace that is being deleted takes no new objects.
		if err != nil && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
			configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: config.ConfigMapName}}
			report = append(report, swept("ConfigMap", configMap, ActionKeep, "its standby clusters cannot be held", err))
		}
	}
	orders, err := j.standbyOrders(ctx, namespace, note)
	if err != nil {
		note(err)
		return report
	}
	var cached rayv1.RayClusterList
	if len(orders) == 0 && j.Cached.List(ctx, &cached, client.InNamespace(namespace), client.HasLabels{sharing.StandbyLabel}) == nil && len(cached.Items) == 0 {
		return report
	}
	clusters, err := kube.Select(ctx, j.Client, &rayv1.RayClusterList{}, kube.All[*rayv1.RayCluster], client.InNamespace(namespace), raycluster.Managed)
	if err != nil {
		note(err)
		return report
	}
	standbys, held := sharing.Standbys(clusters, j.Now()), map[string]int{}
	for _, hash := range slices.Sorted(maps.Keys(standbys)) {
		for _, cluster := range standbys[hash] {
			order, reason := orders[hash], "standby, and the configuration does not ask for it now"
			var problem error
			switch {
			case held[hash] >= order.count || sharing.MaxAgeOf(cluster) != time.Duration(ptr.Deref(order.step.Sharing.MaxAge, 0)):
			case raycluster.Outdated(cluster) != "":
				reason = "standby, and " + raycluster.Outdated(cluster)
			// Steps take the oldest, and would wait for this one in vain.
			case order.step.StartTimeout.Passed(unreadySince(cluster, j.Now()), j.Now()):
				reason, problem = "standby, and not ready", fmt.Errorf("it has not been ready for startTimeout (%s); a step of profile %s would say why", order.step.StartTimeout, order.step.ProfileName())
			default:
				held[hash]++
				continue
			}
			if dropped, err := j.jobs.Clusters.Pool.DropStandby(ctx, cluster); dropped || err != nil {
				report = append(report, swept("RayCluster", cluster, ActionDelete, reason, cmp.Or(err, problem)))
			}
		}
	}
	for _, cluster := range clusters {
		held[sharing.JustClaimed(cluster, j.Now())]++
	}
	for _, hash := range slices.Sorted(maps.Keys(orders)) {
		note(j.addStandbys(ctx, namespace, orders[hash], orders[hash].count-held[hash], clusters))
	}
	return report
}

// unreadySince returns now for a cluster that is ready, or waits in a queue.
func unreadySince(cluster *rayv1.RayCluster, now time.Time) time.Time {
	last, since := rayv1.RayClusterSuspended, cluster.CreationTimestamp.Time
	switch started := sharing.Started(cluster); {
	case ptr.Deref(cluster.Spec.Suspend, false), started && sharing.HeadReady(cluster):
		return now
	case started:
		last = rayv1.HeadPodReady
	}
	if condition := meta.FindStatusCondition(cluster.Status.Conditions, string(last)); condition != nil && condition.Status == metav1.ConditionTrue {
		// KubeRay has yet to see that it is admitted.
		return now
	} else if condition != nil {
		since = condition.LastTransitionTime.Time
	}
	return since
}

// standbyOrders leaves out what is invalid, and tells note of it: no step could claim such a cluster.
func (j *Janitor) standbyOrders(ctx context.Context, namespace string, note func(error)) (map[string]standbyOrder, error) {
	if j.Leaving != nil && j.Leaving(ctx) {
		return nil, nil
	}
	platform, err := config.Load(ctx, j.Client, namespace)
	if result.Is[*spec.InvalidError](err) {
		// Every step reports this.
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	orders := map[string]standbyOrder{}
	for i := range platform.Standby {
		step, count, err := platform.StandbyAt(i, j.Now())
		if note(err); err != nil || count == 0 {
			continue
		}
		request, err := raycluster.Request(namespace, step, platform.SharedStorage)
		if err != nil {
			return nil, err
		}
		key, err := sharing.StandbyKey(request)
		if err != nil {
			return nil, err
		}
		orders[key.Hash] = standbyOrder{key, step, platform.SharedStorage, orders[key.Hash].count + count}
	}
	return orders, nil
}

func (j *Janitor) addStandbys(ctx context.Context, namespace string, order standbyOrder, missing int, clusters []*rayv1.RayCluster) error {
	if missing <= 0 {
		return nil
	}
	template, err := raycluster.Template(namespace, order.step)
	if err != nil {
		return err
	}
	room, rival, err := j.roomForStandbys(ctx, template)
	if missing = min(missing, room); missing == 0 {
		if err == nil {
			j.Log.Info("no standby starts, for the sake of other work", "namespace", namespace, "profile", order.step.ProfileName(), "work", rival)
		}
		return err
	}
	manager := j.jobs.Clusters
	elastic, err := manager.CheckAutoscaling(ctx, namespace, "rayshare-standby", order.step)
	for ; missing > 0 && err == nil; missing-- {
		var cluster *rayv1.RayCluster
		cluster, err = manager.Obtain(namespace, order.step, order.storage, elastic, func(claim sharing.Claim) (*rayv1.RayCluster, error) {
			claim.Key = order.key
			return manager.Pool.CreateStandby(ctx, claim, clusters)
		})
		if err == nil {
			j.Log.Info("created a standby", "namespace", namespace, "cluster", cluster.Name)
			// If this fails, the step that claims it does the same.
			clusters, err = append(slices.Clip(clusters), cluster), manager.SupplyClaim(ctx, cluster)
		}
	}
	if client.IgnoreAlreadyExists(err) != nil {
		return fmt.Errorf("creating a standby of profile %s: %w", order.step.ProfileName(), err)
	}
	return nil
}

// roomForStandbys returns how many such clusters can ask for quota, or else the work that they would get in the way of.
// A standby that came back after yielding would take the room that is being made.
func (j *Janitor) roomForStandbys(ctx context.Context, cluster *rayv1.RayCluster) (room int, rival string, err error) {
	if refused, err := j.refusedByQuota(ctx, cluster.Namespace); refused != "" || err != nil {
		return 0, refused, err
	}
	return queueing.SpareRoom(ctx, j.Client, cluster, j.ofStandby)
}

// refusedByQuota names a step or a cluster in use that the namespace's ResourceQuota holds back, or returns "".
func (j *Janitor) refusedByQuota(ctx context.Context, namespace string) (string, error) {
	var records corev1.ConfigMapList
	err := j.Cached.List(ctx, &records, client.InNamespace(namespace), client.HasLabels{record.OverQuotaLabel}, client.UnsafeDisableDeepCopy)
	if len(records.Items) > 0 {
		return "job " + records.Items[0].Name, nil
	}
	var clusters rayv1.RayClusterList
	err = errors.Join(err, j.Cached.List(ctx, &clusters, client.InNamespace(namespace), raycluster.Managed, client.UnsafeDisableDeepCopy))
	for i := range clusters.Items {
		if cluster := &clusters.Items[i]; raycluster.OverQuota(cluster) && cluster.DeletionTimestamp == nil {
			if locks, _ := sharing.Locks(cluster); slices.ContainsFunc(locks, sharing.Lock.Held) {
				return "cluster " + cluster.Name, nil
			}
		}
	}
	return "", err
}

// ofStandby reports whether a Workload is a standby's, for which nothing yields. One that cannot be read is real work.
func (j *Janitor) ofStandby(ctx context.Context, workload metav1.Object) bool {
	owner := metav1.GetControllerOf(workload)
	if owner == nil || owner.Kind != "RayCluster" || !strings.HasPrefix(owner.Name, "rayshare-") {
		return false
	}
	cluster, err := sharing.Read(ctx, j.Client, sharing.ClusterRef{Namespace: workload.GetNamespace(), Name: owner.Name, UID: owner.UID})
	return err == nil && sharing.IsStandby(cluster)
}
