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
	"github.com/rayshare/rayshare/executor"
	"github.com/rayshare/rayshare/internal/engines"
	"github.com/rayshare/rayshare/internal/lib/kube"
)

// Argo sets these in the containers of a workflow's pods.
const (
	nodeIDVariable    = "ARGO_NODE_ID"
	containerVariable = "ARGO_CONTAINER_NAME"
)

// container is "rayshare run" in a container or script step.
type container struct{ *argo.Container }

func newContainer(*pflag.FlagSet) engines.Container { return &container{} }

func (*container) PassesStep() bool { return false }

func (*container) Detect(host engines.Host) bool {
	return os.Getenv(nodeIDVariable) != "" && host.InCluster
}

func (c *container) Identify(ctx context.Context, host engines.Host) (executor.Run, executor.Engine, error) {
	// A controller that does not know Argo would never release the lock of a container that was killed.
	err := kube.Persist(ctx, func(ctx context.Context) error {
		return host.Get(ctx, client.ObjectKey{Namespace: host.Namespace, Name: pluginName}, &corev1.ConfigMap{})
	})
	if apierrors.IsNotFound(err) {
		return executor.Run{}, nil, fmt.Errorf("%w: rayshare's chart does not enable Argo in namespace %s", engines.ErrStandalone, host.Namespace)
	}
	var hostName string
	if err == nil {
		hostName, err = os.Hostname()
	}
	if err == nil {
		c.Container, err = argo.IdentifyContainer(ctx, host.Client, client.ObjectKey{Namespace: host.Namespace, Name: hostName}, os.Getenv(nodeIDVariable), os.Getenv(containerVariable))
	}
	switch {
	case apierrors.IsForbidden(err):
		return executor.Run{}, nil, fmt.Errorf("%w: add its account to argo.containerServiceAccounts in rayshare's chart: %w", engines.ErrStandalone, err)
	case errors.Is(err, argo.ErrNoPod):
		return executor.Run{}, nil, fmt.Errorf("%w: %w", engines.ErrStandalone, err)
	case err != nil:
		return executor.Run{}, nil, err
	}
	return c.Run, c.Engine(), nil
}

func (c *container) Step(name string, source executor.Source, _ []string) (executor.Step, error) {
	return c.Container.Step(name, source), nil
}

func (*container) Finish(_ context.Context, _ engines.Host, status executor.Status) (executor.Status, error) {
	return status, nil
}
