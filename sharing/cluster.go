// Package sharing says which RayCluster a step may use, which locks protect it, and what is to become of it.
// All state is on the RayCluster object. This package reads and changes that object, and package pool stores it.
package sharing

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// ManagedByLabel has the value ManagedBy on every object that rayshare creates.
	ManagedByLabel = "app.kubernetes.io/managed-by"
	// ManagedBy is the value of ManagedByLabel.
	ManagedBy = "rayshare"
	// RunLabel holds the UID of the run that an object belongs to. A cluster has it only if no
	// other run can use that cluster.
	RunLabel = "rayshare.dev/run"
	// PoolLabel is the run's label that clusters are shared by, unless a step lists others.
	PoolLabel = "rayshare.dev/pool"
	// KeepLabel is "true" on a cluster that is kept, while no step uses it.
	KeepLabel = "rayshare.dev/keep"
	// ProfileAnnotation names the profile of the step that created a cluster.
	ProfileAnnotation = "rayshare.dev/profile"

	sharedByAnnotation = "rayshare.dev/shared-by"
	maxAgeAnnotation   = "rayshare.dev/max-age"
	keyLabel           = "rayshare.dev/key"
	keyAnnotation      = "rayshare.dev/key-hash"
	retiredAnnotation  = "rayshare.dev/retired"
	// retiredForAnnotation says in words why a cluster was found unfit.
	retiredForAnnotation = "rayshare.dev/retired-for"
)

// Retirement says why a cluster takes no new steps. A retired cluster goes with its last step.
type Retirement string

// The reasons for retiring a cluster.
const (
	RetiredBroken   Retirement = "broken"
	RetiredRunEnded Retirement = "runEnded"
	// RetiredMaxAge follows from the time, and is not stored.
	RetiredMaxAge Retirement = "maxAge"
	// RetiredUsed means that it differs from a fresh cluster. A run that has left something there goes on using it.
	RetiredUsed Retirement = "used"
)

// ClusterRef names one cluster for good: a later cluster of the same name has another UID.
type ClusterRef struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
}

// RefTo returns the reference to cluster.
func RefTo(cluster *rayv1.RayCluster) ClusterRef {
	return ClusterRef{Namespace: cluster.Namespace, Name: cluster.Name, UID: cluster.UID}
}

// Read returns the cluster, or ErrGone.
func Read(ctx context.Context, reader client.Reader, ref ClusterRef) (*rayv1.RayCluster, error) {
	cluster := &rayv1.RayCluster{}
	err := reader.Get(ctx, client.ObjectKey{Namespace: ref.Namespace, Name: ref.Name}, cluster)
	if apierrors.IsNotFound(err) || err == nil && cluster.UID != ref.UID {
		return nil, ErrGone
	}
	return cluster, err
}

// Managed reports whether rayshare created cluster. Labels and annotations travel when people
// copy a manifest, so the name has to match the key as well.
func Managed(cluster *rayv1.RayCluster) bool {
	_, named := Generation(cluster)
	return named && cluster.Labels[ManagedByLabel] == ManagedBy
}

// Retired returns why cluster takes no new steps, or "" if it does take them.
func Retired(cluster *rayv1.RayCluster) Retirement {
	return Retirement(cluster.Annotations[retiredAnnotation])
}

// TakesSteps reports whether cluster is neither retired nor past a maxAge: its own, or this one.
func TakesSteps(cluster *rayv1.RayCluster, maxAge time.Duration, now time.Time) bool {
	return Retired(cluster) == "" && !Life{Created: cluster.CreationTimestamp.Time, MaxAge: shorterMaxAge(cluster, maxAge)}.outlived(now)
}

// Provisioned reports whether all the pods that the cluster had have been ready at some time. Those that a quota refused do not count.
func Provisioned(cluster *rayv1.RayCluster) bool {
	return meta.IsStatusConditionTrue(cluster.Status.Conditions, string(rayv1.RayClusterProvisioned))
}

// Started reports whether the cluster has had all the pods that it asks for, and they have been ready.
func Started(cluster *rayv1.RayCluster) bool {
	status := cluster.Status
	// KubeRay calls a cluster ready only with all of its pods, and remembers when it last did.
	ready, suspended := status.StateTransitionTimes[rayv1.Ready], status.StateTransitionTimes[rayv1.Suspended]
	return Provisioned(cluster) && (ready != nil && !ready.Before(suspended) || status.ReadyWorkerReplicas >= WantedWorkers(cluster))
}

// HeadReady reports whether the cluster's head is ready now. Provisioned stays true without one.
func HeadReady(cluster *rayv1.RayCluster) bool {
	return meta.IsStatusConditionTrue(cluster.Status.Conditions, string(rayv1.HeadPodReady))
}

func shorterMaxAge(cluster *rayv1.RayCluster, maxAge time.Duration) time.Duration {
	if stored, _ := time.ParseDuration(cluster.Annotations[maxAgeAnnotation]); stored > 0 && (maxAge == 0 || stored < maxAge) {
		return stored
	}
	return maxAge
}

// Generation returns the number in a cluster's name, and whether that name is its key's.
func Generation(cluster *rayv1.RayCluster) (int, bool) {
	key := Key{Hash: cluster.Annotations[keyAnnotation]}
	if len(key.Hash) < shortHashLength {
		return 0, false
	}
	suffix, found := strings.CutPrefix(cluster.Name, key.namePrefix())
	n, err := strconv.Atoi(suffix)
	return n, found && err == nil
}

// ErrGone means that the cluster no longer exists, though another may have taken its name.
var ErrGone = errors.New("the cluster is gone")

// LimitAge gives the cluster a maxAge, unless it has a shorter one.
func LimitAge(cluster *rayv1.RayCluster, maxAge time.Duration) {
	if maxAge = shorterMaxAge(cluster, maxAge); maxAge > 0 {
		metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, maxAgeAnnotation, maxAge.String())
	}
}

// Retire keeps new steps off the cluster. unfit, if set, says what is wrong with it.
func Retire(cluster *rayv1.RayCluster, how Retirement, unfit string) {
	if Retired(cluster) == "" || how != RetiredUsed {
		metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, retiredAnnotation, string(how))
	}
	if unfit != "" {
		metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, retiredForAnnotation, cmp.Or(RetiredFor(cluster), unfit))
	}
}

// RetiredFor says why a cluster was found unfit, if it was.
func RetiredFor(cluster *rayv1.RayCluster) string { return cluster.Annotations[retiredForAnnotation] }
