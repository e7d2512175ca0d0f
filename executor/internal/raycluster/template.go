package raycluster

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/kuberay"
	"github.com/rayshare/rayshare/internal/kueue"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/sharing"
)

const (
	dashboardPortName    = "dashboard"
	defaultDashboardPort = 8265
)

var (
	nodeEnv = []corev1.EnvVar{
		// Ray would keep the code that a job has uploaded, with whatever the job has written there.
		{Name: "RAY_RUNTIME_ENV_WORKING_DIR_CACHE_SIZE_GB", Value: "0"},
		{Name: "RAY_RUNTIME_ENV_PY_MODULES_CACHE_SIZE_GB", Value: "0"},
		// A head whose first processes miss Ray's 60 seconds, as they can on a busy node, never takes a job.
		{Name: "RAY_worker_register_timeout_seconds", Value: "600"},
	}
	headEnv = []corev1.EnvVar{
		// The logs and outputs of a fan-out are read at once, and Ray refuses requests beyond its default of 100.
		{Name: "RAY_STATE_SERVER_MAX_HTTP_REQUEST", Value: "1000"},
		// On a busy node the dashboard misses Ray's limits, and the head crashes.
		{Name: "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT", Value: "100"},
		{Name: "RAY_DASHBOARD_STARTUP_TIMEOUT_S", Value: "110"},
		// A step looks at a used head's disk.
		{Name: "RAY_DASHBOARD_ENABLE_K8S_DISK_USAGE", Value: "1"},
	}
)

// Template returns the RayCluster to create for a step. What it adds to the step's own spec
// follows from that spec alone, and so is no part of the key. The step's own values win.
func Template(namespace string, step spec.Spec) (*rayv1.RayCluster, error) {
	clusterSpec, err := step.Cluster.RayClusterSpec()
	cluster := &rayv1.RayCluster{ObjectMeta: metav1.ObjectMeta{Namespace: namespace}, Spec: *clusterSpec.DeepCopy()}
	cluster.Labels = kueue.Labels(step.Queue.Name, step.Queue.WorkloadPriorityClass)
	maps.Copy(cluster.Labels, step.Cluster.Metadata.Labels)
	cluster.Annotations = maps.Clone(step.Cluster.Metadata.Annotations)
	metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, sharing.ProfileAnnotation, step.ProfileName())
	if cluster.Spec.AuthOptions != nil && cluster.Spec.RayVersion == "" {
		PassTokenInVariables(cluster)
	}
	addProbes(&cluster.Spec, step.Cluster.Spec.IsZero())
	for _, pod := range kuberay.PodTemplates(&cluster.Spec) {
		metav1.SetMetaDataLabel(&pod.ObjectMeta, WatchLabel, WatchedByAll)
		// A pod that is still starting ignores SIGTERM, and would hold its GPUs for the default 30 seconds.
		pod.Spec.TerminationGracePeriodSeconds = cmp.Or(pod.Spec.TerminationGracePeriodSeconds, new(int64(10)))
		// Ray reaps no orphans, and each job leaves two. This makes the pod's pause process the first, which does.
		if !pod.Spec.HostPID {
			pod.Spec.ShareProcessNamespace = cmp.Or(pod.Spec.ShareProcessNamespace, new(true))
		}
		if len(pod.Spec.Containers) > 0 {
			DefaultEnv(&pod.Spec.Containers[0], nodeEnv...)
		}
	}
	if head := &cluster.Spec.HeadGroupSpec; len(head.Template.Spec.Containers) > 0 {
		DefaultEnv(&head.Template.Spec.Containers[0], headEnv...)
		if head.RayStartParams["num-cpus"] == "0" {
			// Ray starts as many processes at once as a node has CPUs, and so a fan-out's jobs one at a time.
			DefaultEnv(&head.Template.Spec.Containers[0], corev1.EnvVar{Name: "RAY_worker_maximum_startup_concurrency", Value: "8"})
		}
	}
	guardIfOpen(cluster, step.Cluster.Auth)
	addNodeAgent(cluster)
	shortenWaitForHead(cluster)
	metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, generationAnnotation, generation)
	return cluster, err
}

// DefaultEnv adds the variables that container lacks. The API server refuses a name that stands twice.
func DefaultEnv(container *corev1.Container, variables ...corev1.EnvVar) {
	for _, variable := range variables {
		if !slices.ContainsFunc(container.Env, func(own corev1.EnvVar) bool { return own.Name == variable.Name }) {
			container.Env = append(container.Env, variable)
		}
	}
}

// namePorts puts the node agent's port into the head's Service, and tells KubeRay where the dashboard is. It gives
// submitters the head's port of that name, whatever the start parameters say.
func namePorts(head *corev1.Container, startParams map[string]string) {
	dashboard := corev1.ContainerPort{Name: dashboardPortName, ContainerPort: startPort(startParams, "dashboard-port", defaultDashboardPort)}
	same := slices.IndexFunc(head.Ports, func(port corev1.ContainerPort) bool { return port.ContainerPort == dashboard.ContainerPort })
	switch {
	case slices.ContainsFunc(head.Ports, func(port corev1.ContainerPort) bool { return port.Name == dashboardPortName }):
	case same >= 0:
		head.Ports[same].Name = cmp.Or(head.Ports[same].Name, dashboardPortName)
	case len(head.Ports) > 0:
		head.Ports = append(head.Ports, dashboard)
	default:
		// With one port given, KubeRay's Service loses its default ones.
		head.Ports = append(head.Ports, dashboard)
		for _, port := range []corev1.ContainerPort{
			{Name: "gcs-server", ContainerPort: startPort(startParams, "port", 6379)},
			{Name: "client", ContainerPort: startPort(startParams, "ray-client-server-port", 10001)},
			{Name: "serve", ContainerPort: 8000},
		} {
			if port.ContainerPort != dashboard.ContainerPort {
				head.Ports = append(head.Ports, port)
			}
		}
	}
	head.Ports = append(head.Ports, corev1.ContainerPort{Name: node.PortName, ContainerPort: node.Port})
}

func startPort(startParams map[string]string, name string, byDefault int32) int32 {
	port, err := strconv.ParseInt(startParams[name], 10, 32)
	if err != nil {
		return byDefault
	}
	return int32(port)
}
