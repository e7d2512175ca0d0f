// Package integration registers Argo Workflows with rayshare's commands.
package integration

import (
	"context"
	"net"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"

	"github.com/rayshare/rayshare/argo"
	"github.com/rayshare/rayshare/executor/engine/registry"
	"github.com/rayshare/rayshare/executor/server"
)

const tokenFile = "/var/run/argo/token" //nolint:gosec // a path, not a credential

func init() {
	registry.Register(registry.Integration{
		Title: "Argo", Engine: argo.Engine{}, AddToScheme: wfv1.AddToScheme, Plugin: plugin, Container: newContainer,
		NodeNames: argo.NodeNames, Manifests: manifests, Doctor: doctor,
	})
}

func plugin(flags *pflag.FlagSet) registry.Plugin {
	workflow := flags.String("workflow", "", "name of the Argo workflow whose agent pod this is")
	return registry.Plugin{
		Selected: func() bool { return *workflow != "" }, TokenFile: tokenFile,
		Serve: func(ctx context.Context, host registry.Host, server server.Server, listener net.Listener) error {
			p := &argo.Plugin{Workflow: types.NamespacedName{Namespace: host.Namespace, Name: *workflow}, Config: host.Config, Options: host.Options}
			server.Execute = p.Execute
			group, ctx := errgroup.WithContext(ctx)
			group.Go(func() error { return p.Run(ctx) })
			group.Go(func() error { return server.Serve(ctx, listener) })
			return group.Wait()
		},
	}
}
