package telemetry

import (
	"context"
	"log/slog"
	"slices"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/sharing"
)

const samplePeriod = 5 * time.Second

var (
	unusedStates = []sharing.State{sharing.StatePrewarmed, sharing.StateIdle, sharing.StateKept, sharing.StateStandby}
	states       = append([]sharing.State{sharing.StateQueued, sharing.StateStarting, sharing.StateBusy, sharing.StateDeleting},
		unusedStates...)
)

// resources are as KubeRay sums them up: the pods' requests, or else their limits.
func resources(cluster *rayv1.RayCluster) map[string]float64 {
	status := cluster.Status
	return map[string]float64{
		"cpu": status.DesiredCPU.AsApproximateFloat64(), "memory": status.DesiredMemory.AsApproximateFloat64(),
		"gpu": status.DesiredGPU.AsApproximateFloat64(),
	}
}

// followClusters also reports a cache that has stopped, which would else say so only in the log.
func (r *Reporter) followClusters(ctx context.Context, cached *kube.Watcher) {
	last, wasStopped := time.Now(), false
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		stopped := cached.Stopped(r.namespace)
		if stopped && !wasStopped {
			slog.Error("cannot watch the namespace; if it is gone, take it out of the chart's namespaces", "namespace", r.namespace)
		}
		wasStopped = stopped
		r.cacheStopped.WithLabelValues(r.namespace).Set(map[bool]float64{true: 1}[stopped])
		var list rayv1.RayClusterList
		now := time.Now()
		if cached.Settled(r.namespace, &rayv1.RayCluster{}) &&
			cached.List(ctx, &list, client.InNamespace(r.namespace), client.UnsafeDisableDeepCopy) == nil {
			r.sample(list.Items, now, now.Sub(last))
		}
		last = now
	}, samplePeriod)
}

func (r *Reporter) sample(clusters []rayv1.RayCluster, now time.Time, elapsed time.Duration) {
	counts := map[sharing.State]float64{}
	for i := range clusters {
		cluster := &clusters[i]
		if !sharing.Managed(cluster) {
			continue
		}
		description := sharing.Describe(cluster, now)
		r.charge(cluster, description, now, elapsed)
		state := description.State
		if counts[state]++; slices.Contains(unusedStates, state) && sharing.Provisioned(cluster) {
			for resource, amount := range resources(cluster) {
				r.idle.WithLabelValues(r.namespace, string(state), resource).Add(max(amount, 0) * elapsed.Seconds())
			}
		}
	}
	r.closeUnusedAccounts(now)
	for _, state := range states {
		r.clusters.WithLabelValues(r.namespace, string(state)).Set(counts[state])
	}
}

// ClusterChanged turns a change of a cluster's locks into Events. A run that holds the cluster already gets
// none for a further step, or a fan-out would make thousands.
func (r *Reporter) ClusterChanged(old, cluster *rayv1.RayCluster) {
	if !sharing.Managed(cluster) {
		return
	}
	created := old == nil || old.UID != cluster.UID
	if head := cluster.Spec.HeadGroupSpec.Template.Spec.Containers; created && len(head) > 0 &&
		len(head[0].Resources.Requests)+len(head[0].Resources.Limits) == 0 {
		r.events.Eventf(cluster, nil, corev1.EventTypeWarning, "NoResources", "Create",
			"Unless a LimitRange gives the head limits, Ray takes all of its node's CPUs and memory for its own; set cluster.head.resources")
	}
	if created && sharing.IsStandby(cluster) {
		r.events.Eventf(cluster, nil, corev1.EventTypeNormal, "ClusterCreated", "Create", "Created as a standby")
	}
	holding, kept := map[types.UID]bool{}, map[sharing.Holder]bool{}
	if !created {
		before, _ := sharing.Locks(old)
		for _, lock := range before {
			holding[lock.Run], kept[lock.Holder] = holding[lock.Run] || holds(lock), lock.Kept
		}
	}
	locks, _ := sharing.Locks(cluster)
	for _, lock := range locks {
		say := func(reason, action, text string) {
			r.events.Eventf(cluster, nil, corev1.EventTypeNormal, reason, action, "%s for %s %s", text, lock.Holder.Kind, lock.Holder.Name)
		}
		switch {
		case created:
			say("ClusterCreated", "Create", "Created")
			created = false
		case old != nil && sharing.IsStandby(old) && holds(lock) && !holding[lock.Run]:
			say("StandbyClaimed", "Lock", "Claimed")
		case holds(lock) && !holding[lock.Run]:
			say("ClusterReused", "Lock", "Reused")
		case lock.Kept && !kept[lock.Holder] && lock.Expires.Equal(sharing.Forever):
			say("ClusterKept", "Keep", "Kept until it is released,")
		case lock.Kept && !kept[lock.Holder]:
			say("ClusterKept", "Keep", "Kept until "+lock.Expires.Format(time.RFC3339))
		}
		holding[lock.Run] = holding[lock.Run] || holds(lock)
	}
}

func holds(lock sharing.Lock) bool { return lock.Held() && lock.Purpose != sharing.ForWaiting }
