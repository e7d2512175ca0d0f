package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/rayshare/rayshare/cmd/rayshare/internal/cli"
	"github.com/rayshare/rayshare/executor/engine/registry"
	"github.com/rayshare/rayshare/executor/janitor"
)

func newSweepCommand() *cobra.Command {
	var (
		kubernetes            kubeFlags
		format                cli.Format
		dryRun, allNamespaces bool
	)
	command := &cobra.Command{
		Use:   "sweep",
		Short: "Run one sweep: delete the clusters whose locks have all expired",
		Long: "Sweep does once what the controller does every minute, and says why each cluster goes or stays.\n" +
			"It exits with 1 if something needs a person's attention.",
		Example: "  rayshare sweep -n research --dry-run",
		GroupID: peopleGroup,
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			t, err := kubernetes.connect()
			if err != nil {
				return err
			}
			if allNamespaces {
				t.Namespace = ""
			}
			ctx, cancel := context.WithTimeout(command.Context(), 10*time.Minute)
			defer cancel()
			report, err := janitor.New(t.Options, registry.Engines()...).Sweep(ctx, t.Namespace, dryRun)
			if err != nil {
				return err
			}
			if err := cli.PrintSweep(command.OutOrStdout(), format, report, dryRun); err != nil {
				return err
			}
			if slices.ContainsFunc(report, func(line janitor.Swept) bool { return line.Problem != "" }) {
				return errors.New("the sweep met problems")
			}
			return nil
		},
	}
	flags := command.Flags()
	kubernetes.addTo(flags)
	format.AddTo(flags)
	flags.BoolVar(&dryRun, "dry-run", false, "only say what would be done")
	flags.BoolVarP(&allNamespaces, "all-namespaces", "A", false, "sweep all namespaces")
	return command
}
