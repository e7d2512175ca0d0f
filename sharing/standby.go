package sharing

import (
	"cmp"
	"slices"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
)

// A standby is created under a key that no step has. A claim gives it the step's key for good, but leaves
// the first one in keyAnnotation: its name has to match that.
const (
	// StandbyLabel is "true" on a cluster until a step claims it.
	StandbyLabel        = "rayshare.dev/standby"
	claimedAnnotation   = "rayshare.dev/claimed-for"
	claimedAtAnnotation = "rayshare.dev/claimed-at"
	// replacementDelay lets the step that has claimed a standby go first: its submitter needs quota, and its job's start the node's CPUs.
	replacementDelay = 10 * time.Second
	// shortRun is how long it also waits for the end of that step's run. A longer run loses little to a cluster's start.
	shortRun = 45 * time.Second
)

// StandbyKey returns the key of the standbys that request can claim. It leaves out who shares the cluster, and how.
func StandbyKey(request Request) (Key, error) {
	request.Run, request.Scope, request.MaxJobs, request.MaxClusters, request.Removes = "", ScopeRun, 0, 0, false
	return NewKey(request)
}

// IsStandby reports whether cluster waits for its first step.
func IsStandby(cluster *rayv1.RayCluster) bool {
	return cluster.Labels[StandbyLabel] == "true" && !Claimed(cluster) && Managed(cluster)
}

// Claimed reports whether cluster was a standby until a step took it.
func Claimed(cluster *rayv1.RayCluster) bool { return cluster.Annotations[claimedAnnotation] != "" }

// JustClaimed returns the hash of the standby key under which cluster is yet to be replaced, or "" if it is time for that.
func JustClaimed(cluster *rayv1.RayCluster, now time.Time) string {
	at, _ := time.Parse(time.RFC3339, cluster.Annotations[claimedAtAnnotation])
	// The step's clock may be ahead.
	age := now.Sub(at).Abs()
	if age >= shortRun || cluster.DeletionTimestamp != nil {
		return ""
	}
	if visitors, _ := Visits(cluster); age >= replacementDelay && len(visitors) == 0 {
		return ""
	}
	return cluster.Annotations[keyAnnotation]
}

// KeyHash is that of the steps that may use cluster.
func KeyHash(cluster *rayv1.RayCluster) string {
	return cmp.Or(cluster.Annotations[claimedAnnotation], cluster.Annotations[keyAnnotation])
}

// OldestFirst orders clusters alike in all processes.
func OldestFirst(a, b *rayv1.RayCluster) int {
	first, _ := Generation(a)
	second, _ := Generation(b)
	return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(first, second), cmp.Compare(a.Name, b.Name))
}

// MaxStandbys is the most standbys that one entry of a configuration may ask for.
const MaxStandbys = 50

// Standbys returns those of clusters that steps can claim, by their key's hash and with the oldest first.
func Standbys(clusters []*rayv1.RayCluster, now time.Time) map[string][]*rayv1.RayCluster {
	standbys := map[string][]*rayv1.RayCluster{}
	for _, cluster := range slices.SortedFunc(slices.Values(clusters), OldestFirst) {
		if Claimable(cluster, now) {
			standbys[KeyHash(cluster)] = append(standbys[KeyHash(cluster)], cluster)
		}
	}
	return standbys
}

// Claimable reports whether cluster is a standby that a step may get.
func Claimable(cluster *rayv1.RayCluster, now time.Time) bool {
	return IsStandby(cluster) && LifeOf(cluster).unfitStandby(now) == ""
}

// NewStandby names it after the namespace's clusters, so processes that have read the same ones create only one.
func NewStandby(template *rayv1.RayCluster, key Key, clusters []*rayv1.RayCluster) *rayv1.RayCluster {
	next := 0
	for _, cluster := range clusters {
		if n, _ := Generation(cluster); cluster.Annotations[keyAnnotation] == key.Hash {
			next = max(next, n+1)
		}
	}
	cluster := NewCluster(key.ClusterName(next), template, key)
	cluster.Labels[StandbyLabel] = "true"
	return cluster
}

// ClaimStandby gives it to a key. The step's own maxAge and profile count from here on.
func ClaimStandby(cluster *rayv1.RayCluster, key Key, profile string, now time.Time) {
	delete(cluster.Annotations, maxAgeAnnotation)
	cluster.Annotations[claimedAnnotation], cluster.Annotations[ProfileAnnotation] = key.Hash, profile
	cluster.Annotations[claimedAtAnnotation] = now.UTC().Format(time.RFC3339)
	labelCluster(cluster, key)
}
