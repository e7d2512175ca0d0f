package raycluster

import (
	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/rayshare/rayshare/executor/spec"
)

const (
	// firstHealthVersion has the one health endpoint that KubeRay's own probes use.
	firstHealthVersion = "2.53.0"
	defaultAgentPort   = 52365
	// startSeconds is as long as KubeRay's liveness probe lets a pod take.
	startSeconds = 630
)

// probePromptly makes a pod ready within a second of Ray's start. KubeRay's own probe waits ten
// seconds, and then asks every five. Once the pod has started, these ask no more often than that.
func probePromptly(clusterSpec *rayv1.RayClusterSpec) {
	if !spec.RayAtLeast(clusterSpec.RayVersion, firstHealthVersion) {
		return
	}
	addProbes(&clusterSpec.HeadGroupSpec.Template.Spec.Containers[0], clusterSpec.HeadGroupSpec.RayStartParams)
	for i := range clusterSpec.WorkerGroupSpecs {
		addProbes(&clusterSpec.WorkerGroupSpecs[i].Template.Spec.Containers[0], clusterSpec.WorkerGroupSpecs[i].RayStartParams)
	}
}

func addProbes(container *corev1.Container, startParams map[string]string) {
	port := startPort(startParams, "dashboard-agent-listen-port", defaultAgentPort)
	health := corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/api/healthz", Port: intstr.FromInt32(port)}}
	container.StartupProbe = &corev1.Probe{ProbeHandler: health, TimeoutSeconds: 5, PeriodSeconds: 1, FailureThreshold: startSeconds}
	container.ReadinessProbe = &corev1.Probe{ProbeHandler: health, TimeoutSeconds: 5, PeriodSeconds: 5, FailureThreshold: 10}
}
