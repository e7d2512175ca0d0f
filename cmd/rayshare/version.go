package main

import (
	"cmp"
	"fmt"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// releaseVersion is set by the linker for a release.
var releaseVersion string

func version() string {
	if info, found := debug.ReadBuildInfo(); found && info.Main.Version != "(devel)" {
		return cmp.Or(releaseVersion, info.Main.Version, "devel")
	}
	return cmp.Or(releaseVersion, "devel")
}

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print rayshare's version",
		Example: "  rayshare version",
		GroupID: peopleGroup,
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(command.OutOrStdout(), "rayshare", version())
			return err
		},
	}
}
