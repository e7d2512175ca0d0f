package queueing

import (
	"cmp"
	"context"
	"slices"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
)

// Spare reports whether a Workload is one that no quota is given up for.
type Spare func(context.Context, metav1.Object) bool

// PendingWorkload returns the name of a Workload, in any namespace, that waits for quota which cluster holds, or "".
func PendingWorkload(ctx context.Context, reader client.Reader, cluster *rayv1.RayCluster, spare Spare) (string, error) {
	own, err := workloadsOf(ctx, reader, cluster)
	admitted := slices.IndexFunc(own, func(workload kueue.Workload) bool { return workload.Status.Admission != nil && !finished(&workload) })
	if err != nil || admitted < 0 {
		return "", err
	}
	held := own[admitted].Status.Admission
	return findWorkload(ctx, reader, held.ClusterQueue, func(quota *quota, queue *kueue.ClusterQueue, workload *kueue.Workload) bool {
		return !metav1.IsControlledBy(workload, cluster) && waits(workload) && quota.wouldHelp(held, queue, workload) && !spare(ctx, workload)
	})
}

// Contender returns the name of a Workload, in any namespace, that has yet to get quota which a LocalQueue draws on, or "".
// An empty name stands for the default queue, if there is one.
func Contender(ctx context.Context, reader client.Reader, namespace, name string, spare Spare) (string, error) {
	queues, err := list[kueue.LocalQueue](ctx, reader, localQueues, client.InNamespace(namespace))
	i := slices.IndexFunc(queues, func(queue kueue.LocalQueue) bool { return queue.Name == cmp.Or(name, DefaultQueue) })
	if i < 0 {
		// Without Kueue, the list is not found.
		return "", client.IgnoreNotFound(err)
	}
	own := queues[i].Spec.ClusterQueue
	return findWorkload(ctx, reader, own, func(quota *quota, queue *kueue.ClusterQueue, workload *kueue.Workload) bool {
		if meta.IsStatusConditionTrue(workload.Status.Conditions, kueue.WorkloadQuotaReserved) || !active(workload) {
			return false
		}
		demand, drawnOn := quota.demand(queue, workload), quotasIn(quota.queues[own].Spec.ResourceGroups)
		// With StrictFIFO, Kueue notes no requests for a Workload that is behind another.
		contested := demand != nil && queue.Name == string(own)
		for s := range demand {
			_, shared := drawnOn[s]
			contested = contested || shared
		}
		return contested && !spare(ctx, workload)
	})
}

// findWorkload searches those of a ClusterQueue's tree of cohorts in which work waits.
func findWorkload(ctx context.Context, reader client.Reader, name kueue.ClusterQueueReference, suits func(*quota, *kueue.ClusterQueue, *kueue.Workload) bool) (string, error) {
	quota, err := readQuota(ctx, reader, name)
	if err != nil || quota == nil {
		return "", err
	}
	queues, err := list[kueue.LocalQueue](ctx, reader, localQueues)
	if err != nil {
		return "", err
	}
	for _, queue := range queues {
		clusterQueue := quota.queues[queue.Spec.ClusterQueue]
		if clusterQueue == nil || !contends(clusterQueue) {
			continue
		}
		workloads, err := list[kueue.Workload](ctx, reader, otherWorkloads, client.InNamespace(queue.Namespace))
		if err != nil {
			return "", err
		}
		for i := range workloads {
			workload := &workloads[i]
			if string(workload.Spec.QueueName) == queue.Name && suits(quota, clusterQueue, workload) {
				return "Workload " + workload.Namespace + "/" + workload.Name, nil
			}
		}
	}
	return "", nil
}

func contends(queue *kueue.ClusterQueue) bool {
	return queue.Status.PendingWorkloads > 0 && !meta.IsStatusConditionFalse(queue.Status.Conditions, kueue.ClusterQueueActive)
}

func finished(workload *kueue.Workload) bool {
	return meta.IsStatusConditionTrue(workload.Status.Conditions, kueue.WorkloadFinished)
}

// waits reports whether Kueue has tried to admit workload, and will try again.
func waits(workload *kueue.Workload) bool {
	return meta.IsStatusConditionFalse(workload.Status.Conditions, kueue.WorkloadQuotaReserved) && active(workload)
}

func active(workload *kueue.Workload) bool {
	return !finished(workload) && ptr.Deref(workload.Spec.Active, true)
}
