package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/rayshare/rayshare/executor/inspect"
)

func newNodeAgentCommand() *cobra.Command {
	var kubernetes kubeFlags
	command := &cobra.Command{
		Use:   "node-agent CLUSTER",
		Short: "Print the patch that adds the node agent to a RayCluster of your own",
		Long: `Steps on cluster.existing need the node agent for files and variables, and for a folder of their own.
This prints a JSON Patch for kubectl or kustomize, with the commands that apply it. It does not change the cluster.`,
		Example: "  rayshare node-agent standing > node-agent.yaml",
		GroupID: peopleGroup,
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			t, err := kubernetes.connect()
			if err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(command.Context(), time.Minute)
			defer cancel()
			patch, err := inspect.NodeAgentPatch(ctx, t.Options, t.Namespace, args[0])
			if err == nil {
				_, err = command.OutOrStdout().Write(patch)
			}
			return err
		},
	}
	kubernetes.addTo(command.Flags())
	return command
}
