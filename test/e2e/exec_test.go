//go:build e2e

package e2e

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/testenv/figures"
	"github.com/rayshare/rayshare/sharing"
)

// installed returns a path in the cache of test/lab/tools.
func (s *scenario) installed(path string) string {
	s.needLab()
	python, err := exec.LookPath("hera-python")
	require.NoError(s, err)
	return filepath.Join(filepath.Dir(python), "..", path)
}

// borrower returns a call of rayshare exec, for which python and ray are as in the lab's image.
func (s *scenario) borrower(pool string, args ...string) *exec.Cmd {
	_, version, _ := strings.Cut(s.defaultImage(), ":")
	command := s.command("rayshare", append([]string{"exec", "--label", sharing.PoolLabel + "=" + pool}, args...)...)
	command.Dir = s.TempDir()
	command.Env = append(os.Environ(), "PATH="+s.installed("conda/ray-"+version+"/bin")+":"+os.Getenv("PATH"))
	return command
}

const leavesBoth = `
import subprocess, sys, time, ray
ray.init(namespace="app")
assert "model" not in ray.util.list_named_actors()
actor = ray.remote(type("Model", (), {"ask": lambda _: 42})).options(name="model", lifetime="detached", num_cpus=0).remote()
subprocess.run(["ray", "job", "submit", "--no-wait", "--submission-id", sys.argv[1], "--", "sleep", "600"], check=True, stdout=sys.stderr)
print("the actor says", ray.get(actor.ask.remote()), flush=True)
time.sleep(float(sys.argv[2]))
sys.exit(3)
`

func TestExecLendsAWorkflowsClusterAndCleansUpAfterIt(t *testing.T) {
	s := parallel(t)
	s.releasePool()
	cluster := s.succeeds(s.submit(s.pool, oneStep("entrypoint: 'true'"))).Cluster

	stdout, _ := s.finish(s.borrower(s.pool, "--", "ray", "job", "submit", "--", "hostname"), 0)
	assert.Contains(t, stdout, cluster.Name+"-head")

	leaving := s.borrower(s.pool, "--", "python", "-c", leavesBoth, "left", "0")
	// So it is in a container whose files are read-only.
	leaving.Env = append(leaving.Env, "TMPDIR=/missing")
	stdout, _ = s.finish(leaving, 3)
	assert.Equal(t, "the actor says 42\n", stdout)
	job, err := s.ray(cluster).Job(t.Context(), "left")
	require.NoError(t, err)
	assert.True(t, job.Status.Ended(), job.Status)
	_, _, used := s.runOnPool(python(`assert not ray.util.list_named_actors()`))
	assert.Equal(t, cluster, used)

	_, stderr := s.finish(s.borrower(s.pool, "--", "python", "-c", `import ray; ray.__version__ = "2.0.1"; ray.init()`), 1)
	assert.Regexp(t, "this Python has 2.0.1, and cluster "+cluster.Name+` has 2\.\d\d`, stderr)
}

func TestExecThatIsKilledLeavesNothing(t *testing.T) {
	s := parallel(t)
	command := s.borrower(s.pool, "-f", "step.yaml", "--", "python", "-c", leavesBoth, "left", "600")
	require.NoError(t, os.WriteFile(filepath.Join(command.Dir, "step.yaml"), []byte(headOnly+"\nsharing: {idleTimeout: 45s}"), 0o600))
	stdout, err := command.StdoutPipe()
	require.NoError(t, err)
	command.Stderr, command.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Setpgid: true}
	require.NoError(t, command.Start())
	// The command lives on, as after any SIGKILL to its parent.
	t.Cleanup(func() { _ = syscall.Kill(-command.Process.Pid, syscall.SIGKILL) })
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	require.Equal(t, "the actor says 42\n", line)
	cluster := &s.clusters(client.MatchingLabels{sharing.PoolLabel: s.pool})[0]

	require.NoError(t, command.Process.Kill())
	require.Error(t, command.Wait())
	dashboard := s.ray(sharing.RefTo(cluster))
	s.eventually("the job has ended, and the actor", func(c *assert.CollectT) {
		job, err := dashboard.Job(t.Context(), "left")
		require.NoError(c, err)
		assert.True(c, job.Status.Ended())
		var actors struct {
			Data struct {
				Result struct{ Result []struct{ Name string } }
			}
		}
		require.NoError(c, s.askRay(sharing.RefTo(cluster), "/api/v0/actors?filter_keys=state&filter_predicates==&filter_values=ALIVE", &actors))
		assert.NotContains(c, actors.Data.Result.Result, struct{ Name string }{"model"})
	})
	s.awaitGone(cluster)
}

func TestExecPassesSignalsOn(t *testing.T) {
	s := parallel(t)
	command := s.borrower(commonPool, "--", "sh", "-c", "trap 'exit 9' TERM; echo ready; while sleep 0.1; do :; done")
	stdout, err := command.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, command.Start())
	require.True(t, bufio.NewScanner(stdout).Scan())
	require.NoError(t, command.Process.Signal(syscall.SIGTERM))
	require.Error(t, command.Wait())
	assert.Equal(t, 9, command.ProcessState.ExitCode())
}

func TestExecInAContainerOfEitherEngine(t *testing.T) {
	s := parallel(t)
	// rayshare's image has no shell.
	const lend = `name: lend, image: "lab.local/busybox:1", command: [cp, /bin/busybox, /workspace/]`
	const borrow = `name: borrow, image: "lab.local/rayshare:current", command: [/rayshare, exec, --, /workspace/busybox, sh, -c, ` +
		`'/workspace/busybox wget -qO- --header "Authorization: Bearer $RAY_AUTH_TOKEN" $RAY_API_SERVER_ADDRESS/api/version']`
	wf := s.submit(commonPool, `
spec:
  volumes: [{name: lent, emptyDir: {}}]
  templates:
  - name: main
    initContainers: [{`+lend+`, mirrorVolumeMounts: true}]
    container: {`+strings.Replace(borrow, "borrow", "main", 1)+`, volumeMounts: [{name: lent, mountPath: /workspace}]}`)
	task := s.taskRun(commonPool, "spec: {taskSpec: {steps: [{"+lend+"}, {"+borrow+"}]}}")
	assert.NotEmpty(t, s.succeeds(wf).Cluster.Name)
	assert.NotEmpty(t, s.succeeds(task).Cluster.Name)
	assert.Contains(t, s.stepLogs(task), `"ray_version"`)
}

func BenchmarkExec(b *testing.B) {
	s := benchScenario(b)
	dashboard := s.nearRay(s.warm(""))
	var ours, direct timings
	figures.Rounds(9,
		settled(func() {
			s.timeCommand(&ours, s.command("rayshare", "exec", "--label", sharing.PoolLabel+"="+s.pool, "--", "true"))
		}),
		s.directly(&direct, dashboard, func() json.RawMessage { return nil }))
	figures.Report(b, ours.against(&direct, "rayshare exec -- true on a warm cluster / a job through the Jobs API", 0.2))
}
