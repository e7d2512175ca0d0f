package sharing

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/lib/queueing"
)

// A standby is created under a key that no step has. A claim gives it the step's key for good, but leaves
// the first one in keyAnnotation: its name has to match that, also for a release that knows no standbys.
const (
	// StandbyLabel is "true" on a cluster until a step claims it.
	StandbyLabel        = "rayshare.dev/standby"
	claimedAnnotation   = "rayshare.dev/claimed-for"
	claimedAtAnnotation = "rayshare.dev/claimed-at"
	// replacementDelay lets the step that has claimed a standby go first: its submitter needs quota, and its job's start the node's CPUs.
	replacementDelay = 10 * time.Second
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
	// The step's clock may be ahead.
	if at, _ := time.Parse(time.RFC3339, cluster.Annotations[claimedAtAnnotation]); now.Sub(at).Abs() < replacementDelay && cluster.DeletionTimestamp == nil {
		return cluster.Annotations[keyAnnotation]
	}
	return ""
}

// keyHash is that of the steps that may use cluster.
func keyHash(cluster *rayv1.RayCluster) string {
	return cmp.Or(cluster.Annotations[claimedAnnotation], cluster.Annotations[keyAnnotation])
}

// unfitStandby says why no step should get a standby, or returns "".
func unfitStandby(cluster *rayv1.RayCluster, now time.Time) string {
	switch {
	case cluster.DeletionTimestamp != nil, Retired(cluster) != "":
		return "it is retired"
	case ptr.Deref(cluster.Spec.Suspend, false) && !queueing.Queued(cluster):
		return "somebody has suspended it"
	// Whoever claims it should have at least half of maxAge left.
	case outlived(cluster, 0, now.Add(now.Sub(cluster.CreationTimestamp.Time))):
		return "it has reached half of its maxAge"
	}
	return ""
}

func assessStandby(cluster *rayv1.RayCluster, now time.Time) Outcome {
	if unfit := unfitStandby(cluster, now); unfit != "" {
		return Outcome{Deleted: true, Reason: "standby, and " + unfit}
	}
	return Outcome{Reason: "standby, until a step claims it", standby: true}
}

func oldestFirst(a, b *rayv1.RayCluster) int {
	first, _ := generation(a)
	second, _ := generation(b)
	return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(first, second), cmp.Compare(a.Name, b.Name))
}

// claimStandby gives the claim a standby, unless its key has a cluster by now. It returns the key's clusters,
// and no standby if the claim is to go on with those. Steps with one key read both kinds at one moment,
// and all go for the oldest standby, ready or not. So its compare-and-swap is their election, as the name is for a new cluster.
func (p *Pool) claimStandby(ctx context.Context, claim Claim) (map[string]*rayv1.RayCluster, *rayv1.RayCluster, error) {
	either, err := labels.NewRequirement(keyLabel, selection.In, []string{claim.Key.short(), claim.Standby.short()})
	if err != nil {
		return nil, nil, err
	}
	// Each lost race takes a standby away, and there may be many.
	for range MaxStandbys + maxRaces {
		known, err := listClusters(ctx, p.client, claim.Template.Namespace, labels.NewSelector().Add(*either))
		if err != nil {
			return nil, nil, err
		}
		takes := func(cluster *rayv1.RayCluster) bool {
			now := p.clock.Now()
			return IsStandby(cluster) && keyHash(cluster) == claim.Standby.Hash && unfitStandby(cluster, now) == "" && !outlived(cluster, claim.MaxAge, now)
		}
		standbys := slices.DeleteFunc(slices.Collect(maps.Values(known)), func(cluster *rayv1.RayCluster) bool { return !takes(cluster) })
		maps.DeleteFunc(known, func(_ string, cluster *rayv1.RayCluster) bool { return cluster.Labels[keyLabel] != claim.Key.short() })
		if len(standbys) == 0 || len(claim.usable(known, p.clock.Now())) > 0 {
			return known, nil, nil
		}
		cluster, err := p.edit(ctx, RefTo(slices.MinFunc(standbys, oldestFirst)), func(cluster *rayv1.RayCluster) error {
			if !takes(cluster) {
				return errRaceLost
			}
			// The step's own maxAge and profile count from here on.
			delete(cluster.Annotations, maxAgeAnnotation)
			cluster.Annotations[claimedAnnotation], cluster.Annotations[ProfileAnnotation] = claim.Key.Hash, claim.Template.Annotations[ProfileAnnotation]
			cluster.Annotations[claimedAtAnnotation] = p.clock.Now().UTC().Format(time.RFC3339)
			labelCluster(cluster, claim.Key)
			p.grant(cluster, claim)
			return nil
		})
		if !errors.Is(err, errRaceLost) && !errors.Is(err, ErrGone) {
			return known, cluster, err
		}
	}
	return nil, nil, errRaceLost
}

// MaxStandbys is the most standbys that one entry of a configuration may ask for.
const MaxStandbys = 50

// Standbys returns those of clusters that steps can claim, by their key's hash and with the oldest first.
func Standbys(clusters []*rayv1.RayCluster, now time.Time) map[string][]*rayv1.RayCluster {
	standbys := map[string][]*rayv1.RayCluster{}
	for _, cluster := range slices.SortedFunc(slices.Values(clusters), oldestFirst) {
		if IsStandby(cluster) && unfitStandby(cluster, now) == "" {
			standbys[keyHash(cluster)] = append(standbys[keyHash(cluster)], cluster)
		}
	}
	return standbys
}

// CreateStandby creates a cluster with no lock, for a claim whose Key is a StandbyKey. Its name follows from the
// namespace's clusters, so processes that have read the same ones create only one.
func (p *Pool) CreateStandby(ctx context.Context, claim Claim, clusters []*rayv1.RayCluster) (*rayv1.RayCluster, error) {
	next := 0
	for _, cluster := range clusters {
		if n, _ := generation(cluster); cluster.Annotations[keyAnnotation] == claim.Key.Hash {
			next = max(next, n+1)
		}
	}
	if claim.BeforeCreate != nil {
		if err := claim.BeforeCreate(ctx); err != nil {
			return nil, err
		}
	}
	cluster := newCluster(claim.Key.clusterName(next), claim)
	if cluster.Labels[StandbyLabel] = "true"; claim.MaxAge > 0 {
		metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, maxAgeAnnotation, claim.MaxAge.String())
	}
	return cluster, p.create(ctx, cluster, claim.Patch)
}

// DropStandby deletes a standby, and reports whether it has. It loses to a claim.
func (p *Pool) DropStandby(ctx context.Context, cluster *rayv1.RayCluster) (bool, error) {
	if !IsStandby(cluster) {
		return false, nil
	}
	err := p.delete(ctx, cluster)
	if apierrors.IsConflict(err) {
		return false, nil
	}
	return err == nil, client.IgnoreNotFound(err)
}
