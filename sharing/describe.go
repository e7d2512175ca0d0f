package sharing

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
)

// State is what a cluster is doing.
type State string

// The states of a cluster.
const (
	// StateQueued means that it is wanted and suspended, which is how Kueue holds one back.
	StateQueued State = "queued"
	// StateStarting means that it is wanted, and that its pods have not all been ready yet.
	StateStarting State = "starting"
	// StateBusy means that a step holds it, or may: a lock that cannot be read counts.
	StateBusy State = "busy"
	// StatePrewarmed means that only a run holds it, for steps to come.
	StatePrewarmed State = "prewarmed"
	// StateIdle means that it waits for a next step.
	StateIdle State = "idle"
	// StateKept means that it stays for people to look at.
	StateKept State = "kept"
	// StateStandby means that it has started, and waits for a step to claim it.
	StateStandby State = "standby"
	// StateDeleting means that it is shutting down, or that the next sweep deletes it.
	StateDeleting State = "deleting"
)

// Description is what a cluster's own object tells about it.
type Description struct {
	State State
	// Reason says why the cluster stays or goes.
	Reason string
	// Goes is when it is deleted unless a step comes. It is zero if no time is set.
	Goes time.Time
	// Labels are those that it is shared by.
	Labels map[string]string
	// SharedBy are those of the labels that come from its runs. On a cluster of an earlier release, that is at most PoolLabel.
	SharedBy map[string]string
	// Profile is that of the step that created it. It is empty on a cluster of an earlier release.
	Profile string
	// KeyHash is the Hash of its Key.
	KeyHash string
	// Unfit says why it was retired, if it was found unfit.
	Unfit string
}

// Describe says what a sweep would make of a managed cluster, without asking any holder.
func Describe(cluster *rayv1.RayCluster, now time.Time) Description {
	outcome, err := assess(cluster, nil, now)
	d := Description{Reason: outcome.Reason, Labels: maps.Clone(cluster.Labels), KeyHash: keyHash(cluster), Unfit: cluster.Annotations[retiredForAnnotation]}
	maps.DeleteFunc(d.Labels, func(key, _ string) bool {
		return slices.Contains([]string{ManagedByLabel, keyLabel, RunLabel, KeepLabel}, key) || strings.HasPrefix(key, "kueue.x-k8s.io/")
	})
	d.SharedBy, d.Profile = maps.Clone(cluster.Labels), cluster.Annotations[ProfileAnnotation]
	keys := strings.Fields(cmp.Or(cluster.Annotations[sharedByAnnotation], PoolLabel))
	maps.DeleteFunc(d.SharedBy, func(key, _ string) bool { return !slices.Contains(keys, key) })
	locks, _ := Locks(cluster)
	locks = slices.DeleteFunc(locks, func(lock Lock) bool { return !lock.InUse(now) })
	switch {
	case cluster.DeletionTimestamp != nil:
		d.State, d.Reason = StateDeleting, "it is shutting down"
	case outcome.Deleted:
		d.State = StateDeleting
	case outcome.idle:
		d.State, d.Goes = StateIdle, deletionTime(cluster, now)
	case outcome.kept:
		d.State, d.Goes = StateKept, deletionTime(cluster, now)
	case ptr.Deref(cluster.Spec.Suspend, false):
		d.State = StateQueued
	case Starting(cluster):
		d.State = StateStarting
	case outcome.standby:
		d.State = StateStandby
	case err == nil && !slices.ContainsFunc(locks, func(lock Lock) bool { return !lock.Purpose.OfRun() }):
		d.State = StatePrewarmed
	default:
		d.State = StateBusy
	}
	if (outcome.idle || outcome.kept) && WorkersDropped(cluster) {
		d.Reason += "; it has dropped its workers"
	}
	return d
}

// deletionTime looks ahead, since an idle time may outlast a keep, and maxAge may cut it short.
func deletionTime(cluster *rayv1.RayCluster, now time.Time) time.Time {
	for {
		outcome, _ := assess(cluster, nil, now)
		if outcome.Deleted {
			return now
		}
		if !outcome.Recheck.After(now) {
			return time.Time{}
		}
		if now = outcome.Recheck; outcome.idle && outlived(cluster, 0, now) {
			return cluster.CreationTimestamp.Add(shorterMaxAge(cluster, 0))
		}
	}
}

// PoolName is what reports call the pool with these sharing labels. No label has a value in brackets.
func PoolName(sharedBy map[string]string) string {
	if name := sharedBy[PoolLabel]; name != "" && len(sharedBy) == 1 {
		return name
	}
	return cmp.Or(labels.Set(sharedBy).String(), "(none)")
}
