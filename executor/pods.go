package executor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/sharing"
)

const (
	// watchLabel lets a run watch Ray's pods and its own submitters, and no other pods, with one
	// selector. Its value is watchedByAll or the run's UID.
	watchLabel   = "rayshare.dev/watched-by"
	watchedByAll = "all"

	rayClusterLabel  = "ray.io/cluster"
	rayNodeTypeLabel = "ray.io/node-type"

	// eventDelay is how long something may take before Events are consulted. Most runs never
	// have to watch them.
	eventDelay = 5 * time.Second
)

// awaitPods returns nil once the cluster's pods are ready, or just its head, and else says what holds it up.
func (e *Executor) awaitPods(ctx context.Context, cluster *rayv1.RayCluster, headOnly bool) error {
	conditions := cluster.Status.Conditions
	var pods corev1.PodList
	if err := e.Cached.List(ctx, &pods, client.InNamespace(cluster.Namespace), client.MatchingLabels{rayClusterLabel: cluster.Name}); err != nil {
		return err
	}
	for i := range pods.Items {
		// After a delete in the background, as kubectl's is, KubeRay takes the dying head of a
		// namesake for this cluster's, and calls it ready.
		if owner := metav1.GetControllerOf(&pods.Items[i]); owner != nil && owner.Kind == "RayCluster" && owner.UID != cluster.UID {
			return waitFor("the pods of an earlier cluster named %s to go", cluster.Name)
		}
	}
	if sharing.HeadReady(cluster) && (headOnly || hasWorkers(cluster)) {
		return nil
	}
	if refusal := podRefusal(cluster); refusal != nil {
		return refusal
	}
	if len(conditions) == 0 {
		// KubeRay gives a cluster that it finds invalid an Event, and never a status.
		warning := e.lastWarning(ctx, cluster)
		if strings.HasPrefix(warning.Reason, "InvalidRayCluster") {
			return end(Failed, "KubeRay refuses the cluster: %s", warning.Message)
		}
		if warning.Message != "" {
			return podsRefused("cluster "+cluster.Name, warning.Message)
		}
		return waitFor("KubeRay's operator to take up cluster %s", cluster.Name)
	}
	return waitFor("cluster %s: %s", cluster.Name, e.describeStart(ctx, cluster, pods.Items))
}

// hasWorkers reports whether a job can count on the cluster's workers. One that has started may lack
// some, as any cluster can, but not all of them for good. How large an existing cluster should be is its owner's business.
func hasWorkers(cluster *rayv1.RayCluster) bool {
	started := sharing.Started(cluster) || !sharing.Managed(cluster) && sharing.Provisioned(cluster)
	refused := cluster.Status.ReadyWorkerReplicas == 0 && cluster.Status.DesiredWorkerReplicas > 0 && podRefusal(cluster) != nil
	// The autoscaler may have asked for them on behalf of another job.
	return started && (!refused || ptr.Deref(cluster.Spec.EnableInTreeAutoscaling, false))
}

// podRefusal returns what to do about the pods that KubeRay cannot create, or nil if there are none.
func podRefusal(cluster *rayv1.RayCluster) error {
	failure := meta.FindStatusCondition(cluster.Status.Conditions, string(rayv1.RayClusterReplicaFailure))
	if failure == nil || failure.Status != metav1.ConditionTrue {
		return nil
	}
	return podsRefused("cluster "+cluster.Name, failure.Message)
}

// lateWorkers returns a clause on what the workers of a submitted job wait for. It ends an early job's step
// if they never come, as that would have ended before a submission.
func (e *Executor) lateWorkers(ctx context.Context, a *attempt) (string, error) {
	if a.borrowed() {
		return "", nil
	}
	if !a.early() {
		// Only a remark depends on this, so the cache will do.
		cluster, err := readCluster(ctx, e.Cached, *a.Cluster)
		if err != nil {
			return "", nil //nolint:nilerr // the job's own state says what has become of the cluster
		}
		return refusalClause(cluster), nil
	}
	overdue := a.Step.StartTimeout.passed(cmp.Or(a.Dequeued, a.Created), e.now())
	cluster, err := e.cluster(ctx, *a.Cluster)
	if overdue && err == nil && !sharing.Started(cluster) {
		// The cache may be behind, and this stops a job.
		cluster, err = readCluster(ctx, e.Client, *a.Cluster)
	}
	if err != nil {
		return "", err
	}
	if sharing.Started(cluster) {
		return refusalClause(cluster), nil
	}
	switch err := e.awaitPods(ctx, cluster, false); {
	case !is[*waitError](err):
		return "", err
	case overdue:
		return "", end(Error, "job %s was stopped, since its workers did not start within startTimeout (%s): %v", a.name(), a.Step.StartTimeout, err)
	default:
		return "; still " + err.Error(), nil
	}
}

func refusalClause(cluster *rayv1.RayCluster) string {
	if refusal := podRefusal(cluster); refusal != nil {
		return "; " + refusal.Error()
	}
	return ""
}

// podsRefused handles the API server's refusal of a pod that somebody creates for us.
func podsRefused(owner, message string) error {
	switch _, quota, overQuota := strings.Cut(message, "exceeded quota"); {
	case strings.Contains(message, " is invalid: "):
		return end(Failed, "Kubernetes refuses the pods of %s: %s", owner, message)
	case overQuota:
		return waitFor("the namespace's ResourceQuota to admit the pods of %s: exceeded quota%s", owner, quota)
	}
	return waitFor("%s, whose pods cannot be created: %s", owner, message)
}

func (e *Executor) describeStart(ctx context.Context, cluster *rayv1.RayCluster, pods []corev1.Pod) string {
	// The head comes first, since workers wait for it.
	slices.SortFunc(pods, func(a, b corev1.Pod) int {
		return cmp.Or(cmp.Compare(a.Labels[rayNodeTypeLabel], b.Labels[rayNodeTypeLabel]), cmp.Compare(a.Name, b.Name))
	})
	for i := range pods {
		if trouble := e.trouble(ctx, &pods[i]); trouble != "" {
			return fmt.Sprintf("%s pod %s: %s", pods[i].Labels[rayNodeTypeLabel], pods[i].Name, trouble)
		}
	}
	if !sharing.HeadReady(cluster) {
		return "the head is starting"
	}
	return fmt.Sprintf("%d of %d workers are ready", cluster.Status.ReadyWorkerReplicas, cluster.Status.DesiredWorkerReplicas)
}

// trouble says what is wrong with a pod, or returns "" if it is running or just starting.
func (e *Executor) trouble(ctx context.Context, pod *corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return reasonText(condition.Reason, condition.Message)
		}
	}
	if pod.Status.Phase == corev1.PodFailed && pod.Status.Reason != "" {
		return reasonText(pod.Status.Reason, pod.Status.Message)
	}
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		waiting, exited := container.State.Waiting, cmp.Or(container.State.Terminated, container.LastTerminationState.Terminated)
		switch {
		case !container.Ready && exited != nil && exited.ExitCode != 0:
			return fmt.Sprintf("container %s exited with code %d (%s)", container.Name, exited.ExitCode, reasonText(exited.Reason, exited.Message))
		case waiting != nil && waiting.Reason == "ErrImagePull":
			// The kubelet alternates between the two reasons; people know the second.
			return reasonText("ImagePullBackOff", waiting.Message)
		case waiting != nil && waiting.Reason != "ContainerCreating" && waiting.Reason != "PodInitializing":
			return reasonText(waiting.Reason, waiting.Message)
		}
	}
	if pod.Status.Phase == corev1.PodPending {
		// A volume that cannot be mounted shows only here.
		if warning := e.lastWarning(ctx, pod); warning.Reason != "FailedScheduling" {
			return reasonText(warning.Reason, warning.Message)
		}
	}
	return ""
}

func reasonText(reason, message string) string {
	if message = strings.TrimSpace(message); message == "" {
		return reason
	}
	return fmt.Sprintf("%s: %.600s", reason, message)
}

// lastWarning returns the newest warning about objects with this name, if there is one.
func (e *Executor) lastWarning(ctx context.Context, object client.Object) corev1.Event {
	created := object.GetCreationTimestamp().Time
	var events corev1.EventList
	if e.now().Sub(created) < eventDelay {
		return corev1.Event{}
	}
	if err := e.Cached.List(ctx, &events, client.InNamespace(object.GetNamespace()), client.UnsafeDisableDeepCopy); err != nil {
		e.Log.Warn("could not read Events", "error", err)
	}
	var last corev1.Event
	for i := range events.Items {
		event := &events.Items[i]
		// An earlier object may have had the name.
		if event.Type == corev1.EventTypeWarning && event.InvolvedObject.Name == object.GetName() &&
			!eventTime(event).Before(created) && eventTime(event).After(eventTime(&last)) {
			last = *event
		}
	}
	return last
}

func eventTime(event *corev1.Event) time.Time {
	if event.Series != nil {
		return event.Series.LastObservedTime.Time
	}
	return cmp.Or(event.LastTimestamp.Time, event.CreationTimestamp.Time)
}
