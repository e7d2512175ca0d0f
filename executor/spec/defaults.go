package spec

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/rayshare/rayshare/sharing"
)

// The built-in defaults that are not zero.
const (
	DefaultStartTimeout       = Duration(15 * time.Minute)
	DefaultIdleTimeout        = Duration(5 * time.Minute)
	DefaultKeepFor            = Duration(day)
	DefaultCheckpointInterval = Duration(30 * time.Second)
	DefaultGroupName          = "workers"
	DefaultProfile            = "default"
)

// ProfileName returns the name of an effective step's profile.
func (s Spec) ProfileName() string { return cmp.Or(s.Profile, DefaultProfile) }

// ApplyDefaults fills in the built-in defaults.
func (s *Spec) ApplyDefaults() {
	s.StartTimeout = cmp.Or(s.StartTimeout, new(DefaultStartTimeout))
	s.Sharing.Scope = cmp.Or(s.Sharing.Scope, sharing.ScopeLabels)
	s.Sharing.IdleTimeout = cmp.Or(s.Sharing.IdleTimeout, new(DefaultIdleTimeout))
	s.Sharing.Keep = cmp.Or(s.Sharing.Keep, KeepNever)
	s.Sharing.KeepFor = cmp.Or(s.Sharing.KeepFor, &KeepDuration{Duration: DefaultKeepFor})
	s.Sharing.Leftovers = cmp.Or(s.Sharing.Leftovers, LeftoversRemove)
	if s.Sharing.KeepPaths == nil && s.Sharing.Leftovers == LeftoversRemove {
		s.Sharing.KeepPaths = []string{"~/.cache"}
	}
	s.Submitter.Mode = cmp.Or(s.Submitter.Mode, SubmitFromPod)
	s.Submitter.DefaultResources(resource.MustParse("128Mi"))
	for i := range s.Cluster.Workers {
		worker := &s.Cluster.Workers[i]
		worker.Name = cmp.Or(worker.Name, DefaultGroupName)
		worker.Replicas = cmp.Or(worker.Replicas, worker.MinReplicas, new(int32(1)))
	}
}

// MoverMemory is the default limit of a submitter that moves artifacts. Cloning a repository takes the most.
var MoverMemory = resource.MustParse("512Mi")

// DefaultResources fills the gaps, and never so that a request exceeds its limit.
func (s *SubmitterSpec) DefaultResources(limit resource.Quantity) {
	resources := &s.Resources
	if resources.Requests == nil {
		resources.Requests = corev1.ResourceList{}
	}
	if resources.Limits == nil {
		resources.Limits = corev1.ResourceList{}
	}
	for name, text := range map[corev1.ResourceName]string{corev1.ResourceCPU: "10m", corev1.ResourceMemory: "64Mi"} {
		request := resource.MustParse(text)
		if limit, limited := resources.Limits[name]; limited && limit.Cmp(request) < 0 {
			request = limit
		}
		if _, given := resources.Requests[name]; !given {
			resources.Requests[name] = request
		}
	}
	if _, given := resources.Limits[corev1.ResourceMemory]; !given {
		if request := resources.Requests.Memory(); request.Cmp(limit) > 0 {
			limit = *request
		}
		resources.Limits[corev1.ResourceMemory] = limit
	}
}
