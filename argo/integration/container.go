package integration

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/argo"
	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/engine/registry"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/kube"
)

// Argo sets these in the containers of a workflow's pods.
const (
	nodeIDVariable    = "ARGO_NODE_ID"
	containerVariable = "ARGO_CONTAINER_NAME"
)

// container is "rayshare run" in a container or script step.
type container struct{ *argo.Container }

func newContainer(*pflag.FlagSet) registry.Container { return &container{} }

func (*container) PassesStep() bool { return false }

func (*container) Detect(host registry.Host) bool {
	return os.Getenv(nodeIDVariable) != "" && host.InCluster
}

func (c *container) Identify(ctx context.Context, host registry.Host) (engine.Run, engine.Engine, error) {
	// A controller that does not know Argo would never release the lock of a container that was killed.
	err := kube.Persist(ctx, func(ctx context.Context) error {
		return host.Get(ctx, client.ObjectKey{Namespace: host.Namespace, Name: pluginName}, &corev1.ConfigMap{})
	})
	if apierrors.IsNotFound(err) {
		return engine.Run{}, nil, fmt.Errorf("%w: rayshare's chart does not enable Argo in namespace %s", registry.ErrStandalone, host.Namespace)
	}
	var hostName string
	if err == nil {
		hostName, err = os.Hostname()
	}
	if err == nil {
		c.Container, err = argo.IdentifyContainer(ctx, host.Client, client.ObjectKey{Namespace: host.Namespace, Name: hostName},
			os.Getenv(nodeIDVariable), os.Getenv(containerVariable))
	}
	switch {
	case apierrors.IsForbidden(err):
		return engine.Run{}, nil, fmt.Errorf("%w: add its account to argo.containerServiceAccounts in rayshare's chart: %w",
			registry.ErrStandalone, err)
	case errors.Is(err, argo.ErrNoPod):
		return engine.Run{}, nil, fmt.Errorf("%w: %w", registry.ErrStandalone, err)
	case err != nil:
		return engine.Run{}, nil, err
	}
	return c.Run, c.Engine(), nil
}

func (c *container) Step(name string, source spec.Source, _ []string) (engine.Step, error) {
	return c.Container.Step(name, source), nil
}

func (*container) Finish(_ context.Context, _ registry.Host, status engine.Status) (engine.Status, error) {
	return status, nil
}
