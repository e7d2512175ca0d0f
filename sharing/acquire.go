package sharing

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// dyingPatience is how long steps wait for a deleted cluster to free its resources. Pods on a
	// lost node can hold it for ever.
	dyingPatience = time.Minute
	// maxRaces bounds how often one Acquire starts over because another process was faster.
	maxRaces = 8
)

var errRaceLost = errors.New("the cluster changed while it was being locked")

// Claim asks for a lock on the cluster with a key.
type Claim struct {
	Key  Key
	Lock Lock
	// Template gives the namespace, and the spec and further metadata if the cluster must be created.
	Template *rayv1.RayCluster
}

// WaitError means that a claim cannot be granted yet. Its text says what it waits for.
type WaitError struct{ reason string }

func (e *WaitError) Error() string { return e.reason }

// Acquire locks the claim's cluster and returns it, creating it if there is none. It does not
// block: it returns a *WaitError if the caller has to try again. It may be repeated.
func (p *Pool) Acquire(ctx context.Context, claim Claim) (*rayv1.RayCluster, error) {
	var list rayv1.RayClusterList
	err := p.cached.List(ctx, &list, client.InNamespace(claim.Template.Namespace),
		client.MatchingLabels{ManagedByLabel: ManagedBy, keyLabel: claim.Key.short()})
	if err != nil {
		return nil, err
	}
	known := map[string]*rayv1.RayCluster{}
	for i := range list.Items {
		known[list.Items[i].Name] = &list.Items[i]
	}
	for range maxRaces {
		name, err := resolve(known, claim, p.clock.Now())
		if err != nil {
			return nil, err
		}
		cluster, err := p.lockOrCreate(ctx, name, known[name], claim)
		if err == nil {
			p.remember(RefTo(cluster), claim.Lock, p.clock.Now())
			return cluster, nil
		}
		if !errors.Is(err, errRaceLost) && !errors.Is(err, ErrGone) && !apierrors.IsAlreadyExists(err) {
			return nil, err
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

// resolve returns the name of the known cluster to lock, or else a free name to create one under.
// All processes pick the same free name, which makes the API server's create the election.
func resolve(known map[string]*rayv1.RayCluster, claim Claim, now time.Time) (string, error) {
	var newest, dying *rayv1.RayCluster
	newestGeneration := -1
	for _, cluster := range known {
		if deleted := cluster.DeletionTimestamp; deleted != nil && claim.matches(cluster) && now.Sub(deleted.Time) < dyingPatience {
			dying = cluster
		}
		if !claim.mayUse(cluster) {
			continue
		}
		if lock, found := LockOf(cluster, claim.Lock.Holder); found && lock.Held() {
			return cluster.Name, nil
		}
		if n, _ := generation(cluster); n > newestGeneration {
			newest, newestGeneration = cluster, n
		}
	}
	if newest != nil {
		return newest.Name, admit(newest)
	}
	if dying != nil {
		return "", &WaitError{fmt.Sprintf("cluster %s to finish shutting down, before a fresh one starts", dying.Name)}
	}
	for n := 0; ; n++ {
		if name := claim.Key.clusterName(n); known[name] == nil {
			return name, nil
		}
	}
}

func (c Claim) matches(cluster *rayv1.RayCluster) bool {
	return Managed(cluster) && cluster.Annotations[keyAnnotation] == c.Key.Hash
}

func (c Claim) mayUse(cluster *rayv1.RayCluster) bool {
	return c.matches(cluster) && cluster.DeletionTimestamp == nil && Retired(cluster) == ""
}

func admit(cluster *rayv1.RayCluster) error {
	if !hasRoomForLock(cluster) {
		return &WaitError{fmt.Sprintf("another step to end: cluster %s has no room for more locks", cluster.Name)}
	}
	return nil
}

func (p *Pool) lockOrCreate(ctx context.Context, name string, existing *rayv1.RayCluster, claim Claim) (*rayv1.RayCluster, error) {
	lock := claim.Lock
	lock.Expires = p.clock.Now().Add(p.lifetime)
	if existing == nil {
		cluster := newCluster(name, claim)
		// Born with its lock, a cluster is never without protection.
		putLock(cluster, lock)
		return cluster, p.client.Create(ctx, cluster, client.FieldValidation(metav1.FieldValidationStrict))
	}
	return p.edit(ctx, RefTo(existing), func(cluster *rayv1.RayCluster) error {
		if !claim.mayUse(cluster) {
			return errRaceLost
		}
		if stored, found := LockOf(cluster, lock.Holder); !found || !stored.Held() {
			if err := admit(cluster); err != nil {
				return err
			}
		}
		putLock(cluster, lock)
		return nil
	})
}

func newCluster(name string, claim Claim) *rayv1.RayCluster {
	cluster := claim.Template.DeepCopy()
	cluster.Name = name
	// The sharing labels let people find the cluster, and cost reports attribute it.
	labels := map[string]string{}
	maps.Copy(labels, claim.Key.Labels)
	maps.Copy(labels, cluster.Labels)
	labels[ManagedByLabel], labels[keyLabel] = ManagedBy, claim.Key.short()
	if delete(labels, RunLabel); claim.Key.Run != "" {
		labels[RunLabel] = string(claim.Key.Run)
	}
	cluster.Labels = labels
	metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, keyAnnotation, claim.Key.Hash)
	return cluster
}
