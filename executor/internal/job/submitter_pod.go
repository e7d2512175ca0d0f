package job

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/api"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/lib/artifact"
	"github.com/rayshare/rayshare/internal/lib/submitter"
)

// JobLabel is on a submitter pod, and holds the ID of its job.
const JobLabel = "rayshare.dev/job"

// submitFromPod creates the step's RayJob, and says what holds its submitter up.
func (m *Manager) submitFromPod(ctx context.Context, a *Attempt) error {
	rayJob := &rayv1.RayJob{}
	err := m.Cached.Get(ctx, a.ObjectKey(), rayJob)
	if apierrors.IsNotFound(err) {
		if rayJob, err = m.newRayJob(ctx, a.Record); err != nil {
			return err
		}
		err = client.IgnoreAlreadyExists(m.Client.Create(ctx, rayJob))
	}
	if err != nil {
		return fmt.Errorf("creating the submitter: %w", err)
	}
	pods, err := SubmitterPods(ctx, m.Cached, a.Record)
	if err != nil {
		return err
	}
	if report, found := reportOf(pods); found && report.Unsent && report.Invalid {
		return result.EndAs(api.Failed, "%s", report.Problem)
	} else if found && report.Unsent {
		return result.EndAs(api.Error, "%s", report.Problem)
	}
	var trouble string
	var running bool
	for i := range pods {
		running = running || pods[i].Status.Phase == corev1.PodRunning
		for _, container := range pods[i].Status.ContainerStatuses {
			if exited := container.State.Terminated; exited != nil && exited.ExitCode == submitter.ExitRejected {
				return result.EndAs(api.Failed, "%s", strings.TrimSpace(exited.Message))
			}
		}
		if text := m.Clusters.PodTrouble(ctx, &pods[i]); text != "" {
			trouble = fmt.Sprintf("pod %s: %s", pods[i].Name, text)
		}
	}
	// Without the token, KubeRay gives up asking Ray after five minutes, which says nothing about the submitter.
	blind := a.HiddenFromKubeRay && rayJob.Status.Reason == rayv1.JobStatusCheckTimeoutExceeded
	switch status := rayJob.Status; {
	case status.JobDeploymentStatus == rayv1.JobDeploymentStatusFailed && !blind, status.JobDeploymentStatus == rayv1.JobDeploymentStatusValidationFailed:
		return result.EndAs(api.Error, "the submitter failed before Ray had the job: %s", cmp.Or(trouble, status.Message))
	case running && a.Artifacts != nil && len(artifact.Copied(a.Artifacts.Inputs)) > 0:
		return m.moving(a, a.Bound, m.nodeStatus(ctx, a).Progress, "waiting for the submitter to send the input artifacts to cluster "+a.Cluster.Name)
	case trouble != "":
		return result.Poll(a.Bound, "waiting for the submitter: %s", trouble)
	case len(pods) == 0 && rayJob.UID != "":
		// KubeRay's Job has the RayJob's name, and gets the Event if its pod is refused.
		if warning := m.Clusters.LastWarning(ctx, rayJob); warning.Message != "" {
			return raycluster.PodsRefused("the submitter", warning.Message)
		}
	}
	return result.Poll(a.Bound, "waiting for the submitter pod to start")
}

// SubmitterPods returns the pods that submit the step's job.
func SubmitterPods(ctx context.Context, reader client.Reader, r *record.Record) ([]corev1.Pod, error) {
	var pods corev1.PodList
	err := reader.List(ctx, &pods, client.InNamespace(r.Run.Namespace), client.MatchingLabels{JobLabel: r.ObjectName()})
	return pods.Items, err
}

func (m *Manager) newRayJob(ctx context.Context, r *record.Record) (*rayv1.RayJob, error) {
	cluster, err := m.Clusters.Get(ctx, *r.Cluster)
	if err != nil {
		return nil, err
	}
	image, err := m.Clusters.OwnImage(ctx, r.Run.Namespace)
	if err != nil {
		return nil, err
	}
	owner := r.Run.OwnerReference()
	if r.Run.Ownerless() {
		owner = metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: r.ObjectName(), UID: r.Stored.UID}
	}
	template, err := submitterTemplate(r, image)
	// KubeRay passes a token on only if it manages it.
	if source := raycluster.TokenSource(cluster); source != nil && cluster.Spec.AuthOptions == nil {
		raycluster.DefaultEnv(&template.Spec.Containers[0], corev1.EnvVar{Name: spec.TokenVariable, ValueFrom: &corev1.EnvVarSource{SecretKeyRef: source}})
	}
	return &rayv1.RayJob{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: r.Run.Namespace, Name: r.ObjectName(), Labels: r.Labels(),
			// Kueue leaves a RayJob alone whose controller is a RayCluster; else it would suspend
			// it and charge quota twice. The second owner lets the log outlast the cluster.
			OwnerReferences: []metav1.OwnerReference{
				{APIVersion: rayv1.GroupVersion.String(), Kind: "RayCluster", Name: r.Cluster.Name, UID: r.Cluster.UID, Controller: new(true)},
				owner,
			},
		},
		// No text of the user's goes here: KubeRay would paste it into a shell line.
		Spec: rayv1.RayJobSpec{
			JobId:                r.ObjectName(),
			ClusterSelector:      map[string]string{raycluster.NameLabel: r.Cluster.Name},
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

// closeHiddenRayJob keeps KubeRay from asking about the job for as long as the cluster lives. If it fails, that is all the harm.
func (m *Manager) closeHiddenRayJob(ctx context.Context, a *Attempt) {
	if a.HiddenFromKubeRay && a.UsesPod() {
		if err := CloseRayJob(ctx, m.Client, RayJobStub(a.Record)); err != nil {
			a.Logger(m.Log).Warn("could not close the RayJob", "error", err)
		}
	}
}

// RayJobEnded reports whether KubeRay is done with a RayJob.
func RayJobEnded(rayJob *rayv1.RayJob) bool {
	status := rayJob.Status.JobDeploymentStatus
	return rayv1.IsJobDeploymentTerminal(status) || status == rayv1.JobDeploymentStatusValidationFailed
}
