package raycluster

import (
	"cmp"
	"fmt"
	"net/http"
	"path"
	"strconv"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
)

// HeadContainer returns the container of the head that runs Ray.
func HeadContainer(cluster *rayv1.RayCluster) corev1.Container {
	if containers := cluster.Spec.HeadGroupSpec.Template.Spec.Containers; len(containers) > 0 {
		return containers[0]
	}
	return corev1.Container{}
}

func dashboardService(cluster *rayv1.RayCluster) (name, port string) {
	port = cmp.Or(cluster.Spec.HeadGroupSpec.RayStartParams["dashboard-port"], strconv.Itoa(defaultDashboardPort))
	for _, exposed := range HeadContainer(cluster).Ports {
		if exposed.Name == dashboardPortName {
			port = strconv.Itoa(int(exposed.ContainerPort))
		}
	}
	return cmp.Or(cluster.Status.Head.ServiceName, cluster.Name+"-head-svc"), port
}

// DashboardURL returns the address of the dashboard inside the Kubernetes cluster.
func DashboardURL(cluster *rayv1.RayCluster) string {
	service, port := dashboardService(cluster)
	return fmt.Sprintf("http://%s.%s.svc:%s", service, cluster.Namespace, port)
}

// ThroughAPIServer returns an Options.Route for processes outside the Kubernetes cluster.
func ThroughAPIServer(config *rest.Config) (func(*rayv1.RayCluster) (string, *http.Client), error) {
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	return func(cluster *rayv1.RayCluster) (string, *http.Client) {
		service, port := dashboardService(cluster)
		return server.JoinPath("api/v1/namespaces", cluster.Namespace, "services", service+":"+port, "proxy").String(), httpClient
	}, nil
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
