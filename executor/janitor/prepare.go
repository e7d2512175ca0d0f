package janitor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/internal/job"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/internal/kuberay"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/sharing"
)

const (
	// warmUpDelay spares a cluster whose workers come with its head: the two jobs would only slow each other.
	warmUpDelay = 3 * time.Second
	// choreMemory is how long the janitor remembers a chore as done. All may be repeated.
	choreMemory = 10 * time.Minute
	// choreRetry keeps dashboards that do not answer from taking all the controller's workers.
	choreRetry = time.Minute
)

// chore is work on a cluster that is due once for each value of state.
type chore struct {
	cluster     types.UID
	name, state string
}

// once does a chore unless that has been done, or tried of late.
func (j *Janitor) once(cluster *rayv1.RayCluster, name, state string, do func() error) {
	key, memory := chore{cluster.UID, name, state}, choreMemory
	if _, done := j.chores.Get(key); done {
		return
	}
	if err := do(); err != nil {
		j.Log.Warn("could not "+name, "namespace", cluster.Namespace, "cluster", cluster.Name, "error", err)
		memory = choreRetry
	}
	j.chores.Set(key, nil, memory)
}

// prepare does for a cluster what no step waits for. It reports whether there is more to do soon.
func (j *Janitor) prepare(ctx context.Context, cluster *rayv1.RayCluster) bool {
	ctx, cancel := context.WithTimeout(ctx, job.ReconcileTimeout)
	defer cancel()
	status, justClaimed := cluster.Status, sharing.JustClaimed(cluster, j.Now()) != ""
	if sharing.Claimed(cluster) && !justClaimed {
		j.once(cluster, "replace a standby", "", func() error {
			for _, entry := range j.KeepStandbys(ctx, cluster.Namespace) {
				j.logSwept(entry)
			}
			return nil
		})
	}
	if cluster.DeletionTimestamp != nil {
		return false
	}
	if sharing.Claimed(cluster) {
		// KubeRay notes the time whenever a pod has come or gone.
		j.once(cluster, "label the pods", fmt.Sprint(status.LastUpdateTime, status.Head.PodName, status.AvailableWorkerReplicas),
			func() error { return j.labelPods(ctx, cluster) })
	}
	if raycluster.Fenced(cluster) && raycluster.TokenSource(cluster) != nil && sharing.HeadReady(cluster) {
		j.once(cluster, "unfence the pods", fmt.Sprint(status.LastUpdateTime, status.Head.PodName, status.AvailableWorkerReplicas),
			func() error { return j.unfence(ctx, cluster) })
	}
	if !awaitsFirstJob(cluster) {
		return justClaimed
	}
	ready := meta.FindStatusCondition(status.Conditions, string(rayv1.HeadPodReady)).LastTransitionTime
	if j.Now().Sub(ready.Time) < warmUpDelay {
		return true
	}
	j.once(cluster, "warm the head up", ready.String(), func() error { return j.warmUp(ctx, cluster) })
	return justClaimed
}

// awaitsFirstJob reports whether the head is ready, and no step has had or is about to have a job on it.
func awaitsFirstJob(cluster *rayv1.RayCluster) bool {
	if !sharing.HeadReady(cluster) {
		return false
	}
	locks, unreadable := sharing.Locks(cluster)
	return len(unreadable) == 0 && !slices.ContainsFunc(locks, func(lock sharing.Lock) bool {
		return !lock.Held() || lock.Purpose == "" && (lock.Early || sharing.Started(cluster))
	})
}

// warmUp runs an empty job. Only at its first does a head connect its agent to Ray, and read a job supervisor's code.
func (j *Janitor) warmUp(ctx context.Context, cluster *rayv1.RayCluster) error {
	dashboard, err := j.jobs.Clusters.Ray(ctx, cluster)
	if err == nil {
		err = dashboard.Submit(ctx, ray.Submission{ID: job.WarmUpID, Entrypoint: "true"})
	}
	if ray.IsUnauthorized(err) && sharing.IsStandby(cluster) && j.Now().Sub(cluster.CreationTimestamp.Time) > choreMemory {
		// The token has changed since it started. If it is the profile's fault, the age keeps replacements rare.
		return j.jobs.Clusters.Pool.Retire(ctx, sharing.RefTo(cluster), sharing.RetiredBroken, "")
	}
	return err
}

// labelPods gives a claimed standby's pods their sharing labels. In its spec, they could make KubeRay or Kueue replace the pods.
func (j *Janitor) labelPods(ctx context.Context, cluster *rayv1.RayCluster) error {
	sharedBy := sharing.Describe(cluster, j.Now()).SharedBy
	if len(sharedBy) == 0 {
		return nil
	}
	return j.relabel(ctx, cluster, func(pod *metav1.ObjectMeta) { sharing.LabelPod(pod, sharedBy) })
}

// unfence takes a cluster out of the NetworkPolicy for open ones, if its Ray turns out to ask for the token.
func (j *Janitor) unfence(ctx context.Context, cluster *rayv1.RayCluster) error {
	dashboard, err := j.jobs.Clusters.Ray(ctx, cluster)
	if err != nil {
		return err
	}
	dashboard.Token = ""
	if _, err := dashboard.Version(ctx); !ray.IsUnauthorized(err) {
		return err
	}
	return j.relabel(ctx, cluster, func(pod *metav1.ObjectMeta) { delete(pod.Labels, raycluster.FencedLabel) })
}

func (j *Janitor) relabel(ctx context.Context, cluster *rayv1.RayCluster, change func(*metav1.ObjectMeta)) error {
	var pods corev1.PodList
	err := j.Client.List(ctx, &pods, client.InNamespace(cluster.Namespace), client.MatchingLabels{kuberay.NameLabel: cluster.Name})
	for i := range pods.Items {
		pod, before := &pods.Items[i], pods.Items[i].DeepCopy()
		if change(&pod.ObjectMeta); len(pod.Labels) != len(before.Labels) && metav1.IsControlledBy(pod, cluster) {
			err = errors.Join(err, client.IgnoreNotFound(j.Client.Patch(ctx, pod, client.MergeFrom(before))))
		}
	}
	return err
}
