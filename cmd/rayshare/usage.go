package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/rayshare/rayshare/cmd/rayshare/internal/cli"
)

func newUsageCommand() *cobra.Command {
	var (
		kubernetes    kubeFlags
		view          cli.UsageView
		allNamespaces bool
	)
	command := &cobra.Command{
		Use:     "usage",
		Short:   "Show what each pool and run has used, busy, idle and starting, and the cold starts saved",
		Example: "  rayshare usage -n research\n  rayshare usage -A --days 31 -o json",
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
			return view.Print(command.Context(), t.Client, time.Now())
		},
	}
	flags := command.Flags()
	kubernetes.addTo(flags)
	view.Format.AddTo(flags)
	flags.IntVar(&view.Days, "days", 7, "how many days to add up, today included")
	flags.IntVar(&view.Runs, "runs", 10, "how many of each pool's runs to list; -o gives all")
	flags.BoolVarP(&allNamespaces, "all-namespaces", "A", false, "show all namespaces")
	return command
}
