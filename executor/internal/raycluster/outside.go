package raycluster

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"sync"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"k8s.io/client-go/rest"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/internal/kube"
)

// ThroughAPIServer returns an Options.Route for processes outside the Kubernetes cluster.
func ThroughAPIServer(config *rest.Config) (engine.Route, error) {
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	var tunnels sync.Map
	return func(cluster *rayv1.RayCluster, port string) (string, *http.Client) {
		namespace := server.JoinPath("api/v1/namespaces", cluster.Namespace)
		// A NetworkPolicy would stop the API server's proxy, whose address is not known. It does not apply to a forwarded port.
		if !Fenced(cluster) || cluster.Status.Head.PodName == "" {
			return namespace.JoinPath("services", headService(cluster)+":"+port, "proxy").String(), httpClient
		}
		t := &kube.Tunnel{Config: config, URL: namespace.JoinPath("pods", cluster.Status.Head.PodName, "portforward"), Port: port}
		client, _ := tunnels.LoadOrStore(t.URL.String()+port,
			&http.Client{Transport: &http.Transport{DialContext: t.Dial, MaxIdleConnsPerHost: 16, IdleConnTimeout: time.Minute}})
		return "http://" + net.JoinHostPort(cluster.Status.Head.PodName, port), client.(*http.Client)
	}, nil
}

// Ports returns those of a cluster's dashboard, and of Ray Client's server.
func Ports(cluster *rayv1.RayCluster) (dashboard, client string) {
	return dashboardPort(cluster), cmp.Or(cluster.Spec.HeadGroupSpec.RayStartParams["ray-client-server-port"], "10001")
}

// Dialer returns the way to a port of the head: through the API server if outside is set, and else by its Service.
func Dialer(outside *rest.Config, cluster *rayv1.RayCluster, port string) engine.Dialer {
	return func(ctx context.Context, _, _ string) (net.Conn, error) {
		if outside == nil {
			return new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(headService(cluster)+"."+cluster.Namespace+".svc", port))
		}
		server, _, err := rest.DefaultServerUrlFor(outside)
		if err != nil {
			return nil, err
		}
		pod := server.JoinPath("api/v1/namespaces", cluster.Namespace, "pods", cluster.Status.Head.PodName, "portforward")
		return (&kube.Tunnel{Config: outside, URL: pod, Port: port}).Dial(ctx, "", "")
	}
}
