package pool

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/sharing"
)

const (
	// terminatingTimeout is how long steps wait for a deleted cluster to free its resources. Pods on a
	// lost node can hold it for ever.
	terminatingTimeout = time.Minute
	// maxRaces bounds how often one Acquire starts over because another process was faster.
	maxRaces = 8
)

var errRaceLost = errors.New("the cluster changed while it was being locked")

// Claim asks for a lock on the cluster with a key.
type Claim struct {
	Key  sharing.Key
	Lock sharing.Lock
	// Template gives the namespace, and the spec and further metadata if the cluster must be created.
	Template *rayv1.RayCluster
	// Patch, if set, is a JSON Patch that adds to a new cluster the fields which its Go type lacks.
	Patch json.RawMessage
	// MaxJobs, if set, is how many jobs' locks may be held on the cluster at once. It must be the key's.
	MaxJobs int
	// Capacity is what the cluster can have, if the lock has Needs.
	Capacity sharing.Amounts
	// MaxClusters, if above 1, is how many clusters the key may have once their job slots are taken. It must be the key's.
	MaxClusters int
	// MaxAge, if set, is the age at which the cluster takes no more steps.
	MaxAge time.Duration
	// Standby, if set, is the key of the standbys that the claim takes in place of a new cluster.
	Standby sharing.Key
	// Stay, if set, is the cluster on which the claim's run has left something. It gets no other while that can take it.
	Stay types.UID
	// BeforeCreate, if set, provides what a new cluster needs. Its error is Acquire's.
	BeforeCreate func(context.Context) error
}

// WaitError means that a claim cannot be granted yet. Its text says what it waits for.
type WaitError struct {
	reason string
	// Queued is set if the claim waits for its turn, and not for something to start or stop.
	Queued bool
}

func (e *WaitError) Error() string { return e.reason }

// Acquire locks the claim's cluster and returns it, creating it if there is none. It does not
// block: it returns a *WaitError if the caller has to try again. It may be repeated.
func (p *Pool) Acquire(ctx context.Context, claim Claim) (*rayv1.RayCluster, error) {
	cluster, err := p.acquire(ctx, claim)
	if err != nil {
		return nil, err
	}
	if p.Forget(claim.Lock.Holder); claim.Lock.Purpose == "" {
		p.remember(sharing.RefTo(cluster), claim.Lock, p.clock.Now())
	}
	return cluster, nil
}

func (p *Pool) acquire(ctx context.Context, claim Claim) (cluster *rayv1.RayCluster, err error) {
	known, err := clustersOf(ctx, p.cached, claim)
	// A cache that lacks a cluster or a lock would have the step start one too many, or hold two.
	if err == nil && claim.MaxClusters > 1 && p.mayBeGranted(known, claim) {
		known, err = clustersOf(ctx, p.client, claim)
	}
	if err != nil {
		return nil, err
	}
	for range maxRaces {
		if claim.Standby.Hash != "" && len(claim.usable(known, p.clock.Now())) == 0 {
			if known, cluster, err = p.claimStandby(ctx, claim); cluster != nil || err != nil {
				return cluster, err
			}
		}
		name, err := resolve(known, claim, p.clock.Now())
		if err != nil {
			return nil, err
		}
		if home := known[name]; home != nil && claim.takesTurns() {
			p.watchTurn(home, claim, hasSlot(home, claim) || claim.MaxClusters > 1 && p.freeExtra(known, home, claim) != "")
		}
		if extra := p.extraFor(known, known[name], claim); extra != "" {
			cluster, err = p.lockExtra(ctx, extra, known[extra], known[name], claim)
			name = extra
		} else {
			cluster, err = p.lockOrCreate(ctx, name, known[name], claim)
		}
		if !errors.Is(err, errRaceLost) && !errors.Is(err, sharing.ErrGone) && !apierrors.IsAlreadyExists(err) {
			return cluster, err
		}
		known[name] = &rayv1.RayCluster{}
		err = p.client.Get(ctx, client.ObjectKey{Namespace: claim.Template.Namespace, Name: name}, known[name])
		if apierrors.IsNotFound(err) {
			delete(known, name)
		} else if err != nil {
			return nil, err
		}
	}
	return nil, errRaceLost
}

func clustersOf(ctx context.Context, reader client.Reader, claim Claim) (map[string]*rayv1.RayCluster, error) {
	return listClusters(ctx, reader, claim.Template.Namespace, claim.Key.Selector())
}

func listClusters(ctx context.Context, reader client.Reader, namespace string,
	selector labels.Selector) (map[string]*rayv1.RayCluster, error) {
	var list rayv1.RayClusterList
	err := reader.List(ctx, &list, client.InNamespace(namespace), client.MatchingLabelsSelector{Selector: selector})
	known := map[string]*rayv1.RayCluster{}
	for i := range list.Items {
		known[list.Items[i].Name] = &list.Items[i]
	}
	return known, err
}

// resolve returns the name of the known cluster to lock or to wait on, or else a free name to create one under.
func resolve(known map[string]*rayv1.RayCluster, claim Claim, now time.Time) (string, error) {
	usable := claim.usable(known, now)
	if i := slices.IndexFunc(usable, claim.holds); len(usable) > 0 {
		return usable[max(i, 0)].Name, nil
	}
	for _, cluster := range known {
		if deleted := cluster.DeletionTimestamp; deleted != nil && claim.matches(cluster) && now.Sub(deleted.Time) < terminatingTimeout {
			return "", &WaitError{reason: fmt.Sprintf("cluster %s to finish shutting down, before a fresh one starts", cluster.Name)}
		}
	}
	return claim.freeName(known), nil
}

// usable returns the clusters that the claim may lock, with the one that it prefers first.
func (c Claim) usable(known map[string]*rayv1.RayCluster, now time.Time) []*rayv1.RayCluster {
	usable := slices.DeleteFunc(slices.Collect(maps.Values(known)), func(cluster *rayv1.RayCluster) bool { return !c.mayUse(cluster, now) })
	if i := slices.IndexFunc(usable, c.staysOn); i >= 0 && !slices.ContainsFunc(usable, c.holds) {
		return usable[i : i+1]
	}
	slices.SortFunc(usable, func(a, b *rayv1.RayCluster) int {
		if c.MaxClusters > 1 {
			// The later ones then fall idle first.
			return sharing.OldestFirst(a, b)
		}
		first, _ := sharing.Generation(a)
		second, _ := sharing.Generation(b)
		return cmp.Or(cmp.Compare(second, first), sharing.OldestFirst(a, b))
	})
	return usable
}

// freeName is the same for all processes, which makes the API server's create the election.
func (c Claim) freeName(known map[string]*rayv1.RayCluster) string {
	for n := 0; ; n++ {
		if name := c.Key.ClusterName(n); known[name] == nil {
			return name
		}
	}
}

func (c Claim) takesTurns() bool { return c.MaxJobs > 0 || c.Lock.Needs != nil }

func (c Claim) matches(cluster *rayv1.RayCluster) bool {
	return sharing.Managed(cluster) && sharing.KeyHash(cluster) == c.Key.Hash
}

func (c Claim) holds(cluster *rayv1.RayCluster) bool {
	lock, found := sharing.LockOf(cluster, c.Lock.Holder)
	return found && lock.Held()
}

func (c Claim) mayUse(cluster *rayv1.RayCluster, now time.Time) bool {
	return c.matches(cluster) && cluster.DeletionTimestamp == nil &&
		(sharing.TakesSteps(cluster, c.MaxAge, now) || sharing.Retired(cluster) == "" && c.holds(cluster) || c.staysOn(cluster))
}

func (c Claim) staysOn(cluster *rayv1.RayCluster) bool {
	return c.Stay != "" && cluster.UID == c.Stay && sharing.HoldsLeftovers(cluster)
}

func (p *Pool) lockOrCreate(ctx context.Context, name string, existing *rayv1.RayCluster, claim Claim) (*rayv1.RayCluster, error) {
	if existing == nil {
		if claim.BeforeCreate != nil {
			if err := claim.BeforeCreate(ctx); err != nil {
				return nil, err
			}
		}
		cluster := sharing.NewCluster(name, claim.Template, claim.Key)
		// Born with its lock, a cluster is never without protection.
		p.grant(cluster, claim)
		return cluster, p.create(ctx, cluster, claim.Patch)
	}
	// A step that has to wait, and has nothing to write, troubles only the cache.
	trial := existing.DeepCopy()
	if wait := p.admit(trial, claim); wait != nil && maps.Equal(trial.Annotations, existing.Annotations) {
		return nil, wait
	}
	var wait *WaitError
	cluster, err := p.edit(ctx, sharing.RefTo(existing), func(cluster *rayv1.RayCluster) error {
		if !claim.mayUse(cluster, p.clock.Now()) {
			return errRaceLost
		}
		wait = p.admit(cluster, claim)
		return nil
	})
	if err == nil && wait != nil {
		return nil, wait
	}
	return cluster, err
}

// admit puts the claim's lock on cluster, or else says what it has to wait for.
func (p *Pool) admit(cluster *rayv1.RayCluster, claim Claim) *WaitError {
	if !claim.holds(cluster) {
		if !sharing.HasRoomForLock(cluster) {
			return &WaitError{Queued: true,
				reason: fmt.Sprintf("another step to end: cluster %s has no room for more locks; set sharing.maxJobs", cluster.Name)}
		}
		if claim.takesTurns() {
			if wait := p.takeSlot(cluster, claim); wait != nil {
				return wait
			}
		}
	}
	p.grant(cluster, claim)
	return nil
}

func (p *Pool) grant(cluster *rayv1.RayCluster, claim Claim) {
	lock := claim.Lock
	lock.Expires = p.clock.Now().Add(p.lifetime)
	sharing.PutLock(cluster, lock)
	sharing.LimitAge(cluster, claim.MaxAge)
}
