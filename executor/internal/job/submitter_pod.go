package job

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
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
	"github.com/rayshare/rayshare/internal/lib/submitter"
)

const (
	// JobLabel is on a submitter pod, and holds the ID of its job.
	JobLabel           = "rayshare.dev/job"
	submitterContainer = "main"
	submissionVolume   = "rayshare-order"
	submissionFolder   = "/var/run/rayshare"
)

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
	var trouble string
	for i := range pods {
		for _, container := range pods[i].Status.ContainerStatuses {
			if exited := container.State.Terminated; exited != nil && exited.ExitCode == submitter.ExitRejected {
				return result.EndAs(api.Failed, "%s", strings.TrimSpace(exited.Message))
			}
		}
		if text := m.Clusters.PodTrouble(ctx, &pods[i]); text != "" {
			trouble = fmt.Sprintf("pod %s: %s", pods[i].Name, text)
		}
	}
	switch status := rayJob.Status; {
	case status.JobDeploymentStatus == rayv1.JobDeploymentStatusFailed, status.JobDeploymentStatus == rayv1.JobDeploymentStatusValidationFailed:
		return result.EndAs(api.Error, "the submitter failed before Ray had the job: %s", cmp.Or(trouble, status.Message))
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
	template, err := submitterTemplate(r, m.Submitter)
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
				r.Run.OwnerReference(),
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

// submitterTemplate takes nothing from the cluster's pods: a submitter must not hold a GPU.
func submitterTemplate(r *record.Record, image api.Image) (corev1.PodTemplateSpec, error) {
	template, err := r.Step.Submitter.PodTemplate.Decode()
	if image.Name == "" {
		err = result.EndAs(api.Error, "this rayshare was started without --image, so it cannot start a submitter pod; set submitter.mode to inline")
	}
	metav1.SetMetaDataLabel(&template.ObjectMeta, JobLabel, r.ObjectName())
	template.Labels[raycluster.WatchLabel] = string(r.Run.UID)
	maps.Copy(template.Labels, r.SubmitterLabels)
	maps.Copy(template.Labels, r.Labels())

	pod := &template.Spec
	pod.RestartPolicy = corev1.RestartPolicyNever
	pod.AutomountServiceAccountToken = cmp.Or(pod.AutomountServiceAccountToken, new(false))
	pod.EnableServiceLinks = cmp.Or(pod.EnableServiceLinks, new(false))
	pod.TerminationGracePeriodSeconds = cmp.Or(pod.TerminationGracePeriodSeconds, new(int64(5)))
	pod.SecurityContext = cmp.Or(pod.SecurityContext, &corev1.PodSecurityContext{
		RunAsNonRoot: new(true), SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	})
	for _, name := range image.PullSecrets {
		if secret := (corev1.LocalObjectReference{Name: name}); !slices.Contains(pod.ImagePullSecrets, secret) {
			pod.ImagePullSecrets = append(pod.ImagePullSecrets, secret)
		}
	}
	pod.Volumes = append(pod.Volumes, corev1.Volume{Name: submissionVolume, VolumeSource: corev1.VolumeSource{
		ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: r.ObjectName()}, Optional: new(true)},
	}})
	if len(pod.Containers) == 0 {
		pod.Containers = make([]corev1.Container, 1)
	}

	container := &pod.Containers[0]
	container.Name = cmp.Or(container.Name, submitterContainer)
	container.Image, container.ImagePullPolicy = image.Name, cmp.Or(container.ImagePullPolicy, image.PullPolicy)
	// KubeRay adds the dashboard's address and the token to the environment.
	container.Command = []string{"/rayshare", "submit", "--order", path.Join(submissionFolder, submitter.SubmissionFile)}
	container.Resources = r.Step.Submitter.Resources
	container.TerminationMessagePolicy = corev1.TerminationMessageFallbackToLogsOnError
	container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: submissionVolume, MountPath: submissionFolder, ReadOnly: true})
	container.SecurityContext = cmp.Or(container.SecurityContext, &corev1.SecurityContext{
		AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
		Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
	})
	return template, err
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
