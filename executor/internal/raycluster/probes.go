package raycluster

import (
	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/kuberay"
)

const (
	// firstHealthVersion has the one health endpoint that KubeRay's own probes use.
	firstHealthVersion = "2.53.0"
	defaultAgentPort   = 52365
	// startSeconds is as long as KubeRay's liveness probe lets a pod take.
	startSeconds = 630
)

// addProbes keeps KubeRay from adding its own, which need wget in the image unless it knows Ray to be new.
// With promptly, a pod is ready within a second of Ray's start, where KubeRay's probe waits ten, and then asks every five.
func addProbes(clusterSpec *rayv1.RayClusterSpec, promptly bool) {
	isNew := spec.RayAtLeast(clusterSpec.RayVersion, firstHealthVersion)
	for i, pod := range kuberay.PodTemplates(clusterSpec) {
		if len(pod.Spec.Containers) == 0 || isNew && !promptly {
			continue
		}
		startParams := clusterSpec.HeadGroupSpec.RayStartParams
		if i > 0 {
			startParams = clusterSpec.WorkerGroupSpecs[i-1].RayStartParams
		}
		get := func(path, parameter string, port int32) corev1.ProbeHandler {
			return corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromInt32(startPort(startParams, parameter, port))}}
		}
		alive := get("/api/healthz", "dashboard-agent-listen-port", defaultAgentPort)
		ready := alive
		if !isNew {
			alive = get("/api/local_raylet_healthz", "dashboard-agent-listen-port", defaultAgentPort)
			if ready = alive; i == 0 {
				ready = get("/api/gcs_healthz", "dashboard-port", defaultDashboardPort)
			}
		}
		ray := &pod.Spec.Containers[0]
		if ray.StartupProbe == nil && ray.ReadinessProbe == nil && ray.LivenessProbe == nil {
			ray.StartupProbe = &corev1.Probe{ProbeHandler: alive, TimeoutSeconds: 5, PeriodSeconds: 1, FailureThreshold: startSeconds}
			ray.ReadinessProbe = &corev1.Probe{ProbeHandler: ready, TimeoutSeconds: 5, PeriodSeconds: 5, FailureThreshold: 10}
			ray.LivenessProbe = &corev1.Probe{ProbeHandler: alive, TimeoutSeconds: 5, PeriodSeconds: 5, FailureThreshold: startSeconds / 5}
		}
	}
}
