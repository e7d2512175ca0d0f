//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"
)

const chartInTheCheckout = "../../manifests/chart"

// program runs a command exactly as it is given.
func (s *scenario) program(name string, args ...string) string {
	s.Helper()
	stdout, stderr := s.finish(exec.CommandContext(s.Context(), name, args...), 0)
	return stdout + stderr
}

func (s *scenario) removeNamespace(name string) {
	s.program("kubectl", "delete", "namespace", name, "--ignore-not-found", "--timeout", patience.String())
}

// inNewNamespace moves the scenario to a namespace like the lab's demo, for which rayshare is not installed.
func (s *scenario) inNewNamespace() *scenario {
	s.needLab()
	s.namespace = s.pool
	manifest, err := os.ReadFile("../lab/demo-namespace.yaml")
	require.NoError(s, err)
	// The namespace, its account and its LimitRange come first. The rest is for artifacts and workspaces.
	basics := strings.Join(strings.Split(string(manifest), "---\n")[:3], "---\n")
	command := s.command("kubectl", "create", "--filename=-")
	command.Stdin = strings.NewReader(strings.ReplaceAll(basics, demoNamespace, s.namespace))
	s.finish(command, 0)
	s.Cleanup(func() { s.removeNamespace(s.namespace) })
	return s
}

// installation is a release of the chart beside the lab's own, with its own controller.
type installation struct {
	*scenario
	home string
}

func labValues() string { return filepath.Join(os.Getenv("RAYSHARE_LAB"), "values.yaml") }

// install installs a chart with the lab's values for the scenario's namespace. Each of values is a flag, or goes to --set.
func (s *scenario) install(chart string, values ...string) installation {
	i := installation{s, s.pool + "-system"}
	args := []string{"install", "rayshare", chart, "--namespace", i.home, "--create-namespace", "--wait", "--values", labValues()}
	for _, value := range append([]string{"image.tag=current", "namespaces={" + s.namespace + "}"}, values...) {
		if !strings.HasPrefix(value, "--") {
			args = append(args, "--set")
		}
		args = append(args, value)
	}
	s.Cleanup(func() {
		// The controller has to see the runs off first.
		s.checkNothingLeft()
		s.runs = nil
		s.program("helm", "uninstall", "rayshare", "--namespace", i.home, "--ignore-not-found")
		s.removeNamespace(i.home)
	})
	s.program("helm", args...)
	return i
}

func (i installation) controller() victim { return victim{i.home, ourController.selector, ""} }
