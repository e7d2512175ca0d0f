package kueue

import (
	"context"
	"slices"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	kueuev1 "sigs.k8s.io/kueue/apis/kueue/v1beta2"
)

// Spare reports whether a Workload is one that no quota is given up for.
type Spare func(context.Context, metav1.Object) bool

// PendingWorkload returns the name of a Workload, in any namespace, that waits for quota which cluster holds, or "".
func PendingWorkload(ctx context.Context, reader client.Reader, cluster *rayv1.RayCluster, spare Spare) (string, error) {
	own, err := workloadsOf(ctx, reader, cluster)
	admitted := slices.IndexFunc(own, func(workload kueuev1.Workload) bool { return workload.Status.Admission != nil && !finished(&workload) })
	if err != nil || admitted < 0 {
		return "", err
	}
	held := own[admitted].Status.Admission
	quota, err := readQuota(ctx, reader, held.ClusterQueue, contends)
	if err != nil || quota == nil {
		return "", err
	}
	return quota.findWorkload(ctx, reader, func(queue *kueuev1.ClusterQueue, workload *kueuev1.Workload) bool {
		return !metav1.IsControlledBy(workload, cluster) && waits(workload) && quota.wouldHelp(held, queue, workload) && !spare(ctx, workload)
	})
}

// findWorkload searches the queues in which work waits.
func (q *quota) findWorkload(ctx context.Context, reader client.Reader,
	suits func(*kueuev1.ClusterQueue, *kueuev1.Workload) bool) (string, error) {
	queues, err := list[kueuev1.LocalQueue](ctx, reader, localQueues)
	if err != nil {
		return "", err
	}
	for _, queue := range queues {
		clusterQueue := q.queues[queue.Spec.ClusterQueue]
		if clusterQueue == nil || !contends(clusterQueue) {
			continue
		}
		workloads, err := list[kueuev1.Workload](ctx, reader, otherWorkloads, client.InNamespace(queue.Namespace))
		if err != nil {
			return "", err
		}
		for i := range workloads {
			workload := &workloads[i]
			if string(workload.Spec.QueueName) == queue.Name && suits(clusterQueue, workload) {
				return "Workload " + workload.Namespace + "/" + workload.Name, nil
			}
		}
	}
	return "", nil
}

func contends(queue *kueuev1.ClusterQueue) bool {
	return queue.Status.PendingWorkloads > 0 && !meta.IsStatusConditionFalse(queue.Status.Conditions, kueuev1.ClusterQueueActive)
}

func finished(workload *kueuev1.Workload) bool {
	return meta.IsStatusConditionTrue(workload.Status.Conditions, kueuev1.WorkloadFinished)
}

// waits reports whether Kueue has tried to admit workload, and will try again.
func waits(workload *kueuev1.Workload) bool {
	return meta.IsStatusConditionFalse(workload.Status.Conditions, kueuev1.WorkloadQuotaReserved) && active(workload)
}

func active(workload *kueuev1.Workload) bool {
	return !finished(workload) && ptr.Deref(workload.Spec.Active, true)
}
