package executor

import (
	"cmp"
	"math"
	"regexp"
	"slices"
	"strings"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

// Limits guard against mistakes in single steps. Totals per namespace are for ResourceQuota and Kueue.
type Limits struct {
	// MaxWorkers is the most worker pods in one cluster, at its largest.
	MaxWorkers *int32 `json:"maxWorkers,omitempty"`
	// MaxGPUs is the most GPUs in one cluster, at its largest and with the head's.
	MaxGPUs *int32 `json:"maxGPUs,omitempty"`
	// MaxIdleTimeout is the longest sharing.idleTimeout.
	MaxIdleTimeout *Duration `json:"maxIdleTimeout,omitempty"`
	// MaxJobTimeout is the longest jobTimeout, and the jobTimeout of steps that have none.
	MaxJobTimeout *Duration `json:"maxJobTimeout,omitempty"`
	// MaxKeepFor is the longest sharing.keepFor.
	MaxKeepFor *Duration `json:"maxKeepFor,omitempty"`
	// RequireQueue refuses a step that would start a cluster without queue.name.
	RequireQueue bool `json:"requireQueue,omitempty"`
	// Queues, if given, are the only queues that steps may name.
	Queues []string `json:"queues,omitempty"`
}

func (l Limits) validate() field.ErrorList {
	var m mistakes
	path := field.NewPath("limits")
	m.addIf(ptr.Deref(l.MaxWorkers, 0) < 0, path.Child("maxWorkers"), "must not be negative")
	m.addIf(ptr.Deref(l.MaxGPUs, 0) < 0, path.Child("maxGPUs"), "must not be negative")
	m.positive(path.Child("maxJobTimeout"), l.MaxJobTimeout)
	return field.ErrorList(m)
}

// lowerDefaults fills in the limit where the built-in default would exceed it: a step is not
// refused for what nobody asked for.
func (l Limits) lowerDefaults(s *Spec) {
	s.JobTimeout = cmp.Or(s.JobTimeout, l.MaxJobTimeout)
	if exceeds(defaultIdleTimeout, l.MaxIdleTimeout) {
		s.Sharing.IdleTimeout = cmp.Or(s.Sharing.IdleTimeout, l.MaxIdleTimeout)
	}
	if exceeds(defaultKeepFor, l.MaxKeepFor) && *l.MaxKeepFor > 0 {
		s.Sharing.KeepFor = cmp.Or(s.Sharing.KeepFor, &KeepDuration{Duration: *l.MaxKeepFor})
	}
}

func exceeds(value Duration, limit *Duration) bool { return limit != nil && value > *limit }

// check returns where an effective step goes past the limits.
func (l Limits) check(s Spec) field.ErrorList {
	var m mistakes
	const tooLong = "is %s, and the platform's limits.%s is %s"
	m.addIf(exceeds(ptr.Deref(s.JobTimeout, 0), l.MaxJobTimeout), field.NewPath("jobTimeout"), tooLong, s.JobTimeout, "maxJobTimeout", l.MaxJobTimeout)
	if s.Cluster.Existing != "" {
		return field.ErrorList(m)
	}
	idle, keepFor := s.Sharing.IdleTimeout, s.Sharing.KeepFor
	m.addIf(exceeds(*idle, l.MaxIdleTimeout), field.NewPath("sharing", "idleTimeout"), tooLong, idle, "maxIdleTimeout", l.MaxIdleTimeout)
	m.addIf(s.Sharing.Keep != KeepNever && l.MaxKeepFor != nil && (keepFor.Forever || exceeds(keepFor.Duration, l.MaxKeepFor)),
		field.NewPath("sharing", "keepFor"), tooLong, keepFor, "maxKeepFor", l.MaxKeepFor)

	queue := field.NewPath("queue", "name")
	m.requireIf(l.RequireQueue && s.Queue.Name == "", queue, "is required by the platform's limits.requireQueue")
	m.addIf(len(l.Queues) > 0 && s.Queue.Name != "" && !slices.Contains(l.Queues, s.Queue.Name), queue,
		"must be one of the platform's limits.queues: %s", strings.Join(l.Queues, ", "))

	spec, _ := s.Cluster.rayClusterSpec()
	workers, gpus := largestSize(spec)
	const tooLarge = "can have %.0f %s, and the platform's limits.%s is %d"
	if l.MaxWorkers != nil {
		m.addIf(workers > float64(*l.MaxWorkers), field.NewPath("cluster"), tooLarge, workers, "workers", "maxWorkers", *l.MaxWorkers)
	}
	if l.MaxGPUs != nil {
		m.addIf(gpus > float64(*l.MaxGPUs), field.NewPath("cluster"), tooLarge, gpus, "GPUs", "maxGPUs", *l.MaxGPUs)
	}
	return field.ErrorList(m)
}

// largestSize counts in floats, which no product of replicas, hosts and GPUs overflows.
func largestSize(spec rayv1.RayClusterSpec) (workers, gpus float64) {
	gpus = gpusOf(spec.HeadGroupSpec.Template)
	for _, group := range spec.WorkerGroupSpecs {
		// As KubeRay does, which raises replicas to the minimum and lowers it to the maximum.
		replicas := ptr.Deref(group.MaxReplicas, math.MaxInt32)
		if !ptr.Deref(spec.EnableInTreeAutoscaling, false) {
			replicas = min(replicas, max(ptr.Deref(group.Replicas, 0), ptr.Deref(group.MinReplicas, 0)))
		}
		pods := float64(max(replicas, 0)) * float64(max(group.NumOfHosts, 1))
		workers, gpus = workers+pods, gpus+pods*gpusOf(group.Template)
	}
	return workers, gpus
}

// gpuResource matches nvidia.com/gpu, amd.com/gpu, shared and partitioned GPUs, and Intel's.
var gpuResource = regexp.MustCompile(`/gpu(\.shared)?$|/mig-|^gpu\.intel\.com/(i915|xe)$`)

func gpusOf(pod corev1.PodTemplateSpec) (gpus float64) {
	for _, container := range pod.Spec.Containers {
		for name, amount := range container.Resources.Limits {
			if gpuResource.MatchString(string(name)) {
				gpus += amount.AsApproximateFloat64()
			}
		}
	}
	return gpus
}
