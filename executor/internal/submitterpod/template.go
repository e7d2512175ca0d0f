package submitterpod

import (
	"cmp"
	"maps"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/internal/artifact"
	"github.com/rayshare/rayshare/internal/submitter"
)

const (
	submitterContainer = "main"
	submissionVolume   = "rayshare-order"
	submissionFolder   = "/var/run/rayshare"
)

// podTemplate takes nothing from the cluster's pods: a submitter must not hold a GPU.
func podTemplate(r *record.Record, image engine.Image) (corev1.PodTemplateSpec, error) {
	template, err := r.Step.Submitter.PodTemplate.Decode()
	template.Labels, template.Annotations = labels.Merge(r.MoverMetadata.Labels,
		template.Labels), labels.Merge(r.MoverMetadata.Annotations, template.Annotations)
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
	raycluster.AddPullSecrets(pod, image.PullSecrets)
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
	container.TerminationMessagePath, container.TerminationMessagePolicy = corev1.TerminationMessagePathDefault,
		corev1.TerminationMessageFallbackToLogsOnError
	container.VolumeMounts = append(container.VolumeMounts,
		corev1.VolumeMount{Name: submissionVolume, MountPath: submissionFolder, ReadOnly: true})
	container.SecurityContext = cmp.Or(container.SecurityContext, &corev1.SecurityContext{
		AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
		Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
	})
	if r.Registers() {
		raycluster.DefaultEnv(container, raycluster.NodeAgentToken())
	}
	submitter.AskKubelet(container, r.Step.Env, r.Step.EnvFrom)
	if r.Artifacts.NeedsStore() {
		makeMover(pod, r.Artifacts)
	}
	return template, err
}

// makeMover gives a submitter the program that knows the stores, room for the files, and what a container step of the same run could reach.
func makeMover(pod *corev1.PodSpec, artifacts *artifact.Set) {
	container := &pod.Containers[0]
	container.Command = slices.Replace(container.Command, 0, 2, "/rayshare-mover")
	pod.ServiceAccountName = cmp.Or(pod.ServiceAccountName, artifacts.ServiceAccount)
	mount := func(name, folder string, source corev1.VolumeSource) {
		// A podTemplate may bring a larger disk.
		if !slices.ContainsFunc(container.VolumeMounts, func(own corev1.VolumeMount) bool { return path.Clean(own.MountPath) == folder }) {
			pod.Volumes = append(pod.Volumes, corev1.Volume{Name: name, VolumeSource: source})
			container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: folder})
		}
	}
	mount("rayshare-scratch", "/tmp", corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
	if len(artifacts.Credentials) > 0 {
		mount("rayshare-credentials", artifact.CredentialsFolder,
			corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: artifacts.Credentials}})
	}
}
