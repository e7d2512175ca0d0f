package raycluster

import (
	"context"
	"path"
	"slices"
	"strconv"
	"strings"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/kuberay"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/sharing"
)

const (
	// generationAnnotation has the version of the node agent's protocol that a cluster was built for.
	generationAnnotation, generation = "rayshare.dev/node-agent", "1"
	overwriteAnnotation              = "ray.io/overwrite-container-cmd"

	installed = node.ProgramFolder + "/" + node.Program
	// restart has the shell that KubeRay has started begin again, as the node agent's child.
	restart = `[ -n "$` + node.RunningVariable + `" ] || exec ` + installed +
		` run "$BASH" $(shopt -q login_shell && echo -l) -c "$BASH_EXECUTION_STRING";`
	// keepPlugin comes last, since a profile or the step's own command may set PYTHONPATH anew, and with PATH get past the node agent's
	// own ray.
	keepPlugin = `case ":$PYTHONPATH:" in *:` + node.ProgramFolder + `:*) ;; *) export PYTHONPATH="${PYTHONPATH:+$PYTHONPATH:}` +
		node.ProgramFolder + `" ;; esac`
)

// Outdated says why one of rayshare's clusters takes no step of this release, or returns "".
func Outdated(cluster *rayv1.RayCluster) string {
	if sharing.Managed(cluster) && cluster.Annotations[generationAnnotation] != generation {
		return "another release of rayshare has started it, without this one's node agent"
	}
	return ""
}

// HasNodeAgent reports whether every pod of the cluster has it.
func HasNodeAgent(cluster *rayv1.RayCluster) bool {
	return !slices.ContainsFunc(kuberay.PodTemplates(&cluster.Spec), func(pod *corev1.PodTemplateSpec) bool { return installer(pod) == nil })
}

func installer(pod *corev1.PodTemplateSpec) *corev1.Container {
	if i := slices.IndexFunc(pod.Spec.InitContainers, func(c corev1.Container) bool { return c.Name == node.Program }); i >= 0 {
		return &pod.Spec.InitContainers[i]
	}
	return nil
}

// NodeAgentToken is the variable that gives a pod the token which the node agent asks for.
func NodeAgentToken() corev1.EnvVar {
	return corev1.EnvVar{Name: node.TokenVariable, ValueFrom: &corev1.EnvVarSource{SecretKeyRef: namespaceToken()}}
}

// NodeAgent returns the client for a cluster's node agent. ray is that for its dashboard, which mostly has the same token.
func (m *Manager) NodeAgent(ctx context.Context, cluster *rayv1.RayCluster, dashboard ray.Client) (agent node.Client, err error) {
	agent.URL, agent.HTTP = m.Route(cluster, strconv.Itoa(node.Port))
	if source := TokenSource(cluster); source != nil && source.Name == spec.TokenSecret {
		agent.Token = dashboard.Token
	} else {
		agent.Token, err = readToken(ctx, m.Client, cluster, namespaceToken())
	}
	return agent, err
}

// WithNodeAgent returns somebody's cluster as it would be with the node agent, or nil if that cannot start its Ray.
func (m *Manager) WithNodeAgent(ctx context.Context, cluster *rayv1.RayCluster) (*rayv1.RayCluster, error) {
	changed := cluster.DeepCopy()
	if addNodeAgent(changed); !HasNodeAgent(changed) {
		return nil, nil
	}
	return changed, m.supplyNodeAgent(ctx, changed)
}

// addNodeAgent only appends to lists, into which a step's newer fields are patched by index. It leaves the image to
// supplyNodeAgent. A cluster with a pod that runs its image's own command gets none, since that command is unknown.
func addNodeAgent(cluster *rayv1.RayCluster) {
	pods := kuberay.PodTemplates(&cluster.Spec)
	if slices.ContainsFunc(pods, func(pod *corev1.PodTemplateSpec) bool {
		return len(pod.Spec.Containers) == 0 || startsRayItself(pod) && len(pod.Spec.Containers[0].Command)+len(pod.Spec.Containers[0].Args) == 0
	}) {
		return
	}
	for i, pod := range pods {
		if installer(pod) != nil {
			continue
		}
		ray := &pod.Spec.Containers[0]
		wrapCommand(ray, startsRayItself(pod))
		mount(pod, node.ProgramVolume, node.ProgramFolder)
		mount(pod, node.JobsVolume, node.JobsFolder)
		pod.Spec.InitContainers = append(pod.Spec.InitContainers, newInstaller(pod))
		if DefaultEnv(ray, NodeAgentToken()); i == 0 {
			namePorts(ray, cluster.Spec.HeadGroupSpec.RayStartParams)
			DefaultEnv(ray, corev1.EnvVar{Name: node.DashboardVariable, Value: dashboardPort(cluster)})
		}
		describeVolumes(pod)
	}
}

// startsRayItself reports whether KubeRay leaves the container's command as it is. Any other it pastes into a shell line, before its own.
func startsRayItself(pod *corev1.PodTemplateSpec) bool {
	ray := pod.Spec.Containers[0]
	return strings.EqualFold(pod.Annotations[overwriteAnnotation], "true") ||
		slices.ContainsFunc(slices.Concat(ray.Command, ray.Args), func(word string) bool { return strings.Contains(word, "ray start") })
}

func wrapCommand(ray *corev1.Container, startsRay bool) {
	switch {
	case !startsRay && len(ray.Command)+len(ray.Args) == 0:
		ray.Args = []string{restart, keepPlugin}
	case !startsRay:
		ray.Command, ray.Args = slices.Insert(ray.Command, 0, restart), append(ray.Args, "&&", keepPlugin)
	case len(ray.Command) > 0:
		ray.Command = slices.Insert(ray.Command, 0, installed, "run")
	case len(ray.Args) == 1 && strings.Contains(ray.Args[0], " "):
		// The image's entrypoint is a shell, which takes one line.
		ray.Args[0] = "exec " + installed + " run bash -c " + node.ShellQuote(ray.Args[0])
	default:
		ray.Args = slices.Insert(ray.Args, 0, installed, "run")
	}
}

// mount gives Ray's container an emptyDir, unless the pod has a volume of that name.
func mount(pod *corev1.PodTemplateSpec, volume, folder string) {
	ray := &pod.Spec.Containers[0]
	if slices.ContainsFunc(ray.VolumeMounts, func(own corev1.VolumeMount) bool { return path.Clean(own.MountPath) == folder }) {
		return
	}
	ray.VolumeMounts = append(ray.VolumeMounts, corev1.VolumeMount{Name: volume, MountPath: folder})
	if !slices.ContainsFunc(pod.Spec.Volumes, func(own corev1.Volume) bool { return own.Name == volume }) {
		pod.Spec.Volumes = append(pod.Spec.Volumes,
			corev1.Volume{Name: volume, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}})
	}
}

// newInstaller asks for what Ray's container does, which changes neither the pod's quota nor its class, and suits the same LimitRange.
func newInstaller(pod *corev1.PodTemplateSpec) corev1.Container {
	usual := func(all corev1.ResourceList) (some corev1.ResourceList) {
		for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage} {
			if amount, found := all[name]; found && some == nil {
				some = corev1.ResourceList{name: amount}
			} else if found {
				some[name] = amount
			}
		}
		return some
	}
	resources, user := pod.Spec.Containers[0].Resources, ptr.Deref(pod.Spec.SecurityContext, corev1.PodSecurityContext{}).RunAsUser
	return corev1.Container{
		Name: node.Program, Command: []string{"/" + node.Program, "install", node.ProgramFolder},
		Resources:                corev1.ResourceRequirements{Requests: usual(resources.Requests), Limits: usual(resources.Limits)},
		VolumeMounts:             []corev1.VolumeMount{{Name: node.ProgramVolume, MountPath: node.ProgramFolder}},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		SecurityContext: &corev1.SecurityContext{
			RunAsNonRoot: new(ptr.Deref(user, 1) != 0), AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
			Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
	}
}

// describeVolumes tells the node agent what no file system shows: which volumes outlast the pod, and when the kubelet evicts it.
func describeVolumes(pod *corev1.PodTemplateSpec) {
	ray := &pod.Spec.Containers[0]
	var lasting []string
	for _, mount := range ray.VolumeMounts {
		i := slices.IndexFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool { return volume.Name == mount.Name })
		if i < 0 {
			continue
		}
		switch volume, folder := pod.Spec.Volumes[i], path.Clean(mount.MountPath); {
		case folder == node.JobsFolder && volume.EmptyDir != nil && volume.EmptyDir.Medium == corev1.StorageMediumDefault:
			DefaultEnv(ray, corev1.EnvVar{Name: node.EvictsVariable, Value: "true"})
			if limit := diskLimit(pod, volume.EmptyDir); limit > 0 {
				DefaultEnv(ray, corev1.EnvVar{Name: node.LimitVariable, Value: strconv.FormatInt(limit, 10)})
			}
		case !mount.ReadOnly && volume.EmptyDir == nil && volume.Ephemeral == nil && volume.ConfigMap == nil && volume.Secret == nil &&
			volume.Projected == nil && volume.Image == nil:
			lasting = append(lasting, folder)
		}
	}
	if len(lasting) > 0 {
		DefaultEnv(ray, corev1.EnvVar{Name: node.VolumesVariable, Value: strings.Join(lasting, ":")})
	}
}

// diskLimit returns the bytes in a volume past which the kubelet evicts the pod, or 0.
func diskLimit(pod *corev1.PodTemplateSpec, volume *corev1.EmptyDirVolumeSource) int64 {
	var ofPod resource.Quantity
	for _, container := range pod.Spec.Containers {
		ofPod.Add(*container.Resources.Limits.StorageEphemeral())
	}
	limits := []int64{ofPod.Value(), new(ptr.Deref(volume.SizeLimit, resource.Quantity{})).Value()}
	if slices.Min(limits) == 0 {
		return slices.Max(limits)
	}
	return slices.Min(limits)
}

// supplyNodeAgent provides what the node agent needs in a new cluster: its image, and the token, which people change by emptying its
// Secret.
func (m *Manager) supplyNodeAgent(ctx context.Context, cluster *rayv1.RayCluster) error {
	if err := EnsureToken(ctx, m.Client, cluster.Namespace); err != nil || !HasNodeAgent(cluster) {
		return err
	}
	image, err := m.OwnImage(ctx, cluster.Namespace)
	if err != nil {
		return err
	}
	for _, pod := range kuberay.PodTemplates(&cluster.Spec) {
		installer(pod).Image, installer(pod).ImagePullPolicy = image.Name, image.PullPolicy
		if len(image.PullSecrets) > 0 {
			if err := m.keepAccountsPullSecrets(ctx, cluster.Namespace, &pod.Spec); err != nil {
				return err
			}
			AddPullSecrets(&pod.Spec, image.PullSecrets)
		}
	}
	return nil
}
