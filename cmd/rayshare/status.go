package main

import (
	"github.com/spf13/cobra"

	"github.com/rayshare/rayshare/cmd/rayshare/internal/cli"
)

func newStatusCommand() *cobra.Command {
	var (
		kubernetes           kubeFlags
		view                 cli.StatusView
		watch, allNamespaces bool
	)
	command := &cobra.Command{
		Use:     "status",
		Short:   "Show each cluster, who holds or waits for it, and when it goes",
		Example: "  rayshare status -n research --watch\n  rayshare status -A -o json",
		GroupID: peopleGroup,
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			t, err := kubernetes.connect()
			if err != nil {
				return err
			}
			if view.Out = command.OutOrStdout(); !allNamespaces {
				view.Namespace = t.Namespace
			}
			view.Route = t.Options.Route
			if watch {
				return view.Watch(command.Context(), t.Connection)
			}
			return view.Print(command.Context(), t.Client)
		},
	}
	flags := command.Flags()
	kubernetes.addTo(flags)
	view.Format.AddTo(flags)
	flags.BoolVarP(&watch, "watch", "w", false, "print again after each change")
	flags.BoolVarP(&allNamespaces, "all-namespaces", "A", false, "show all namespaces")
	return command
}
