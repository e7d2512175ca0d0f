package raycluster

import (
	"context"
	"strings"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/kuberay"
)

// FaultTolerant reports whether Ray's state outlives the cluster's head.
func FaultTolerant(cluster *rayv1.RayCluster) bool {
	return cluster.Spec.GcsFaultToleranceOptions != nil || strings.EqualFold(cluster.Annotations["ray.io/ft-enabled"], "true")
}

// HeadProcess returns the ID of the container that runs as a cluster's head, or "" if none is ready.
func HeadProcess(ctx context.Context, reader client.Reader, namespace, cluster string) (string, error) {
	var heads corev1.PodList
	err := reader.List(ctx, &heads, client.InNamespace(namespace),
		client.MatchingLabels{kuberay.NameLabel: cluster, kuberay.NodeTypeLabel: "head"})
	for _, head := range heads.Items {
		for _, container := range head.Status.ContainerStatuses {
			if container.Ready && head.DeletionTimestamp == nil && container.Name == head.Spec.Containers[0].Name {
				return container.ContainerID, err
			}
		}
	}
	return "", err
}
