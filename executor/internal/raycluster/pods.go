package raycluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/internal/kuberay"
	"github.com/rayshare/rayshare/sharing"
)

const (
	// WatchLabel lets a run watch Ray's pods and its own submitters, and no other pods, with one
	// selector. Its value is WatchedByAll or the run's UID.
	WatchLabel = "rayshare.dev/watched-by"
	// WatchedByAll is on Ray's pods.
	WatchedByAll = "all"

	// EventDelay is how long something may take before Events are consulted. Most runs never
	// have to watch them.
	EventDelay = 5 * time.Second
)

// AwaitPods returns nil once the cluster's pods are ready, or just its head, and else says what holds it up.
func (m *Manager) AwaitPods(ctx context.Context, cluster *rayv1.RayCluster, headOnly bool) error {
	conditions := cluster.Status.Conditions
	var pods corev1.PodList
	if err := m.Cached.List(ctx, &pods, client.InNamespace(cluster.Namespace),
		client.MatchingLabels{kuberay.NameLabel: cluster.Name}); err != nil {
		return err
	}
	for i := range pods.Items {
		// After a delete in the background, as kubectl's is, KubeRay takes the dying head of a
		// namesake for this cluster's, and calls it ready.
		if owner := metav1.GetControllerOf(&pods.Items[i]); owner != nil && owner.Kind == "RayCluster" && owner.UID != cluster.UID {
			return result.WaitFor("the pods of an earlier cluster named %s to go", cluster.Name)
		}
	}
	if sharing.WorkersDropped(cluster) {
		return result.WaitFor("the workers that cluster %s has dropped to go, before new ones start", cluster.Name)
	}
	if sharing.HeadReady(cluster) && (headOnly || hasWorkers(cluster)) {
		return nil
	}
	if refusal := podRefusal(cluster); refusal != nil {
		return refusal
	}
	if len(conditions) == 0 {
		// KubeRay gives a cluster that it finds invalid an Event, and never a status.
		warning := m.LastWarning(ctx, cluster)
		if strings.HasPrefix(warning.Reason, "InvalidRayCluster") {
			return result.EndAs(engine.Failed, "KubeRay refuses the cluster: %s", warning.Message)
		}
		if warning.Message != "" {
			return PodsRefused("cluster "+cluster.Name, warning.Message)
		}
		return result.WaitFor("KubeRay's operator to take up cluster %s", cluster.Name)
	}
	return &result.Wait{
		Reason: fmt.Sprintf("waiting for cluster %s: %s", cluster.Name, m.describeStart(ctx, cluster, pods.Items)), Lacks: Lacking(pods.Items),
	}
}

// insufficient matches the scheduler's words, which are all that tells why a pod has no node.
var insufficient = regexp.MustCompile(`Insufficient ([\w./-]*\w)`)

// Lacking names the resources for want of which any of the pods finds no node.
func Lacking(pods []corev1.Pod) (resources []string) {
	for i := range pods {
		for _, condition := range pods[i].Status.Conditions {
			if condition.Type == corev1.PodScheduled && condition.Reason == corev1.PodReasonUnschedulable {
				for _, match := range insufficient.FindAllStringSubmatch(condition.Message, -1) {
					resources = append(resources, match[1])
				}
			}
		}
	}
	return resources
}

// hasWorkers reports whether a job can count on the cluster's workers. One that has started may lack
// some, as any cluster can, but not all of them for good. How large an existing cluster should be is its owner's business.
func hasWorkers(cluster *rayv1.RayCluster) bool {
	started := sharing.Started(cluster) || !sharing.Managed(cluster) && sharing.Provisioned(cluster)
	refused := cluster.Status.ReadyWorkerReplicas == 0 && cluster.Status.DesiredWorkerReplicas > 0 && podRefusal(cluster) != nil
	// The autoscaler may have asked for them on behalf of another job.
	return started && !sharing.WorkersAway(cluster) && (!refused || kuberay.Autoscales(&cluster.Spec))
}

// podRefusal returns what to do about the pods that KubeRay cannot create, or nil if there are none.
func podRefusal(cluster *rayv1.RayCluster) error {
	failure := meta.FindStatusCondition(cluster.Status.Conditions, string(rayv1.RayClusterReplicaFailure))
	if failure == nil || failure.Status != metav1.ConditionTrue {
		return nil
	}
	return PodsRefused("cluster "+cluster.Name, failure.Message)
}

// OverQuota reports whether a ResourceQuota refuses pods of the cluster.
func OverQuota(cluster *rayv1.RayCluster) bool {
	wait, waiting := errors.AsType[*result.Wait](podRefusal(cluster))
	return waiting && wait.OverQuota
}

// RefusalClause returns the end of a message about a job whose cluster has pods that cannot be created, or "".
func RefusalClause(cluster *rayv1.RayCluster) string {
	if refusal := podRefusal(cluster); refusal != nil {
		return "; " + refusal.Error()
	}
	return ""
}

// PodsRefused handles the API server's refusal of a pod that somebody creates for us.
func PodsRefused(owner, message string) error {
	switch _, quota, overQuota := strings.Cut(message, "exceeded quota"); {
	case strings.Contains(message, " is invalid: "):
		return result.EndAs(engine.Failed, "Kubernetes refuses the pods of %s: %s", owner, message)
	case overQuota:
		return &result.Wait{Reason: fmt.Sprintf("waiting for the namespace's ResourceQuota to admit the pods of %s: exceeded quota%s", owner,
			quota), OverQuota: true}
	}
	return result.WaitFor("%s, whose pods cannot be created: %s", owner, message)
}

func (m *Manager) describeStart(ctx context.Context, cluster *rayv1.RayCluster, pods []corev1.Pod) string {
	// The head comes first, since workers wait for it.
	slices.SortFunc(pods, func(a, b corev1.Pod) int {
		return cmp.Or(cmp.Compare(a.Labels[kuberay.NodeTypeLabel], b.Labels[kuberay.NodeTypeLabel]), cmp.Compare(a.Name, b.Name))
	})
	for i := range pods {
		if trouble := m.PodTrouble(ctx, &pods[i]); trouble != "" {
			return fmt.Sprintf("%s pod %s: %s", pods[i].Labels[kuberay.NodeTypeLabel], pods[i].Name, trouble)
		}
	}
	if !sharing.HeadReady(cluster) {
		return "the head is starting"
	}
	if sharing.WorkersAway(cluster) {
		return "the workers that it dropped are starting again"
	}
	return fmt.Sprintf("%d of %d workers are ready", cluster.Status.ReadyWorkerReplicas, cluster.Status.DesiredWorkerReplicas)
}

// PodTrouble says what is wrong with a pod, or returns "" if it is running or just starting.
func (m *Manager) PodTrouble(ctx context.Context, pod *corev1.Pod) string {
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
		if warning := m.LastWarning(ctx, pod); warning.Reason != "FailedScheduling" {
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

// LastWarning returns the newest warning about objects with this name, if there is one.
func (m *Manager) LastWarning(ctx context.Context, object client.Object) corev1.Event {
	created := object.GetCreationTimestamp().Time
	var events corev1.EventList
	if m.Now().Sub(created) < EventDelay {
		return corev1.Event{}
	}
	if err := m.Cached.List(ctx, &events, client.InNamespace(object.GetNamespace()), client.UnsafeDisableDeepCopy); err != nil {
		m.Log.Warn("could not read Events", "error", err)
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
