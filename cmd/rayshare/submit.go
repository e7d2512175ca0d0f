package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/rayshare/rayshare/internal/lib/rayjobs"
	"github.com/rayshare/rayshare/internal/lib/submitter"
)

func newSubmitCommand() *cobra.Command {
	var submissionPath string
	command := &cobra.Command{
		Use:     "submit",
		Short:   "Submit one job and print its log, as a RayJob's submitter pod",
		GroupID: clusterGroup,
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			address := os.Getenv("RAY_DASHBOARD_ADDRESS")
			if address == "" || submissionPath == "" {
				return errors.New("submit needs --order, and RAY_DASHBOARD_ADDRESS as KubeRay sets it")
			}
			log := &jobLog{out: command.OutOrStdout()}
			defer log.drain()
			err := submitter.Pod{
				Ray:            rayjobs.Client{URL: "http://" + address, Token: os.Getenv("RAY_AUTH_TOKEN")},
				SubmissionPath: submissionPath, Out: log, Notes: command.ErrOrStderr(),
			}.Run(command.Context())
			if _, rejected := errors.AsType[*rayjobs.RejectedError](err); rejected {
				return &exitError{code: submitter.ExitRejected, cause: err}
			}
			return err
		},
	}
	command.Flags().StringVar(&submissionPath, "order", "", "path of the submission, from the step's record")
	return command
}
