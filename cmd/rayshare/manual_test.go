package main

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "write docs/commands.md")

func TestCommandsReferenceIsTheirHelp(t *testing.T) {
	var page strings.Builder
	page.WriteString("<!-- Generated from the commands' help by \"make generate\". -->\n# Commands\n\n" +
		"A command that talks to Kubernetes also takes kubectl's flags, such as `-n`, `--context` and `--kubeconfig`.\n")
	var kubectl kubeFlags
	kubectl.addTo(pflag.NewFlagSet("", pflag.ContinueOnError))
	for _, command := range newRootCommand().Commands() {
		command.Flags().VisitAll(func(f *pflag.Flag) { f.Hidden = f.Hidden || kubectl.set.Lookup(f.Name) != nil })
		fmt.Fprintf(&page, "\n## %s\n\n%s.\n\n```\n%s\n", command.CommandPath(), command.Short, command.UseLine())
		for _, part := range []string{command.Long, command.Example, command.Flags().FlagUsages()} {
			if part != "" {
				fmt.Fprintf(&page, "\n%s\n", strings.TrimRight(part, "\n"))
			}
		}
		page.WriteString("```\n")
	}
	const path = "../../docs/commands.md"
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(page.String()), 0o600))
	}
	stored, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, page.String(), string(stored), "run: make generate")
}

// The files under examples are what the lab's tests run.
func TestManualQuotesItsExamplesAsTheyAre(t *testing.T) {
	quote := regexp.MustCompile("(?s)<!-- (examples/\\S+) -->\n```\\w*\n(.*?)```")
	unindented := func(text []byte) string { return regexp.MustCompile(`(?m)^ +`).ReplaceAllString(string(text), "") }
	for _, name := range []string{"getting-started", "steps", "sharing", "argo", "tekton", "operating", "troubleshooting"} {
		page, err := os.ReadFile("../../docs/" + name + ".md")
		require.NoError(t, err)
		quotes := quote.FindAllSubmatch(page, -1)
		assert.NotEmpty(t, quotes, name)
		for _, match := range quotes {
			example, err := fs.ReadFile(os.DirFS("../.."), string(match[1]))
			require.NoError(t, err)
			assert.Contains(t, unindented(example), unindented(match[2]), name)
		}
	}
}
