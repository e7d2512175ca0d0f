package main

import (
	"github.com/spf13/cobra"

	"github.com/rayshare/rayshare/internal/submitter"
)

func newSubmitCommand() *cobra.Command {
	var submissionPath string
	command := &cobra.Command{
		Use:     "submit",
		Short:   "Submit one job and print its log, as a RayJob's submitter pod",
		GroupID: clusterGroup,
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := submitter.RunInPod(command.Context(), submissionPath, command.OutOrStdout(), command.ErrOrStderr(), nil); err != nil {
				return &exitError{code: submitter.ExitCode(err), cause: err}
			}
			return nil
		},
	}
	command.Flags().StringVar(&submissionPath, "order", "", "path of the submission, from the step's record")
	return command
}
