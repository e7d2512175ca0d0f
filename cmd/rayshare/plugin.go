package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/engine/registry"
	"github.com/rayshare/rayshare/executor/server"
)

type pluginFlags struct {
	stepFlags
	tokenFile string
	plugins   []registry.Plugin
	port      uint16
	image     engine.Image
}

func newPluginCommand() *cobra.Command {
	var f pluginFlags
	command := &cobra.Command{
		Use:     "plugin",
		Short:   "Answer template.execute, as a sidecar in an engine's pod",
		GroupID: clusterGroup,
		Args:    cobra.NoArgs,
		RunE:    func(command *cobra.Command, _ []string) error { return f.serve(command.Context()) },
	}
	flags := command.Flags()
	f.addTo(flags)
	for _, engine := range registry.All() {
		if engine.Plugin != nil {
			f.plugins = append(f.plugins, engine.Plugin(flags))
		}
	}
	flags.StringVar(&f.tokenFile, "token-file", "",
		"file with the bearer token that callers must send (default: the engine's own, if it has one)")
	flags.Uint16Var(&f.port, "port", 4368, "port to listen on, on the loopback address")
	flags.StringVar(&f.image.Name, "image", "",
		"rayshare's image, for submitter pods (default, where the engine lets it be found: the sidecar's own)")
	flags.StringVar((*string)(&f.image.PullPolicy), "image-pull-policy", "", "pull policy of that image")
	flags.StringSliceVar(&f.image.PullSecrets, "image-pull-secrets", nil, "Secrets to pull that image with")
	return command
}

func (f *pluginFlags) serve(ctx context.Context) error {
	plugin := f.selected()
	token, err := readToken(cmp.Or(f.tokenFile, plugin.TokenFile))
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
	t.Options.Image = f.image
	return plugin.Serve(ctx, t, server.Server{Token: token}, listener)
}

func (f *pluginFlags) selected() (byDefault registry.Plugin) {
	for _, plugin := range f.plugins {
		if plugin.Selected == nil {
			byDefault = plugin
		} else if plugin.Selected() {
			return plugin
		}
	}
	return byDefault
}

func readToken(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("reading the bearer token, which the engine may let only its own container's user read: %w", err)
	}
	token := strings.TrimSpace(string(text))
	if token == "" {
		return "", fmt.Errorf("%s is empty; it must hold the bearer token", path)
	}
	return token, nil
}
