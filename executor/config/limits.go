package config

import (
	"cmp"
	"slices"
	"strings"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/kuberay"
)

// Limits guard against mistakes in single steps. Totals per namespace are for ResourceQuota and Kueue.
type Limits struct {
	// MaxWorkers is the most worker pods in one cluster, at its largest.
	MaxWorkers *int32 `json:"maxWorkers,omitempty"`
	// MaxGPUs is the most GPUs in one cluster, at its largest and with the head's.
	MaxGPUs *int32 `json:"maxGPUs,omitempty"`
	// MaxIdleTimeout is the longest sharing.idleTimeout.
	MaxIdleTimeout *spec.Duration `json:"maxIdleTimeout,omitempty"`
	// MaxJobTimeout is the longest jobTimeout, and the jobTimeout of steps that have none.
	MaxJobTimeout *spec.Duration `json:"maxJobTimeout,omitempty"`
	// MaxKeepFor is the longest sharing.keepFor.
	MaxKeepFor *spec.Duration `json:"maxKeepFor,omitempty"`
	// RequireQueue refuses a step that would start a cluster without queue.name.
	RequireQueue bool `json:"requireQueue,omitempty"`
	// Queues, if given, are the only queues that steps may name.
	Queues []string `json:"queues,omitempty"`
}

func (l Limits) validate() field.ErrorList {
	var errs spec.Errors
	path := field.NewPath("limits")
	errs.AddIf(ptr.Deref(l.MaxWorkers, 0) < 0, path.Child("maxWorkers"), "must not be negative")
	errs.AddIf(ptr.Deref(l.MaxGPUs, 0) < 0, path.Child("maxGPUs"), "must not be negative")
	errs.Positive(path.Child("maxJobTimeout"), l.MaxJobTimeout)
	return field.ErrorList(errs)
}

// lowerDefaults fills in the limit where the built-in default would exceed it: a step is not
// refused for what nobody asked for.
func (l Limits) lowerDefaults(s *spec.Spec) {
	s.JobTimeout = cmp.Or(s.JobTimeout, l.MaxJobTimeout)
	if exceeds(spec.DefaultIdleTimeout, l.MaxIdleTimeout) {
		s.Sharing.IdleTimeout = cmp.Or(s.Sharing.IdleTimeout, l.MaxIdleTimeout)
	}
	if exceeds(spec.DefaultKeepFor, l.MaxKeepFor) && *l.MaxKeepFor > 0 {
		s.Sharing.KeepFor = cmp.Or(s.Sharing.KeepFor, &spec.KeepDuration{Duration: *l.MaxKeepFor})
	}
}

func exceeds(value spec.Duration, limit *spec.Duration) bool { return limit != nil && value > *limit }

// check returns where an effective step goes past the limits.
func (l Limits) check(s spec.Spec) field.ErrorList {
	var errs spec.Errors
	const tooLong = "is %s, and the platform's limits.%s is %s"
	errs.AddIf(exceeds(ptr.Deref(s.JobTimeout, 0), l.MaxJobTimeout), field.NewPath("jobTimeout"), tooLong, s.JobTimeout, "maxJobTimeout",
		l.MaxJobTimeout)
	if s.Cluster.Existing != "" {
		return field.ErrorList(errs)
	}
	idle, keepFor := s.Sharing.IdleTimeout, s.Sharing.KeepFor
	errs.AddIf(exceeds(*idle, l.MaxIdleTimeout), field.NewPath("sharing", "idleTimeout"), tooLong, idle, "maxIdleTimeout", l.MaxIdleTimeout)
	errs.AddIf(s.Sharing.Keep != spec.KeepNever && l.MaxKeepFor != nil && (keepFor.Forever || exceeds(keepFor.Duration, l.MaxKeepFor)),
		field.NewPath("sharing", "keepFor"), tooLong, keepFor, "maxKeepFor", l.MaxKeepFor)

	queue := field.NewPath("queue", "name")
	errs.RequireIf(l.RequireQueue && s.Queue.Name == "", queue, "is required by the platform's limits.requireQueue")
	errs.AddIf(len(l.Queues) > 0 && s.Queue.Name != "" && !slices.Contains(l.Queues, s.Queue.Name), queue,
		"must be one of the platform's limits.queues: %s", strings.Join(l.Queues, ", "))

	merged, _ := s.Cluster.RayClusterSpec()
	workers, gpus := largestSize(merged)
	const tooLarge = "can have %.0f %s, and the platform's limits.%s is %d"
	if l.MaxWorkers != nil {
		errs.AddIf(workers > float64(*l.MaxWorkers), field.NewPath("cluster"), tooLarge, workers, "workers", "maxWorkers", *l.MaxWorkers)
	}
	if l.MaxGPUs != nil {
		errs.AddIf(gpus > float64(*l.MaxGPUs), field.NewPath("cluster"), tooLarge, gpus, "GPUs", "maxGPUs", *l.MaxGPUs)
	}
	return field.ErrorList(errs)
}

func largestSize(merged rayv1.RayClusterSpec) (workers, gpus float64) {
	gpus = kuberay.GPUs(merged.HeadGroupSpec.Template.Spec.Containers...)
	for _, group := range merged.WorkerGroupSpecs {
		pods := kuberay.MostPods(group, kuberay.Autoscales(&merged))
		workers, gpus = workers+pods, gpus+pods*kuberay.GPUs(group.Template.Spec.Containers...)
	}
	return workers, gpus
}
