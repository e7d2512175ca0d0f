package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
)

// Tunnel leads to one port of a pod, as kubectl port-forward does.
type Tunnel struct {
	Config   *rest.Config
	URL      *url.URL
	Port     string
	requests atomic.Int64
}

// Dial gives each connection one of its own to the API server, so that a slow reader holds up no other.
func (t *Tunnel) Dial(ctx context.Context, _, _ string) (net.Conn, error) {
	transport, upgrader, err := spdy.RoundTripperFor(t.Config)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, t.URL.String(), nil)
	if err != nil {
		return nil, err
	}
	connection, _, err := spdy.Negotiate(upgrader, &http.Client{Transport: transport}, request, portforward.PortForwardProtocolV1Name)
	if err != nil {
		// A refusal here says nothing of the step's own permissions, so it must not pass for one.
		return nil, fmt.Errorf("forwarding a port of the head, which needs pods/portforward: %v", err) //nolint:errorlint // see above
	}
	headers := http.Header{}
	headers.Set(corev1.PortHeader, t.Port)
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
