// Package submitterpod makes, reads and ends the pod that submits a step's job, and the RayJob that KubeRay starts it for.
package submitterpod

import (
	"context"
	"fmt"
	"slices"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/kuberay"
	"github.com/rayshare/rayshare/internal/submitter"
)

// JobLabel is on a submitter pod, and holds the ID of its job.
const JobLabel = "rayshare.dev/job"

// List returns the pods that submit the step's job.
func List(ctx context.Context, reader client.Reader, r *record.Record) ([]corev1.Pod, error) {
	var pods corev1.PodList
	err := reader.List(ctx, &pods, client.InNamespace(r.Run.Namespace), client.MatchingLabels{JobLabel: r.ObjectName()})
	return pods.Items, err
}

// NewRayJob returns the object for which KubeRay starts the pod.
func NewRayJob(ctx context.Context, clusters *raycluster.Manager, r *record.Record) (*rayv1.RayJob, error) {
	cluster, err := clusters.Get(ctx, *r.Cluster)
	if err != nil {
		return nil, err
	}
	image, err := clusters.OwnImage(ctx, r.Run.Namespace)
	if err != nil {
		return nil, err
	}
	owner := r.Run.OwnerReference()
	if r.Run.Ownerless() {
		owner = metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: r.ObjectName(), UID: r.Stored.UID}
	}
	template, err := podTemplate(r, image)
	// KubeRay passes a token on only if it manages it.
	if source := raycluster.TokenSource(cluster); source != nil && cluster.Spec.AuthOptions == nil {
		raycluster.DefaultEnv(&template.Spec.Containers[0],
			corev1.EnvVar{Name: spec.TokenVariable, ValueFrom: &corev1.EnvVarSource{SecretKeyRef: source}})
	}
	return &rayv1.RayJob{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: r.Run.Namespace, Name: r.ObjectName(), Labels: r.Labels(),
			// Kueue leaves a RayJob alone whose controller is a RayCluster; else it would suspend
			// it and charge quota twice. The second owner lets the log outlast the cluster.
			OwnerReferences: []metav1.OwnerReference{
				kuberay.Controller(r.Cluster.Name, r.Cluster.UID),
				owner,
			},
		},
		// No text of the user's goes here: KubeRay would paste it into a shell line.
		Spec: rayv1.RayJobSpec{
			JobId:                r.ObjectName(),
			ClusterSelector:      map[string]string{kuberay.NameLabel: r.Cluster.Name},
			SubmitterPodTemplate: &template,
		},
	}, err
}

// RayJobStub returns the key of the step's RayJob, as an object.
func RayJobStub(r *record.Record) *rayv1.RayJob {
	return &rayv1.RayJob{ObjectMeta: metav1.ObjectMeta{Namespace: r.Run.Namespace, Name: r.ObjectName()}}
}

// DeleteRayJob deletes a RayJob, if it exists.
func DeleteRayJob(ctx context.Context, c client.Client, rayJob *rayv1.RayJob) error {
	return client.IgnoreNotFound(c.Delete(ctx, rayJob, client.PropagationPolicy(metav1.DeletePropagationBackground)))
}

// CloseRayJob makes KubeRay fail a RayJob whose job is lost, which it would otherwise retry for
// ever. Deleting it would take the submitter's log too, the only copy that is left.
func CloseRayJob(ctx context.Context, c client.Client, rayJob *rayv1.RayJob) error {
	return client.IgnoreNotFound(c.Patch(ctx, rayJob, client.RawPatch(types.MergePatchType, []byte(`{"spec": {"activeDeadlineSeconds": 1}}`))))
}

// RayJobEnded reports whether KubeRay is done with a RayJob.
func RayJobEnded(rayJob *rayv1.RayJob) bool {
	status := rayJob.Status.JobDeploymentStatus
	return rayv1.IsJobDeploymentTerminal(status) || status == rayv1.JobDeploymentStatusValidationFailed
}

// Report returns what a submitter pod has said of the job's files. The first pod to say anything is the last that is started.
func Report(pods []corev1.Pod) (submitter.Report, bool) {
	for i := range pods {
		for _, container := range pods[i].Status.ContainerStatuses {
			if exited := container.State.Terminated; exited != nil && exited.ExitCode == 0 {
				if report, found := submitter.ReadReport(exited.Message); found {
					return report, true
				}
			}
		}
	}
	return submitter.Report{}, false
}

// Trouble says what is wrong with the last of the pods that has any, or returns "".
func Trouble(ctx context.Context, clusters *raycluster.Manager, pods []corev1.Pod) (trouble string) {
	for i := range pods {
		if text := clusters.PodTrouble(ctx, &pods[i]); text != "" {
			trouble = fmt.Sprintf("pod %s: %s", pods[i].Name, text)
		}
	}
	return trouble
}

// Await says what keeps a submitter from starting. KubeRay's Job has the RayJob's name, and gets the Event if its pod is refused.
func Await(ctx context.Context, clusters *raycluster.Manager, rayJob *rayv1.RayJob, pods []corev1.Pod, since time.Time) error {
	if trouble := Trouble(ctx, clusters, pods); trouble != "" {
		return &result.Wait{Reason: "waiting for the submitter: " + trouble, PollingSince: since, Lacks: raycluster.Lacking(pods)}
	}
	if len(pods) == 0 && !rayJob.CreationTimestamp.IsZero() {
		if warning := clusters.LastWarning(ctx, rayJob); warning.Message != "" {
			return raycluster.PodsRefused("the submitter", warning.Message)
		}
	}
	return result.Poll(since, "waiting for the submitter pod to start")
}

// Count returns how many of the pods are in a phase.
func Count(pods []corev1.Pod, phase corev1.PodPhase) int {
	return len(slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool { return pod.Status.Phase != phase }))
}
