// Package kuberay reads a RayCluster as KubeRay's operator does.
package kuberay

import (
	"cmp"
	"encoding/json"
	"math"
	"regexp"
	"strconv"
	"strings"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"
)

const (
	// NameLabel is on all pods of a cluster.
	NameLabel = "ray.io/cluster"
	// NodeTypeLabel says head or worker.
	NodeTypeLabel = "ray.io/node-type"
)

// Autoscales reports whether Ray's autoscaler sizes the cluster.
func Autoscales(spec *rayv1.RayClusterSpec) bool {
	return ptr.Deref(spec.EnableInTreeAutoscaling, false)
}

// Suspended reports whether the cluster is to have no pods, which is how Kueue holds one back.
func Suspended(cluster *rayv1.RayCluster) bool { return ptr.Deref(cluster.Spec.Suspend, false) }

// LosesPods reports whether the cluster is being deleted, or is suspended.
func LosesPods(cluster *rayv1.RayCluster) bool {
	return cluster.DeletionTimestamp != nil || Suspended(cluster)
}

// Controller returns the reference that makes an object go with a cluster. Kueue leaves such an object alone.
func Controller(name string, uid types.UID) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: rayv1.GroupVersion.String(), Kind: "RayCluster", Name: name, UID: uid, Controller: new(true)}
}

// MostPods returns how many pods a group can have. It is a float, which no product with hosts and GPUs overflows.
func MostPods(group rayv1.WorkerGroupSpec, autoscales bool) float64 {
	replicas := ptr.Deref(group.MaxReplicas, math.MaxInt32)
	if !autoscales {
		replicas = min(replicas, max(ptr.Deref(group.Replicas, 0), ptr.Deref(group.MinReplicas, 0)))
	}
	return float64(max(replicas, 0)) * float64(max(group.NumOfHosts, 1))
}

// gpuResource matches nvidia.com/gpu, amd.com/gpu, shared and partitioned GPUs, and Intel's.
var gpuResource = regexp.MustCompile(`gpu(\.shared)?$|/mig-|^gpu\.intel\.com/(i915|xe)$`)

// GPUs returns how many the containers have together.
func GPUs(containers ...corev1.Container) (gpus float64) {
	for _, container := range containers {
		for name, amount := range container.Resources.Limits {
			if gpuResource.MatchString(string(name)) {
				gpus += amount.AsApproximateFloat64()
			}
		}
	}
	return gpus
}

// ResourceName spells Ray's CPU and GPU in lower case, as steps do.
func ResourceName(name string) string {
	if lower := strings.ToLower(name); lower == "cpu" || lower == "gpu" || lower == "memory" {
		return lower
	}
	return name
}

// Offers returns a pod's resources in Ray, by ResourceName. An amount is infinite if only a running node could tell.
func Offers(pod corev1.PodSpec, startParams, named map[string]string) map[string]float64 {
	var ray corev1.Container
	if len(pod.Containers) > 0 {
		ray = pod.Containers[0]
	}
	amounts, limits := map[string]float64{}, ray.Resources.Limits
	// KubeRay pastes it into a shell line, so it is quoted.
	_ = json.Unmarshal([]byte(strings.ReplaceAll(strings.Trim(startParams["resources"], `"'`), `\"`, `"`)), &amounts)
	cpus := cmp.Or(limits.Cpu().AsApproximateFloat64(), ray.Resources.Requests.Cpu().AsApproximateFloat64(), math.Inf(1))
	amounts["cpu"], amounts["memory"] = math.Ceil(cpus), cmp.Or(limits.Memory().AsApproximateFloat64(), math.Inf(1))
	amounts["gpu"] += GPUs(ray)
	for name, parameter := range map[string]string{"cpu": "num-cpus", "gpu": "num-gpus", "memory": "memory"} {
		if given, err := strconv.ParseFloat(startParams[parameter], 64); err == nil {
			amounts[name] = given
		}
	}
	for name, text := range named {
		if given, err := resource.ParseQuantity(text); err == nil {
			amounts[ResourceName(name)] = given.AsApproximateFloat64()
		}
	}
	return amounts
}

// PodTemplates returns the head's, and then each group's.
func PodTemplates(clusterSpec *rayv1.RayClusterSpec) []*corev1.PodTemplateSpec {
	templates := []*corev1.PodTemplateSpec{&clusterSpec.HeadGroupSpec.Template}
	for i := range clusterSpec.WorkerGroupSpecs {
		templates = append(templates, &clusterSpec.WorkerGroupSpecs[i].Template)
	}
	return templates
}

// Requested returns how much of a resource a pod will ask the scheduler for.
func Requested(pod corev1.PodSpec, name corev1.ResourceName) resource.Quantity {
	// The API server fills in a missing request with the limit.
	pod = *pod.DeepCopy()
	for i := range pod.Containers {
		own := &pod.Containers[i].Resources
		if _, given := own.Requests[name]; !given {
			own.Requests = own.Limits
		}
	}
	return resourcehelper.PodRequests(&corev1.Pod{Spec: pod}, resourcehelper.PodResourcesOptions{})[name]
}
