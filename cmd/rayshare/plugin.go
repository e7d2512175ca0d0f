package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"

	"github.com/rayshare/rayshare/argo"
	"github.com/rayshare/rayshare/executor"
)

func newPluginCommand() *cobra.Command {
	var (
		kubernetes          kubeFlags
		options             executor.Options
		workflow, tokenFile string
		port                uint16
	)
	command := &cobra.Command{
		Use:     "plugin",
		Short:   "Answer template.execute, as a sidecar of Argo's agent pod",
		GroupID: clusterGroup,
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if workflow == "" {
				return errors.New("--workflow is required")
			}
			token, err := readToken(tokenFile)
			if err != nil {
				return err
			}
			listener, err := new(net.ListenConfig).Listen(command.Context(), "tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(int(port))))
			if err != nil {
				return err
			}
			t, err := kubernetes.connect()
			if err != nil {
				return err
			}
			options.Client, options.Route = t.options.Client, t.options.Route
			plugin := &argo.Plugin{Workflow: types.NamespacedName{Namespace: t.namespace, Name: workflow}, Config: t.Config, Options: options}
			group, ctx := errgroup.WithContext(command.Context())
			group.Go(func() error { return plugin.Run(ctx) })
			group.Go(func() error { return executor.Server{Token: token, Execute: plugin.Execute}.Serve(ctx, listener) })
			return group.Wait()
		},
	}
	flags := command.Flags()
	kubernetes.addTo(flags)
	flags.StringVar(&workflow, "workflow", "", "name of the Argo workflow whose agent pod this is")
	flags.StringVar(&tokenFile, "token-file", "/var/run/argo/token", "file with the bearer token that Argo's agent sends")
	flags.Uint16Var(&port, "port", 4368, "port to listen on, on the loopback address")
	flags.DurationVar(&options.LockLifetime, "lock-lifetime", executor.DefaultLockLifetime, "how long a lock lives unless it is renewed")
	flags.StringVar(&options.Submitter.Name, "image", "", "rayshare's image, for submitter pods")
	flags.StringVar((*string)(&options.Submitter.PullPolicy), "image-pull-policy", "", "pull policy of that image")
	flags.StringSliceVar(&options.Submitter.PullSecrets, "image-pull-secrets", nil, "Secrets to pull that image with")
	return command
}

func readToken(path string) (string, error) {
	text, err := os.ReadFile(path) //nolint:gosec // the path is the operator's own flag
	if err != nil {
		return "", fmt.Errorf("reading Argo's token, which needs the agent's user or group (8737): %w", err)
	}
	token := strings.TrimSpace(string(text))
	if token == "" {
		return "", fmt.Errorf("%s is empty, and the plugin does not serve Argo without a token", path)
	}
	return token, nil
}
