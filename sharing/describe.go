package sharing

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Description is what a cluster's own object tells about it.
type Description struct {
	Decision
	// Goes is when it is deleted unless a step comes. It is zero if no time is set.
	Goes time.Time
	// Labels are those that it is shared by.
	Labels map[string]string
	// SharedBy are those of the labels that come from its runs.
	SharedBy map[string]string
	// Profile is that of the step that created it.
	Profile string
	// KeyHash is the Hash of its Key.
	KeyHash string
	// Unfit says why it was retired, if it was found unfit.
	Unfit string
}

// Describe says what a sweep would make of a managed cluster, without asking any holder.
func Describe(cluster *rayv1.RayCluster, now time.Time) Description {
	life := LifeOf(cluster)
	d := Description{Decision: life.Decide(now), Labels: maps.Clone(cluster.Labels), KeyHash: KeyHash(cluster), Unfit: life.RetiredFor}
	maps.DeleteFunc(d.Labels, func(key, _ string) bool {
		return slices.Contains([]string{ManagedByLabel, keyLabel, RunLabel, KeepLabel}, key) || strings.HasPrefix(key, "kueue.x-k8s.io/")
	})
	d.SharedBy, d.Profile = maps.Clone(cluster.Labels), cluster.Annotations[ProfileAnnotation]
	keys := strings.Fields(cmp.Or(cluster.Annotations[sharedByAnnotation], PoolLabel))
	maps.DeleteFunc(d.SharedBy, func(key, _ string) bool { return !slices.Contains(keys, key) })
	if d.State.Unused() {
		if d.Goes = life.DeletionTime(now); life.WorkersDropped {
			d.Reason += "; it has dropped its workers"
		}
	}
	return d
}

// PoolName is what reports call the pool with these sharing labels. No label has a value in brackets.
func PoolName(sharedBy map[string]string) string {
	if name := sharedBy[PoolLabel]; name != "" && len(sharedBy) == 1 {
		return name
	}
	return cmp.Or(labels.Set(sharedBy).String(), "(none)")
}
