package main

import (
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/rayshare/rayshare/cmd/rayshare/internal/cli"
	"github.com/rayshare/rayshare/cmd/rayshare/internal/doctor"
	"github.com/rayshare/rayshare/executor/engine/check"
)

func newDoctorCommand() *cobra.Command {
	var (
		kubernetes kubeFlags
		format     cli.Format
		options    doctor.Options
	)
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Check the installation for a namespace, and print the fix for each problem",
		Long: "Doctor looks for what makes an installation fail silently. It changes nothing, apart from the runs that --smoke\n" +
			"creates and deletes. It exits with 1 if it finds a problem.",
		Example: "  rayshare doctor -n research\n  rayshare doctor -n research --service-account trainer --smoke",
		GroupID: peopleGroup,
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			t, err := kubernetes.connect()
			if err != nil {
				return err
			}
			options.Namespace, options.Say = t.Namespace, func(text string) { command.PrintErrln("rayshare:", text) }
			results, err := doctor.Examine(command.Context(), t.Config, options)
			if err != nil {
				return err
			}
			if err := cli.PrintDoctor(command.OutOrStdout(), format, results); err != nil {
				return err
			}
			if slices.ContainsFunc(results, func(result check.Result) bool { return result.Status == check.Problem }) {
				return errors.New("the installation has problems")
			}
			return nil
		},
	}
	flags := command.Flags()
	kubernetes.addTo(flags)
	format.AddTo(flags)
	flags.StringVar(&options.Account, "service-account", "", "the account that your runs use (default: those that the chart lists)")
	flags.BoolVar(&options.Smoke, "smoke", false, "also run a real job from each engine")
	flags.StringVar(&options.SmokeImage, "smoke-image", "rayproject/ray:2.54.0",
		"Ray's image for that job, if the namespace has no default cluster")
	flags.StringToStringVar(&options.SmokeLabels, "smoke-label", nil,
		"a label for those runs, as key=value, such as the one for Argo's instanceID")
	flags.DurationVar(&options.SmokeTimeout, "smoke-timeout", 15*time.Minute, "how long each such run may take")
	return command
}
