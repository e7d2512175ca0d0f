package kueue

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	kueuev1 "sigs.k8s.io/kueue/apis/kueue/v1beta2"

	"github.com/rayshare/rayshare/internal/kuberay"
)

// SpareRoom returns how many such clusters could enter their queue without getting in the way of other work. If none can, it says why.
// Kueue lets a small Workload pass a large one that waits, and may preempt for one that does not fit.
func SpareRoom(ctx context.Context, reader client.Reader, cluster *rayv1.RayCluster, spare Spare) (count int, why string, err error) {
	queues, err := list[kueuev1.LocalQueue](ctx, reader, localQueues, client.InNamespace(cluster.Namespace))
	i := slices.IndexFunc(queues, func(queue kueuev1.LocalQueue) bool { return queue.Name == cmp.Or(QueueOf(cluster), DefaultQueue) })
	switch {
	// Without Kueue, the list is not found.
	case client.IgnoreNotFound(err) != nil:
		return 0, "", err
	case i < 0 && Queued(cluster):
		return 0, "", &MissingError{"there is no LocalQueue " + QueueOf(cluster) + " in namespace " + cluster.Namespace}
	case i < 0:
		return math.MaxInt, "", nil
	}
	name := queues[i].Spec.ClusterQueue
	quota, err := readQuota(ctx, reader, name, func(*kueuev1.ClusterQueue) bool { return true })
	if err != nil || quota == nil {
		return 0, "", cmp.Or[error](err, &MissingError{"there is no ClusterQueue " + string(name)})
	}
	own := quota.queues[name]
	drawnOn, fitting := quota.fit(own, cluster)
	waiting, err := quota.findWorkload(ctx, reader, func(queue *kueuev1.ClusterQueue, workload *kueuev1.Workload) bool {
		if meta.IsStatusConditionTrue(workload.Status.Conditions, kueuev1.WorkloadQuotaReserved) || !active(workload) {
			return false
		}
		demand := quota.demand(queue, workload)
		// With StrictFIFO, Kueue notes no requests for a Workload that is behind another.
		contested := demand != nil && queue == own && len(workload.Status.ResourceRequests) == 0
		return (contested || slices.ContainsFunc(drawnOn, func(s share) bool { return demand[s] > 0 })) && !spare(ctx, workload)
	})
	switch preemption := ptr.Deref(own.Spec.Preemption, kueuev1.ClusterQueuePreemption{}); {
	case waiting != "" || err != nil:
		return 0, waiting, err
	case cmp.Or(preemption.ReclaimWithinCohort, kueuev1.PreemptionPolicyNever) == kueuev1.PreemptionPolicyNever &&
		cmp.Or(preemption.WithinClusterQueue, kueuev1.PreemptionPolicyNever) == kueuev1.PreemptionPolicyNever:
		return math.MaxInt, "", nil
	case fitting < 1:
		return 0, "the work that ClusterQueue " + own.Name + " would preempt", nil
	}
	return int(min(fitting, math.MaxInt32)), "", nil
}

// fit returns the shares that cluster could get, and how many times it fits into what is unused of them.
// It knows no LimitRange and no sidecar of KubeRay's.
func (q *quota) fit(queue *kueuev1.ClusterQueue, cluster *rayv1.RayCluster) ([]share, float64) {
	asked, shares := map[corev1.ResourceName]float64{}, map[share]bool{}
	add := func(pod corev1.PodSpec, count float64) {
		for s := range quotasIn(queue.Spec.ResourceGroups) {
			if requested(pod, s.resource) > 0 && count > 0 && q.suits(s.flavor, pod) {
				shares[s] = true
			}
		}
		for _, group := range queue.Spec.ResourceGroups {
			for _, name := range group.CoveredResources {
				asked[name] += requested(pod, name) * count
			}
		}
	}
	add(cluster.Spec.HeadGroupSpec.Template.Spec, 1)
	for _, group := range cluster.Spec.WorkerGroupSpecs {
		add(group.Template.Spec, kuberay.MostPods(group, false))
	}
	unused, times := map[corev1.ResourceName]float64{}, math.Inf(1)
	for s := range shares {
		unused[s.resource] += max(q.room(queue, s, func(other *kueuev1.ClusterQueue) float64 { return reserved(other, s) }), 0)
	}
	for name := range unused {
		times = min(times, unused[name]/asked[name])
	}
	return slices.Collect(maps.Keys(shares)), times
}

func requested(pod corev1.PodSpec, name corev1.ResourceName) float64 {
	if name == corev1.ResourcePods {
		return 1000
	}
	return amount(kuberay.Requested(pod, name))
}
