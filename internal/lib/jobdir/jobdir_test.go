package jobdir

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// node is a Ray session's folder with one unpacked working_dir.
type node struct {
	*testing.T
	session, shared string
}

func newNode(t *testing.T) node {
	n := node{T: t, session: t.TempDir()}
	n.shared = filepath.Join(n.session, "runtime_resources", "working_dir_files", "_ray_pkg_1")
	require.NoError(t, os.MkdirAll(n.shared, 0o750))
	require.NoError(t, os.WriteFile(filepath.Join(n.shared, "main.py"), []byte("code\n"), 0o600))
	return n
}

// process starts as Ray starts a job's supervisor, which then runs the entrypoint.
func (n node) process(job, entrypoint string) *exec.Cmd {
	return n.launch(Launcher{JobID: job, OwnFolder: true}, entrypoint)
}

func (n node) launch(launcher Launcher, entrypoint string) *exec.Cmd {
	command := exec.CommandContext(n.Context(), "bash", "-c", `cd `+n.shared+` && exec sh -c "$0"`, launcher.Guard(entrypoint))
	command.Env = append(os.Environ(), HookVariable+"="+launcher.Hook(), "PYTHONPATH="+n.shared+":/image")
	return command
}

func (n node) run(job, entrypoint string) string {
	output, err := n.process(job, entrypoint).CombinedOutput()
	assert.NoError(n, err, "%s", output)
	return string(output)
}

func (n node) folder(job string) string { return filepath.Join(n.session, "rayshare", job) }

func TestProcessesOfOneJobShareAFolderThatNoOtherJobSees(t *testing.T) {
	n := newNode(t)
	var together sync.WaitGroup
	for range 4 {
		together.Go(func() { n.run("a", "cat main.py >>model") })
	}
	together.Wait()
	assert.Equal(t, strings.Repeat("code\n", 4), n.run("a", "cat model"))
	assert.Equal(t, "main.py\n", n.run("b", "ls"))
	assert.NoFileExists(t, filepath.Join(n.shared, "model"))

	own := filepath.Join(n.folder("b"), "_ray_pkg_1")
	assert.Equal(t, own+" "+own+":/image\n", n.run("b", "echo $RAYSHARE_JOB_DIR $PYTHONPATH"))
	assert.Equal(t, "builtin\n", n.run("b", "bash -c 'type -t cd'"))
}

func TestJobWithoutAFolderFailsAndSaysWhy(t *testing.T) {
	n := newNode(t)
	require.NoError(t, os.MkdirAll(filepath.Join(n.folder("a"), "_ray_pkg_1.lock"), 0o750))
	output, err := n.process("a", "echo it ran").CombinedOutput()
	require.Error(t, err)
	assert.Regexp(t, `(?s)no folder of its own.*Is a directory`, string(output))
	assert.NotContains(t, string(output), "it ran")
}

func TestOldFoldersGoUnlessTheirJobStillRuns(t *testing.T) {
	n := newNode(t)
	running := n.process("running", "echo started; cat")
	input, err := running.StdinPipe()
	require.NoError(t, err)
	output, err := running.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, running.Start())
	require.True(t, bufio.NewScanner(output).Scan())
	n.run("ended", "true")
	n.run("recent", "true")
	for _, job := range []string{"running", "ended"} {
		require.NoError(t, os.Chtimes(n.folder(job), time.Time{}, time.Now().Add(-2*time.Hour)))
	}

	n.run("next", "true")
	assert.NoDirExists(t, n.folder("ended"))
	assert.DirExists(t, n.folder("running"))
	assert.DirExists(t, n.folder("recent"))
	require.NoError(t, input.Close())
	require.NoError(t, running.Wait())
}

func TestHookHasNothingThatRayWouldExpand(t *testing.T) {
	assert.NotRegexp(t, `\$\{?[A-Z_]+[^A-Z_/]|\$\{[0-9]\}`, Launcher{JobID: "a"}.Hook())
	assert.NotRegexp(t, `['$]`, copyScript)
	assert.NotContains(t, packScript+removeScript, "'")
}

func TestLongJobsOutputsOutlastTheNextJobsStart(t *testing.T) {
	n := newNode(t)
	require.NoError(t, os.Mkdir(filepath.Join(n.session, "logs"), 0o750))
	n.output(Launcher{JobID: "long", OwnFolder: true, Outputs: true}, "touch model")
	age := func() { require.NoError(t, os.Chtimes(n.folder("long"), time.Time{}, time.Now().Add(-2*time.Hour))) }
	age()
	n.run("next", "true")
	n.run("third", "true")
	assert.FileExists(t, filepath.Join(n.session, "logs", "long-folder", "model"))
	age()
	n.run("fourth", "true")
	assert.NoDirExists(t, n.folder("long"))
}
