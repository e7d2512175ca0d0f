//go:build e2e

// Package scale has the benchmarks that two cores could not hold with real clusters. The API server, etcd and
// rayshare are real. Argo, KubeRay and Ray are simulated.
package scale

import (
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"

	"github.com/rayshare/rayshare/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m, testenv.Ray, testenv.Argo) }

const step = `{"entrypoint": "python shard.py", "submitter": {"mode": "inline"}, "cluster": {"image": "rayproject/ray:2.54.0", "workers": [{"replicas": 2}]}}`

// build returns the program as it is released, since memory is measured on its processes.
func build(b *testing.B) string {
	program := filepath.Join(b.TempDir(), "rayshare")
	output, err := exec.CommandContext(b.Context(), "go", "build", "-ldflags=-s -w", "-o", program, "../../cmd/rayshare").CombinedOutput()
	require.NoError(b, err, "%s", output)
	return program
}

// start runs a command of the program until stop is called.
func start(b *testing.B, program string, config *rest.Config, args ...string) (command *exec.Cmd, stop func()) {
	command = exec.CommandContext(b.Context(), program, append(args, "--kubeconfig", testenv.Kubeconfig(b, config))...)
	require.NoError(b, command.Start())
	return command, func() {
		assert.NoError(b, command.Process.Signal(syscall.SIGTERM))
		assert.NoError(b, command.Wait())
	}
}

func inParallel(b *testing.B, n int, do func(i int) error) {
	var group errgroup.Group
	group.SetLimit(8)
	for i := range n {
		group.Go(func() error { return do(i) })
	}
	require.NoError(b, group.Wait())
}
