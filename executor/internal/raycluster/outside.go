package raycluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"

	"github.com/rayshare/rayshare/executor/api"
)

// ThroughAPIServer returns an Options.Route for processes outside the Kubernetes cluster.
func ThroughAPIServer(config *rest.Config) (api.Route, error) {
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
		t := &tunnel{config: config, url: namespace.JoinPath("pods", cluster.Status.Head.PodName, "portforward"), port: port}
		client, _ := tunnels.LoadOrStore(t.url.String()+port, &http.Client{Transport: &http.Transport{DialContext: t.dial, MaxIdleConnsPerHost: 16, IdleConnTimeout: time.Minute}})
		return "http://" + net.JoinHostPort(cluster.Status.Head.PodName, port), client.(*http.Client)
	}, nil
}

// tunnel leads to one port of a pod, as kubectl port-forward does.
type tunnel struct {
	config   *rest.Config
	url      *url.URL
	port     string
	requests atomic.Int64
}

// dial gives each connection one of its own to the API server, so that a slow reader holds up no other.
func (t *tunnel) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	transport, upgrader, err := spdy.RoundTripperFor(t.config)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, t.url.String(), nil)
	if err != nil {
		return nil, err
	}
	connection, _, err := spdy.Negotiate(upgrader, &http.Client{Transport: transport}, request, portforward.PortForwardProtocolV1Name)
	if err != nil {
		// A refusal here says nothing of the step's own permissions, so it must not pass for one.
		return nil, fmt.Errorf("forwarding a port of the head, which needs pods/portforward: %v", err) //nolint:errorlint // see above
	}
	headers := http.Header{}
	headers.Set(corev1.PortHeader, t.port)
	headers.Set(corev1.PortForwardRequestIDHeader, strconv.FormatInt(t.requests.Add(1), 10))
	var streams [2]io.ReadWriter
	for i, kind := range []string{corev1.StreamTypeError, corev1.StreamTypeData} {
		headers.Set(corev1.StreamType, kind)
		if streams[i], err = connection.CreateStream(headers); err != nil {
			return nil, errors.Join(err, connection.Close())
		}
	}
	near, far := net.Pipe()
	pass := func(to io.Writer, from io.Reader) {
		_, _ = io.Copy(to, from)
		_, _ = far.Close(), connection.Close()
	}
	go pass(far, streams[1])
	go pass(streams[1], far)
	go func() {
		// The kubelet writes here if nothing listens.
		if complaint, _ := io.ReadAll(streams[0]); len(complaint) > 0 {
			_ = far.Close()
		}
	}()
	return near, nil
}
