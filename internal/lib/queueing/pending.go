package queueing

import (
	"context"
	"regexp"
	"slices"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
)

// shortage is how Kueue says that a workload would fit if others made room. It has no field for
// that. A workload that can never fit gets other words, and is no reason to give a cluster up.
var shortage = regexp.MustCompile(`insufficient unused quota for (\S+) in flavor ([^,\s]+)`)

// PendingWorkload returns the name of a Workload, in any namespace, that waits for quota which cluster holds, or "".
func PendingWorkload(ctx context.Context, reader client.Reader, cluster *rayv1.RayCluster) (string, error) {
	own, err := workloadsOf(ctx, reader, cluster)
	admitted := slices.IndexFunc(own, func(workload kueue.Workload) bool { return workload.Status.Admission != nil && !finished(&workload) })
	if err != nil || admitted < 0 {
		return "", err
	}
	held := own[admitted].Status.Admission
	queues, err := contendingQueues(ctx, reader, held.ClusterQueue)
	if err != nil {
		return "", err
	}
	for _, queue := range queues {
		workloads, err := list[kueue.Workload](ctx, reader, otherWorkloads, client.InNamespace(queue.Namespace))
		if err != nil {
			return "", err
		}
		for i := range workloads {
			if workload := &workloads[i]; string(workload.Spec.QueueName) == queue.Name && !metav1.IsControlledBy(workload, cluster) && lacks(workload, held) {
				return "Workload " + workload.Namespace + "/" + workload.Name, nil
			}
		}
	}
	return "", nil
}

// contendingQueues returns the LocalQueues with waiting work that draw on a ClusterQueue or its cohort.
func contendingQueues(ctx context.Context, reader client.Reader, name kueue.ClusterQueueReference) ([]kueue.LocalQueue, error) {
	all, err := list[kueue.ClusterQueue](ctx, reader, clusterQueues)
	if err != nil {
		return nil, err
	}
	var cohort kueue.CohortReference
	for _, queue := range all {
		if queue.Name == string(name) {
			cohort = queue.Spec.CohortName
		}
	}
	contending := map[string]bool{}
	for _, queue := range all {
		if queue.Status.PendingWorkloads > 0 && (queue.Name == string(name) || cohort != "" && queue.Spec.CohortName == cohort) {
			contending[queue.Name] = true
		}
	}
	if len(contending) == 0 {
		return nil, nil
	}
	local, err := list[kueue.LocalQueue](ctx, reader, localQueues)
	return slices.DeleteFunc(local, func(queue kueue.LocalQueue) bool { return !contending[string(queue.Spec.ClusterQueue)] }), err
}

func finished(workload *kueue.Workload) bool {
	return meta.IsStatusConditionTrue(workload.Status.Conditions, kueue.WorkloadFinished)
}

// lacks reports whether workload waits for a resource and flavor that held has some of.
func lacks(workload *kueue.Workload, held *kueue.Admission) bool {
	quota := meta.FindStatusCondition(workload.Status.Conditions, kueue.WorkloadQuotaReserved)
	if quota == nil || quota.Status != metav1.ConditionFalse || finished(workload) || !ptr.Deref(workload.Spec.Active, true) {
		return false
	}
	for _, match := range shortage.FindAllStringSubmatch(quota.Message, -1) {
		name := corev1.ResourceName(match[1])
		for _, pods := range held.PodSetAssignments {
			if usage := pods.ResourceUsage[name]; string(pods.Flavors[name]) == match[2] && !usage.IsZero() {
				return true
			}
		}
	}
	return false
}
