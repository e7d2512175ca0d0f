package raycluster

import (
	"cmp"
	"fmt"
	"net/http"
	"path"
	"strconv"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
)

// HeadContainer returns the container of the head that runs Ray.
func HeadContainer(cluster *rayv1.RayCluster) corev1.Container {
	if containers := cluster.Spec.HeadGroupSpec.Template.Spec.Containers; len(containers) > 0 {
		return containers[0]
	}
	return corev1.Container{}
}

func dashboardPort(cluster *rayv1.RayCluster) string {
	for _, exposed := range HeadContainer(cluster).Ports {
		if exposed.Name == dashboardPortName {
			return strconv.Itoa(int(exposed.ContainerPort))
		}
	}
	return cmp.Or(cluster.Spec.HeadGroupSpec.RayStartParams["dashboard-port"], strconv.Itoa(defaultDashboardPort))
}

func headService(cluster *rayv1.RayCluster) string {
	return cmp.Or(cluster.Status.Head.ServiceName, cluster.Name+"-head-svc")
}

func directly(cluster *rayv1.RayCluster, port string) (string, *http.Client) {
	return fmt.Sprintf("http://%s.%s.svc:%s", headService(cluster), cluster.Namespace, port), nil
}

// DashboardURL returns the address of the dashboard inside the Kubernetes cluster.
func DashboardURL(cluster *rayv1.RayCluster) string {
	url, _ := directly(cluster, dashboardPort(cluster))
	return url
}

// LogFolder returns Ray's log folder, whose files the dashboard serves from any node. That makes
// it the one place where a driver can leave something without a shared volume.
func LogFolder(cluster *rayv1.RayCluster) string {
	temp := "/tmp/ray"
	for _, variable := range HeadContainer(cluster).Env {
		if variable.Value != "" && (variable.Name == "RAY_TMPDIR" || variable.Name == "TMPDIR" && temp == "/tmp/ray") {
			temp = path.Join(variable.Value, "ray")
		}
	}
	if given := cluster.Spec.HeadGroupSpec.RayStartParams["temp-dir"]; given != "" {
		temp = given
	}
	return path.Join(temp, "session_latest", "logs")
}
