package main

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/rayshare/rayshare/cmd/rayshare/internal/cli"
	"github.com/rayshare/rayshare/cmd/rayshare/internal/manifest"
	"github.com/rayshare/rayshare/executor/config"
)

func newValidateCommand() *cobra.Command {
	var (
		format     cli.Format
		configFile string
	)
	command := &cobra.Command{
		Use:   "validate FILE...",
		Short: "Check steps offline: bare ones, and those in Argo's and Tekton's manifests",
		Long: `Validate lists every mistake in every step, and exits with 1 if there is one. It needs no cluster.
What is allowed but may not be meant is a warning, which does not change the exit code.
Values with parameters that the engine has yet to fill in are not judged. Without --config, neither
is what a profile could supply. With -o, it prints the effective steps.`,
		Example: `  rayshare validate workflow.yaml pipeline.yaml
  kubectl get configmap rayshare -o yaml | rayshare validate --config - -o json step.yaml`,
		GroupID: peopleGroup,
		Args:    cobra.MinimumNArgs(1),
		RunE: func(command *cobra.Command, files []string) error {
			config, err := readConfig(command, configFile)
			if err != nil {
				return err
			}
			var findings []manifest.Finding
			for _, file := range files {
				text, err := readInput(file, command.InOrStdin())
				if err != nil {
					findings = append(findings, manifest.Finding{File: file, Mistakes: []string{err.Error()}})
					continue
				}
				found := manifest.Validate(file, text, config)
				if findings = append(findings, found...); len(found) == 0 {
					command.PrintErrf("rayshare: %s has no rayshare steps\n", file)
				}
			}
			if err := cli.PrintFindings(command.OutOrStdout(), format, findings); err != nil {
				return err
			}
			if slices.ContainsFunc(findings, func(finding manifest.Finding) bool { return len(finding.Mistakes) > 0 }) {
				return &exitError{code: 1}
			}
			return nil
		},
	}
	format.AddTo(command.Flags())
	command.Flags().StringVar(&configFile, "config", "",
		"the platform's defaults, profiles and limits: config.yaml, or the ConfigMap rayshare")
	return command
}

func readConfig(command *cobra.Command, file string) (*config.Config, error) {
	if file == "" {
		return nil, nil
	}
	text, err := readInput(file, command.InOrStdin())
	if err != nil {
		return nil, fmt.Errorf("--config: %w", err)
	}
	config, err := manifest.ReadConfig(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return &config, nil
}
