package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/rayshare/rayshare/cmd/rayshare/internal/convert"
)

func newConvertCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "convert FILE",
		Short: "Turn a RayJob into a step, or the RayJobs in an Argo workflow into rayshare templates",
		Long: `Convert prints a step for a RayJob manifest. For an Argo workflow, it replaces each template that
creates a RayJob, as a resource or through the community plugin "ray", and prints the workflow.
It warns on standard error about each field that it cannot carry over.`,
		Example: "  rayshare convert rayjob.yaml > step.yaml",
		GroupID: peopleGroup,
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			text, err := readInput(args[0], command.InOrStdin())
			if err != nil {
				return err
			}
			converted, warnings, err := convert.File(text)
			for _, warning := range warnings {
				command.PrintErrln("rayshare: warning:", warning)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", args[0], err)
			}
			_, err = command.OutOrStdout().Write(converted)
			return err
		},
	}
}
