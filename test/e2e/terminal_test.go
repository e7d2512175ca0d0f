//go:build e2e

package e2e

import (
	"bufio"
	"bytes"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rayshare/rayshare/sharing"
)

// terminal returns a call of rayshare run for a step, in a pool or with "" in none.
func (s *scenario) terminal(pool, step string) *exec.Cmd {
	args := []string{"run", "-f", "-"}
	if pool != "" {
		args = append(args, "--label", sharing.PoolLabel+"="+pool)
	}
	command := s.command("rayshare", args...)
	command.Stdin = strings.NewReader(s.expand(step))
	return command
}

// finish runs command to its end, and returns its standard output and standard error.
func (s *scenario) finish(command *exec.Cmd, exitCode int) (string, string) {
	s.Helper()
	var stdout, stderr bytes.Buffer
	command.Stdout, command.Stderr = &stdout, &stderr
	err := command.Run()
	require.Equal(s, exitCode, command.ProcessState.ExitCode(), "%v\n%s%s", err, &stdout, &stderr)
	return stdout.String(), stderr.String()
}

func TestRunFromATerminalExitsAsTheJobDoes(t *testing.T) {
	s := parallel(t)
	stdout, stderr := s.finish(s.terminal(commonPool, s.example("steps/hello.yaml")), 0)
	assert.Contains(t, stdout, "'CPU': 2.0")
	assert.NotContains(t, stdout, "rayshare: ")
	assert.Contains(t, stderr, "succeeded on cluster")

	_, stderr = s.finish(s.terminal(commonPool, "entrypoint: exit 7"), 7)
	assert.Contains(t, stderr, "exit code 7")

	_, stderr = s.finish(s.terminal(s.pool,
		"{entrypoint: echo, startTimeout: 20s, cluster: {workers: [], head: {resources: {requests: {cpu: 9999}}}}}"), 125)
	assert.Contains(t, stderr, "Insufficient cpu")
}

func TestKeptRunFromATerminalCanBeLookedInto(t *testing.T) {
	s := parallel(t)
	s.apply(`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: $POOL},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: rayshare-user}, subjects: [{kind: User, name: $POOL}]}`)
	_, said := s.finish(s.terminal(s.pool,
		"entrypoint: echo loss is $((6*7)); exit 3\nsharing: {keep: onFailure, keepFor: 10m}\n"+headOnly), 3)
	notice := regexp.MustCompile(`(?s)Cluster (\S+) is kept.* port-forward (\S+) (\d+)`).FindStringSubmatch(said)
	require.NotNil(t, notice, said)
	cluster, service, port := notice[1], notice[2], notice[3]
	defer s.run("rayshare", "release", cluster)

	shown := regexp.MustCompile(cluster + ` .* (terminal/\S+) \(keeping\)`).FindStringSubmatch(s.run("rayshare", "status"))
	require.NotNil(t, shown)
	assert.Contains(t, s.run("rayshare", "logs", shown[1]), "loss is 42\n")

	forward := s.command("kubectl", "port-forward", "--as", s.pool, "--address", "127.0.0.1", service, ":"+port)
	output, err := forward.StdoutPipe()
	require.NoError(t, err)
	forward.Stderr = forward.Stdout
	require.NoError(t, forward.Start())
	line, _ := bufio.NewReader(output).ReadString('\n')
	assert.Contains(t, line, "Forwarding from")
	assert.NoError(t, forward.Process.Kill())
	assert.Error(t, forward.Wait())
}

func TestCtrlCStopsTheJobAndLeavesNothing(t *testing.T) {
	s := parallel(t)
	command := s.terminal("", "entrypoint: sleep 600\n"+headOnly)
	stderr, err := command.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, command.Start())

	var running []string
	lines := bufio.NewScanner(stderr)
	for running == nil && lines.Scan() {
		running = regexp.MustCompile(`job (\S+) is running on cluster (\S+)`).FindStringSubmatch(lines.Text())
	}
	require.NotNil(t, running, lines.Text())
	cluster := clusterStub(sharing.ClusterRef{Namespace: s.namespace, Name: running[2]})
	require.NoError(t, api.Get(t.Context(), s.key(cluster.Name), cluster))

	interrupted := time.Now()
	require.NoError(t, command.Process.Signal(os.Interrupt))
	var last string
	for lines.Scan() {
		last = lines.Text()
	}
	require.Error(t, command.Wait())
	t.Logf("rayshare run ended after %s", time.Since(interrupted).Round(100*time.Millisecond))
	assert.Equal(t, 1, command.ProcessState.ExitCode())
	assert.Equal(t, "rayshare: the step was interrupted", last, "it says more if it could not see the job stop")
	assert.True(t, apierrors.IsNotFound(api.Get(t.Context(), s.key(running[1]), &corev1.ConfigMap{})), "the record is gone")
	s.awaitGone(cluster)
}

func TestClosedPipeStopsTheJob(t *testing.T) {
	s := parallel(t)
	command := s.terminal(commonPool, "entrypoint: while echo found; do sleep 0.2; done")
	output, err := command.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, command.Start())
	for lines := bufio.NewScanner(output); lines.Text() != "found"; {
		require.True(t, lines.Scan())
	}
	require.NoError(t, output.Close())
	require.Error(t, command.Wait())
	assert.Equal(t, 141, command.ProcessState.ExitCode())
}
