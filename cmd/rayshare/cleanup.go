package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/rayshare/rayshare/cmd/rayshare/internal/cli"
	"github.com/rayshare/rayshare/cmd/rayshare/internal/controller"
)

func newCleanupCommand() *cobra.Command {
	var (
		kubernetes          kubeFlags
		controllerNamespace string
	)
	command := &cobra.Command{
		Use:   "cleanup [NAMESPACE...]",
		Short: "Clean up namespaces that rayshare no longer serves",
		Long: "Cleanup takes rayshare's finalizers off, deletes the clusters that nobody uses or keeps, and says what remains.\n" +
			"helm uninstall runs it. Run it yourself after deleting the plain YAML, or taking a namespace out of the chart's values.\n" +
			"It refuses a namespace that is still served.",
		Example: "  rayshare cleanup research --controller-namespace rayshare-system",
		GroupID: peopleGroup,
		RunE: func(command *cobra.Command, namespaces []string) error {
			if len(namespaces) == 0 && *kubernetes.Namespace == "" && controllerNamespace == "" {
				return errors.New("name the namespaces to clean up")
			} else if *kubernetes.Namespace != "" {
				namespaces = append(namespaces, *kubernetes.Namespace)
			}
			t, err := kubernetes.connect()
			if err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(command.Context(), 4*time.Minute)
			defer cancel()
			for _, namespace := range namespaces {
				if served := controller.CheckNotServed(ctx, t.Config, namespace); served != nil {
					return errors.Join(err, served)
				}
				err = errors.Join(err, cli.CleanUp(ctx, command.OutOrStdout(), t.Client, namespace))
			}
			if controllerNamespace != "" {
				err = errors.Join(err, controller.DeleteLease(ctx, t.Config, controllerNamespace))
			}
			return err
		},
	}
	kubernetes.addTo(command.Flags())
	command.Flags().StringVar(&controllerNamespace, "controller-namespace", "", "where the controller ran, to delete its Lease")
	return command
}
