package raycluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/kuberay"
	"github.com/rayshare/rayshare/sharing"
)

// MissingWorkers says how many workers a cluster has, if that is fewer than a job could count on in a fresh one.
func MissingWorkers(cluster *rayv1.RayCluster) string {
	status, wanted := cluster.Status, sharing.WantedWorkers(cluster)
	// A refusal has a message of its own.
	if status.ReadyWorkerReplicas >= wanted || podRefusal(cluster) != nil {
		return ""
	}
	return fmt.Sprintf("%d of %d workers are ready", status.ReadyWorkerReplicas, wanted)
}

func (m *Manager) workers(ctx context.Context, cluster *rayv1.RayCluster) ([]corev1.Pod, error) {
	var pods corev1.PodList
	err := m.Cached.List(ctx, &pods, client.InNamespace(cluster.Namespace),
		client.MatchingLabels{kuberay.NameLabel: cluster.Name, kuberay.NodeTypeLabel: "worker"})
	slices.SortFunc(pods.Items, func(a, b corev1.Pod) int { return cmp.Compare(a.Name, b.Name) })
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil }), err
}

// WorkerTrouble says what is wrong with the first worker that has trouble, or returns "".
func (m *Manager) WorkerTrouble(ctx context.Context, cluster *rayv1.RayCluster) string {
	// This is for a remark.
	pods, _ := m.workers(ctx, cluster)
	for i := range pods {
		if trouble := m.PodTrouble(ctx, &pods[i]); trouble != "" {
			return fmt.Sprintf("worker pod %s cannot start: %s", pods[i].Name, trouble)
		}
	}
	return ""
}

// CrashedWorker names a worker that has started and is not ready, or returns "".
func (m *Manager) CrashedWorker(ctx context.Context, cluster *rayv1.RayCluster) (string, error) {
	pods, err := m.workers(ctx, cluster)
	for i, pod := range pods {
		if pod.Status.Phase != corev1.PodPending && !slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		}) {
			return fmt.Sprintf("its worker pod %s has not come back: %s", pod.Name, cmp.Or(m.PodTrouble(ctx, &pods[i]), "it is not ready")), nil
		}
	}
	return "", err
}
