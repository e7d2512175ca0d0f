// Package standby holds unused clusters ready for steps to claim, and lets them yield to other work.
package standby

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/config"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/internal/kuberay"
	"github.com/rayshare/rayshare/internal/kueue"
	"github.com/rayshare/rayshare/sharing"
	"github.com/rayshare/rayshare/sharing/pool"
)

// standbyOrder is what a configuration asks for under one key.
type standbyOrder struct {
	key     sharing.Key
	step    spec.Spec
	storage spec.SharedStorage
	count   int
}

// Dropped is a standby that has been deleted, unless its Problem says otherwise.
type Dropped struct {
	Cluster *rayv1.RayCluster
	Reason  string
	Problem error
}

// Keeper holds the standbys of one process.
type Keeper struct {
	*raycluster.Manager
	mu sync.Mutex
}

// Keep creates and deletes standbys until a namespace has those that its configuration asks for now, or none. Some problems may be nil.
func (k *Keeper) Keep(ctx context.Context, namespace string, none bool) (dropped []Dropped, problems []error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	var orders map[string]standbyOrder
	var err error
	if !none {
		if orders, err = k.standbyOrders(ctx, namespace, func(err error) { problems = append(problems, err) }); err != nil {
			return nil, append(problems, err)
		}
	}
	var cached rayv1.RayClusterList
	in := client.InNamespace(namespace)
	if len(orders) == 0 && k.Cached.List(ctx, &cached, in, client.HasLabels{sharing.StandbyLabel}) == nil && len(cached.Items) == 0 {
		return nil, problems
	}
	clusters, err := kube.Select(ctx, k.Client, &rayv1.RayClusterList{}, kube.All[*rayv1.RayCluster], in, raycluster.Managed)
	if err != nil {
		return nil, append(problems, err)
	}
	standbys, held := sharing.Standbys(clusters, k.Now()), map[string]int{}
	for _, hash := range slices.Sorted(maps.Keys(standbys)) {
		for _, cluster := range standbys[hash] {
			if reason, problem := orders[hash].refuses(cluster, held[hash], k.Now()); reason == "" {
				held[hash]++
			} else if gone, err := k.Pool.DropStandby(ctx, cluster); gone || err != nil {
				dropped = append(dropped, Dropped{cluster, "standby, and " + reason, cmp.Or(err, problem)})
			}
		}
	}
	for _, cluster := range clusters {
		held[sharing.JustClaimed(cluster, k.Now())]++
	}
	for _, hash := range slices.Sorted(maps.Keys(orders)) {
		problems = append(problems, k.addStandbys(ctx, namespace, orders[hash], orders[hash].count-held[hash], clusters))
	}
	return dropped, problems
}

// refuses says why a standby is to go, beside the older ones that are held.
func (o standbyOrder) refuses(cluster *rayv1.RayCluster, held int, now time.Time) (reason string, problem error) {
	switch outdated := raycluster.Outdated(cluster); {
	case held >= o.count || sharing.LifeOf(cluster).MaxAge != o.step.Sharing.Age():
		return "the configuration does not ask for it now", nil
	// Steps take the oldest, and would wait for this one in vain.
	case outdated == "" && o.step.StartTimeout.Passed(unreadySince(cluster, now), now):
		return "not ready", fmt.Errorf("it has not been ready for startTimeout (%s); a step of profile %s would say why", o.step.StartTimeout,
			o.step.ProfileName())
	default:
		return outdated, nil
	}
}

// unreadySince returns now for a cluster that is ready, or waits in a queue.
func unreadySince(cluster *rayv1.RayCluster, now time.Time) time.Time {
	last, since := rayv1.RayClusterSuspended, cluster.CreationTimestamp.Time
	switch started := sharing.Started(cluster); {
	case kuberay.Suspended(cluster), started && sharing.HeadReady(cluster):
		return now
	case started:
		last = rayv1.HeadPodReady
	}
	if condition := meta.FindStatusCondition(cluster.Status.Conditions, string(last)); condition != nil &&
		condition.Status == metav1.ConditionTrue {
		// KubeRay has yet to see that it is admitted.
		return now
	} else if condition != nil {
		since = condition.LastTransitionTime.Time
	}
	return since
}

// standbyOrders leaves out what is invalid, and tells note of it: no step could claim such a cluster.
func (k *Keeper) standbyOrders(ctx context.Context, namespace string, note func(error)) (map[string]standbyOrder, error) {
	platform, err := config.Load(ctx, k.Client, namespace)
	if result.Is[*spec.InvalidError](err) {
		// Every step reports this.
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	orders := map[string]standbyOrder{}
	for i := range platform.Standby {
		step, count, err := platform.StandbyAt(i, k.Now())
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

func (k *Keeper) addStandbys(ctx context.Context, namespace string, order standbyOrder, missing int, clusters []*rayv1.RayCluster) error {
	if missing <= 0 {
		return nil
	}
	template, err := raycluster.Template(namespace, order.step)
	if err != nil {
		return err
	}
	room, rival, err := k.roomForStandbys(ctx, template)
	if missing = min(missing, room); missing == 0 {
		if err == nil {
			k.Log.Info("no standby starts, for the sake of other work", "namespace", namespace, "profile", order.step.ProfileName(), "work", rival)
		}
		return err
	}
	elastic, err := k.CheckAutoscaling(ctx, namespace, "rayshare-standby", order.step)
	for ; missing > 0 && err == nil; missing-- {
		var cluster *rayv1.RayCluster
		cluster, err = k.Obtain(namespace, order.step, order.storage, elastic, func(claim pool.Claim) (*rayv1.RayCluster, error) {
			claim.Key = order.key
			raycluster.InstallAhead(claim.Template, order.step)
			return k.Pool.CreateStandby(ctx, claim, clusters)
		})
		if err == nil {
			k.Log.Info("created a standby", "namespace", namespace, "cluster", cluster.Name)
			// If this fails, the step that claims it does the same.
			clusters, err = append(slices.Clip(clusters), cluster), k.SupplyClaim(ctx, cluster)
		}
	}
	if client.IgnoreAlreadyExists(err) != nil {
		return fmt.Errorf("creating a standby of profile %s: %w", order.step.ProfileName(), err)
	}
	return nil
}

// roomForStandbys returns how many such clusters can ask for quota, or else the work that they would get in the way of.
// A standby that came back after yielding would take the room that is being made.
func (k *Keeper) roomForStandbys(ctx context.Context, cluster *rayv1.RayCluster) (room int, rival string, err error) {
	if refused, err := k.heldBackBy(ctx, cluster); refused != "" || err != nil {
		return 0, refused, err
	}
	return kueue.SpareRoom(ctx, k.Client, cluster, k.ofStandby)
}

// heldBackBy names a step or a cluster in use that a ResourceQuota refuses, or a step that finds no node for want of something that a
// standby asks for. It returns "" if there is none.
func (k *Keeper) heldBackBy(ctx context.Context, standby *rayv1.RayCluster) (string, error) {
	namespace := standby.Namespace
	var records corev1.ConfigMapList
	err := k.Cached.List(ctx, &records, client.InNamespace(namespace), client.HasLabels{record.OverQuotaLabel}, client.UnsafeDisableDeepCopy)
	for i := range records.Items {
		// The sweep reports one that cannot be read.
		r, _ := record.Decode(&records.Items[i])
		if r == nil || r.OverQuota || slices.ContainsFunc(r.Lacked, func(name string) bool { return asksFor(standby, name) }) {
			return "job " + records.Items[i].Name, nil
		}
	}
	var clusters rayv1.RayClusterList
	err = errors.Join(err, k.Cached.List(ctx, &clusters, client.InNamespace(namespace), raycluster.Managed, client.UnsafeDisableDeepCopy))
	for i := range clusters.Items {
		if cluster := &clusters.Items[i]; raycluster.OverQuota(cluster) && cluster.DeletionTimestamp == nil {
			if locks, _ := sharing.Locks(cluster); slices.ContainsFunc(locks, sharing.Lock.Held) {
				return "cluster " + cluster.Name, nil
			}
		}
	}
	return "", err
}

func asksFor(cluster *rayv1.RayCluster, resource string) bool {
	return slices.ContainsFunc(kuberay.PodTemplates(&cluster.Spec), func(pod *corev1.PodTemplateSpec) bool {
		return new(kuberay.Requested(pod.Spec, corev1.ResourceName(resource))).Sign() > 0
	})
}

// ofStandby reports whether a Workload is a standby's, for which nothing yields. One that cannot be read is real work.
func (k *Keeper) ofStandby(ctx context.Context, workload metav1.Object) bool {
	owner := metav1.GetControllerOf(workload)
	if owner == nil || owner.Kind != "RayCluster" || !strings.HasPrefix(owner.Name, "rayshare-") {
		return false
	}
	cluster, err := sharing.Read(ctx, k.Client, sharing.ClusterRef{Namespace: workload.GetNamespace(), Name: owner.Name, UID: owner.UID})
	return err == nil && sharing.IsStandby(cluster)
}

// pendingWorkloadPoll is how often a standby, or an idle cluster in a queue, looks for waiting work. That may be in any
// namespace, and watching all Workloads would cost more than asking while such a cluster exists.
const pendingWorkloadPoll = 3 * time.Second

// Wanted names other work that waits for the quota of a standby or an idle cluster, and says when to ask again.
func (k *Keeper) Wanted(ctx context.Context, cluster *rayv1.RayCluster) (string, time.Duration, error) {
	var by string
	var err error
	switch standby, queued := sharing.IsStandby(cluster), kueue.Queued(cluster); {
	case standby && queued && kuberay.Suspended(cluster):
		_, by, err = k.roomForStandbys(ctx, cluster)
	case standby:
		by, err = k.heldBackBy(ctx, cluster)
	case !queued:
		return "", 0, nil
	}
	if by == "" && err == nil {
		by, err = kueue.PendingWorkload(ctx, k.Client, cluster, k.ofStandby)
	}
	if err != nil {
		return "", 0, fmt.Errorf("looking for work that waits for the cluster's quota: %w", err)
	}
	return by, pendingWorkloadPoll, nil
}
