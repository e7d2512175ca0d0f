package raycluster

import (
	"context"
	"encoding/json"
	"fmt"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/kuberay"
	"github.com/rayshare/rayshare/internal/node"
)

// storageAnnotation has the spec.SharedStorage that a cluster was built for.
const storageAnnotation = "rayshare.dev/shared-storage"

// storageText is what a cluster's key and annotation have.
func storageText(storage spec.SharedStorage) string {
	if storage.StorageClassName == "" {
		return ""
	}
	storage.Size = new(storage.Request())
	text, _ := json.Marshal(storage) //nolint:errchkjson // it has been decoded from JSON
	return string(text)
}

// addSharedVolume names a claim that SupplyClaim makes. It is not called after the cluster, whose name a later one gets while the
// claim is still going.
func addSharedVolume(cluster *rayv1.RayCluster, storage spec.SharedStorage) {
	if storage.StorageClassName == "" || !HasNodeAgent(cluster) {
		return
	}
	metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, storageAnnotation, storageText(storage))
	claim := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: node.SharedVolume + "-" + rand.String(10)}
	for _, pod := range kuberay.PodTemplates(&cluster.Spec) {
		pod.Spec.Volumes = append(pod.Spec.Volumes,
			corev1.Volume{Name: node.SharedVolume, VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: claim}})
		mount(pod, node.SharedVolume, node.SharedFolder)
		DefaultEnv(&pod.Spec.Containers[0], corev1.EnvVar{Name: node.SharedVariable, Value: node.SharedFolder})
	}
}

// SupplyClaim makes the claim that a cluster's pods wait for, if they have one. It may be repeated.
func (m *Manager) SupplyClaim(ctx context.Context, cluster *rayv1.RayCluster) error {
	var storage spec.SharedStorage
	if json.Unmarshal([]byte(cluster.Annotations[storageAnnotation]), &storage) != nil {
		return nil //nolint:nilerr // it has none
	}
	for _, volume := range cluster.Spec.HeadGroupSpec.Template.Spec.Volumes {
		if volume.Name != node.SharedVolume || volume.PersistentVolumeClaim == nil {
			continue
		}
		if err := client.IgnoreAlreadyExists(m.Client.Create(ctx, &corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: cluster.Namespace, Name: volume.PersistentVolumeClaim.ClaimName, Labels: Managed,
				OwnerReferences: []metav1.OwnerReference{{APIVersion: rayv1.GroupVersion.String(), Kind: "RayCluster", Name: cluster.Name,
					UID: cluster.UID}},
			},
			Spec: corev1.PersistentVolumeClaimSpec{
				AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}, StorageClassName: &storage.StorageClassName,
				Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: storage.Request()}},
			},
		})); err != nil {
			return fmt.Errorf("creating the claim for sharedStorage: %w", err)
		}
	}
	return nil
}
