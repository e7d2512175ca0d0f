package spec

import (
	"cmp"
	"maps"
	"slices"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

func (s ShortForm) expand() rayv1.RayClusterSpec {
	spec := rayv1.RayClusterSpec{RayVersion: s.RayVersion}
	spec.HeadGroupSpec.RayStartParams, spec.HeadGroupSpec.Template = s.group("ray-head", s.Head)
	autoscaling := ptr.Deref(s.Autoscaling, false)
	if autoscaling {
		spec.EnableInTreeAutoscaling = &autoscaling
		// The autoscaler is a second container of the head's pod, and has to meet the same policy.
		if security := spec.HeadGroupSpec.Template.Spec.Containers[0].SecurityContext; security != nil {
			spec.AutoscalerOptions = &rayv1.AutoscalerOptions{SecurityContext: security}
		}
	}
	hasWorkers := false
	for _, worker := range s.Workers {
		least, most := *worker.Replicas, *worker.Replicas
		if autoscaling {
			least, most = worker.Bounds()
		}
		hasWorkers = hasWorkers || most > 0
		group := rayv1.WorkerGroupSpec{GroupName: worker.Name, Replicas: worker.Replicas, MinReplicas: &least, MaxReplicas: &most}
		group.RayStartParams, group.Template = s.group("ray-worker", worker.GroupSpec)
		spec.WorkerGroupSpecs = append(spec.WorkerGroupSpecs, group)
	}
	// A task that exhausts the head would take every job on the cluster with it.
	if params := spec.HeadGroupSpec.RayStartParams; hasWorkers && params["num-cpus"] == "" {
		params["num-cpus"] = "0"
	}
	return spec
}

// Bounds returns the fewest and the most pods under autoscaling.
func (w WorkerSpec) Bounds() (least, most int32) {
	return ptr.Deref(w.MinReplicas, 0), ptr.Deref(w.MaxReplicas, *w.Replicas)
}

// group returns the start parameters and the pod of a group, with its options on top of the cluster's.
func (s ShortForm) group(container string, own GroupSpec) (map[string]string, corev1.PodTemplateSpec) {
	return union(s.RayStartParams, own.RayStartParams), corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: union(s.Labels, own.Labels), Annotations: union(s.Annotations, own.Annotations)},
		Spec: corev1.PodSpec{
			ServiceAccountName: cmp.Or(own.ServiceAccountName, s.ServiceAccountName),
			SecurityContext:    cmp.Or(own.SecurityContext, s.SecurityContext),
			NodeSelector:       union(s.NodeSelector, own.NodeSelector),
			Tolerations:        slices.Concat(s.Tolerations, own.Tolerations),
			ImagePullSecrets: unionBy(s.ImagePullSecrets, own.ImagePullSecrets,
				func(secret corev1.LocalObjectReference) string { return secret.Name }),
			Volumes: unionBy(s.Volumes, own.Volumes, func(volume corev1.Volume) string { return volume.Name }),
			Containers: []corev1.Container{{
				Name: container, Image: s.Image, Resources: own.Resources,
				SecurityContext: cmp.Or(own.ContainerSecurityContext, s.ContainerSecurityContext),
				Env:             unionBy(s.Env, own.Env, func(variable corev1.EnvVar) string { return variable.Name }),
				EnvFrom:         slices.Concat(s.EnvFrom, own.EnvFrom),
				VolumeMounts:    unionBy(s.VolumeMounts, own.VolumeMounts, func(mount corev1.VolumeMount) string { return mount.MountPath }),
			}},
		},
	}
}

func union(all, own map[string]string) map[string]string {
	merged := map[string]string{}
	maps.Copy(merged, all)
	maps.Copy(merged, own)
	return merged
}

// unionBy replaces items in place, because a variable may refer to the ones before it.
func unionBy[T any](all, own []T, key func(T) string) []T {
	merged := slices.Clone(all)
	for _, item := range own {
		if i := slices.IndexFunc(all, func(other T) bool { return key(other) == key(item) }); i >= 0 {
			merged[i] = item
		} else {
			merged = append(merged, item)
		}
	}
	return merged
}
