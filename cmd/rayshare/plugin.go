package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"

	"github.com/rayshare/rayshare/argo"
	"github.com/rayshare/rayshare/executor"
	"github.com/rayshare/rayshare/tekton"
)

const argoTokenFile = "/var/run/argo/token" //nolint:gosec // a path, not a credential

type pluginFlags struct {
	stepFlags
	workflow, tokenFile string
	port                uint16
	image               executor.Image
}

func newPluginCommand() *cobra.Command {
	var f pluginFlags
	command := &cobra.Command{
		Use:     "plugin",
		Short:   "Answer template.execute, as a sidecar of Argo's agent pod or of a Tekton task",
		GroupID: clusterGroup,
		Args:    cobra.NoArgs,
		RunE:    func(command *cobra.Command, _ []string) error { return f.serve(command.Context()) },
	}
	flags := command.Flags()
	f.addTo(flags)
	flags.StringVar(&f.workflow, "workflow", "", "name of the Argo workflow whose agent pod this is; without it, this is a Tekton sidecar")
	flags.StringVar(&f.tokenFile, "token-file", "", "file with the bearer token that callers must send (default for Argo: "+argoTokenFile+")")
	flags.Uint16Var(&f.port, "port", 4368, "port to listen on, on the loopback address")
	flags.StringVar(&f.image.Name, "image", "", "rayshare's image, for submitter pods (default for Tekton: the sidecar's own)")
	flags.StringVar((*string)(&f.image.PullPolicy), "image-pull-policy", "", "pull policy of that image")
	flags.StringSliceVar(&f.image.PullSecrets, "image-pull-secrets", nil, "Secrets to pull that image with")
	return command
}

func (f *pluginFlags) serve(ctx context.Context) error {
	token, err := f.readToken()
	if err != nil {
		return err
	}
	// Listening comes first, so that an early call waits and is not refused.
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(int(f.port))))
	if err != nil {
		return err
	}
	t, err := f.connect()
	if err != nil {
		return err
	}
	t.options.Submitter = f.image
	if f.workflow == "" {
		return f.serveTekton(ctx, t, executor.Server{Token: token}, listener)
	}
	plugin := &argo.Plugin{Workflow: types.NamespacedName{Namespace: t.namespace, Name: f.workflow}, Config: t.Config, Options: t.options}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return plugin.Run(ctx) })
	group.Go(func() error { return executor.Server{Token: token, Execute: plugin.Execute}.Serve(ctx, listener) })
	return group.Wait()
}

func (f *pluginFlags) serveTekton(ctx context.Context, t target, server executor.Server, listener net.Listener) error {
	task, err := f.identify(ctx, t)
	if err != nil {
		// A sidecar that exits leaves its callers with a refused connection and no reason.
		reply := executor.Status{Phase: executor.Error, Message: err.Error()}.Reply()
		server.Execute = func(context.Context, executor.Call) (executor.Reply, error) { return reply, nil }
		slog.Error("the sidecar cannot run steps", "error", err)
		return server.Serve(ctx, listener)
	}
	lifetime, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	sidecar, err := tekton.StartSidecar(lifetime, t.Config, task, t.options)
	if err != nil {
		return err
	}
	server.Execute = sidecar.Execute
	return errors.Join(server.Serve(ctx, listener), sidecar.Stop(lifetime))
}

func (f *pluginFlags) readToken() (string, error) {
	if f.workflow == "" && f.tokenFile == "" {
		return "", nil
	}
	path := cmp.Or(f.tokenFile, argoTokenFile)
	text, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("reading the bearer token, which Argo lets only the agent's own user read: %w", err)
	}
	token := strings.TrimSpace(string(text))
	if token == "" {
		return "", fmt.Errorf("%s is empty; it must hold the bearer token", path)
	}
	return token, nil
}
