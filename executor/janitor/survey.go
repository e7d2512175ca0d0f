package janitor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/submitterpod"
	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/sharing"
)

// drainTimeout is how long after its last step a cluster waits for submitters to finish their logs.
const drainTimeout = 15 * time.Second

// survey is what a sweep has to look at.
type survey struct {
	clusters []*rayv1.RayCluster
	// lockless are the open records that no held lock leads to, and ownerless the closed ones that nothing else deletes.
	lockless, ownerless []*corev1.ConfigMap
	rayJobs             []*rayv1.RayJob
	// accounted has the resourceVersion of each cluster that has the locks of all the steps that use it.
	accounted map[types.UID]string
	// unbound has the keys of the steps that have yet to note their cluster.
	unbound sets.Set[string]
}

// vouchesFor reports whether no step can be using cluster without a lock.
func (s survey) vouchesFor(cluster *rayv1.RayCluster) bool {
	return s.accounted[cluster.UID] == cluster.ResourceVersion && !s.unbound.Has(sharing.KeyHash(cluster))
}

func (j *Janitor) survey(ctx context.Context, namespace string) (found survey, err error) {
	in := client.InNamespace(namespace)
	// Clusters come first. A step that locks one later changes its resourceVersion, and any other is among the records.
	if found.clusters, err = kube.Select(ctx, j.Client, &rayv1.RayClusterList{}, kube.All[*rayv1.RayCluster], in,
		raycluster.Managed); err != nil {
		return found, err
	}
	byUID := map[types.UID]*rayv1.RayCluster{}
	found.accounted, found.unbound = map[types.UID]string{}, sets.New[string]()
	for _, cluster := range found.clusters {
		byUID[cluster.UID], found.accounted[cluster.UID] = cluster, cluster.ResourceVersion
	}
	var errs [3]error
	found.lockless, errs[0] = kube.Select(ctx, j.Client, &corev1.ConfigMapList{}, func(configMap *corev1.ConfigMap) bool {
		r, err := record.Decode(configMap)
		if err != nil {
			return true
		}
		if r.Cluster == nil || byUID[r.Cluster.UID] == nil {
			found.unbound.Insert(r.Key.Hash)
			return true
		}
		if lock, locked := sharing.LockOf(byUID[r.Cluster.UID], r.Holder); locked && lock.Held() {
			return false
		}
		delete(found.accounted, r.Cluster.UID)
		return true
	}, in, client.MatchingLabels{record.StateLabel: record.Open})
	found.ownerless, errs[1] = kube.Select(ctx, j.Client, &corev1.ConfigMapList{}, kube.All[*corev1.ConfigMap], in,
		client.MatchingLabels{record.StateLabel: record.Closed, record.OwnerlessLabel: "true"})
	found.rayJobs, errs[2] = kube.Select(ctx, j.Client, &rayv1.RayJobList{}, func(rayJob *rayv1.RayJob) bool {
		rayJob.Spec.SubmitterPodTemplate = nil
		return true
	}, in, raycluster.Managed)
	return found, errors.Join(errs[:]...)
}

func (j auditor) Objection(ctx context.Context, cluster *rayv1.RayCluster) (string, error) {
	// Without the survey, each deletion of a sweep would read all records.
	if !j.surveyed.vouchesFor(cluster) {
		if objection, err := j.missingLock(ctx, cluster); objection != "" || err != nil {
			return objection, err
		}
	}
	locks, _ := sharing.Locks(cluster)
	if !slices.ContainsFunc(locks, func(lock sharing.Lock) bool { return j.Now().Sub(lock.Released) < drainTimeout }) {
		return "", nil
	}
	draining, err := kube.Select(ctx, j.Client, &rayv1.RayJobList{}, func(rayJob *rayv1.RayJob) bool {
		return metav1.IsControlledBy(rayJob, cluster) && rayJob.DeletionTimestamp == nil &&
			(!submitterpod.RayJobEnded(rayJob) || rayJob.Spec.ActiveDeadlineSeconds != nil)
	}, client.InNamespace(cluster.Namespace), raycluster.Managed)
	if err != nil || len(draining) == 0 {
		return "", err
	}
	// A RayJob that we have closed ends before its submitter.
	running, err := kube.Select(ctx, j.Client, &corev1.PodList{}, func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning },
		client.InNamespace(cluster.Namespace), client.HasLabels{submitterpod.JobLabel})
	for _, rayJob := range draining {
		if !submitterpod.RayJobEnded(rayJob) ||
			slices.ContainsFunc(running, func(pod *corev1.Pod) bool { return pod.Labels[submitterpod.JobLabel] == rayJob.Name }) {
			return fmt.Sprintf("the submitter of %s is finishing its log", rayJob.Name), nil
		}
	}
	return "", err
}

// missingLock names a step whose lock somebody has removed from cluster. Its next heartbeat puts it back.
func (j *Janitor) missingLock(ctx context.Context, cluster *rayv1.RayCluster) (objection string, err error) {
	_, err = kube.Select(ctx, j.Client, &corev1.ConfigMapList{}, func(configMap *corev1.ConfigMap) bool {
		if r, err := record.Decode(configMap); err == nil && r.Active() && r.Cluster != nil && r.Cluster.UID == cluster.UID {
			if _, locked := sharing.LockOf(cluster, r.Lock().Holder); !locked {
				objection = fmt.Sprintf("in use by %s %s, whose lock is missing", r.Run.Kind, r.Run.Name)
			}
		}
		return false
	}, client.InNamespace(cluster.Namespace), client.MatchingLabels{record.StateLabel: record.Open})
	return objection, err
}
