package jobdir

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/internal/lib/artifact"
	"github.com/rayshare/rayshare/internal/lib/bundle"
	"github.com/rayshare/rayshare/internal/lib/rayjobs"
	"github.com/rayshare/rayshare/internal/lib/rayjobs/raytest"
)

// unpack does what Ray does with one of a job's py_modules, or with its working_dir.
func (n node) unpack(p bundle.Package, into string) string {
	var archive bytes.Buffer
	require.NoError(n, p.Write(&archive))
	files, err := zip.NewReader(bytes.NewReader(archive.Bytes()), int64(archive.Len()))
	require.NoError(n, err)
	require.NoError(n, os.CopyFS(into, files))
	return p.URI
}

func (n node) module(p bundle.Package) string {
	return n.unpack(p, filepath.Join(n.session, "runtime_resources", "py_modules_files", folderNames([]string{p.URI})))
}

func (n node) input(script, path string, modes artifact.Modes, excludes ...string) bundle.Package {
	making := exec.CommandContext(n.Context(), "sh", "-ec", script)
	making.Dir = n.TempDir()
	require.NoError(n, making.Run())
	p, err := Input{Location: filepath.Join(making.Dir, "in"), Path: path, Modes: modes, Excludes: excludes}.Pack(filepath.Join(n.TempDir(), "in.zip"))
	require.NoError(n, err)
	return p
}

func (n node) output(launcher Launcher, entrypoint string) string {
	output, err := n.launch(launcher, entrypoint).CombinedOutput()
	assert.NoError(n, err, "%s", output)
	return string(output)
}

func TestInputsAreLaidOverTheCodeWithTheirModesAndLinks(t *testing.T) {
	n := newNode(t)
	n.unpack(n.input("mkdir -p in/data in/.git; touch in/data/old in/run in/.git/x; chmod 755 in/run; ln -s run in/link", ".", artifact.Modes{}, ".git"), n.shared)
	const data = "mkdir -p in/empty; echo 1 >'in/é $x'"
	inputs := []string{
		n.module(n.input(data, "data", artifact.Modes{Top: new(int32(0o750)), Below: new(int32(0o700))})),
		n.module(n.input("echo key >in", "deep/key", artifact.Modes{Top: new(int32(0o400))})),
	}
	assert.Equal(t, "data 750\ndata/empty 700\ndata/é $x 700\ndeep/key 400\nrun 755\ndata deep link main.py run\nrun\n",
		n.output(Launcher{JobID: "a", OwnFolder: true, Inputs: inputs}, `stat -c '%n %a' data data/* deep/key run; echo $(ls -A); readlink link`))
	first := n.input(data, "data", artifact.Modes{}).URI
	assert.Equal(t, first, n.input(data, "data", artifact.Modes{}).URI)

	output, err := n.launch(Launcher{JobID: "b", OwnFolder: true, Inputs: []string{"gcs://absent.zip"}}, "echo it ran").CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(output), "no folder of its own")
}

func TestVariablesArriveAsTheyAreAndInNoScript(t *testing.T) {
	n := newNode(t)
	const odd = "it's \"$HOME\" `id` \\ \xff\n\n"
	p, err := Variables("a", map[string]string{"ODD": odd, "EMPTY": "", "PYTHONPATH": "src"})
	require.NoError(t, err)
	launcher := Launcher{JobID: "a", Variables: []string{n.module(p)}}
	here, err := os.Getwd()
	require.NoError(t, err)
	assert.Equal(t, odd+"|set|"+n.shared+":/image:src|"+here, n.output(launcher, `printf '%s|%s|%s|%s' "$ODD" "${EMPTY+set}" "$PYTHONPATH" "$PWD"`))
	assert.NotContains(t, launcher.Hook(), "it's")

	again, err := Variables("a", map[string]string{"ODD": odd, "EMPTY": "", "PYTHONPATH": "src"})
	require.NoError(t, err)
	output, err := n.launch(Launcher{JobID: "a", Variables: []string{again.URI}}, "echo it ran").CombinedOutput()
	require.Error(t, err, "the same values have another URI")
	assert.Contains(t, string(output), "did not get its variables")
}

// serve returns the folder of job a, on a Ray that runs the packing job on this node.
func (n node) serve(spoil func(name string, part []byte) []byte) (Folder, rayjobs.Job, *raytest.Ray) {
	logs, ray := filepath.Join(n.session, "logs"), raytest.Start(n)
	require.NoError(n, os.Mkdir(logs, 0o750))
	ray.Intercept(func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		if name := request.URL.Query().Get("filename"); name != "" {
			text, err := fs.ReadFile(os.DirFS(logs), name)
			assert.NoError(n, err)
			_, _ = w.Write(spoil(name, text))
			return
		}
		body, _ := io.ReadAll(request.Body)
		request.Body = io.NopCloser(bytes.NewReader(body))
		next.ServeHTTP(w, request)
		var packer rayjobs.Submission
		if json.Unmarshal(body, &packer) != nil {
			return
		}
		assert.Equal(n, map[string]float64{"node:" + raytest.NodeAddress: 0.001}, packer.Resources)
		if output, err := exec.CommandContext(n.Context(), "sh", "-c", packer.Entrypoint).CombinedOutput(); err != nil { //nolint:contextcheck // the test's own
			ray.Update(packer.ID, func(job *rayjobs.Job) { job.Status, job.Message = rayjobs.Failed, string(output) })
		} else {
			ray.WriteFile("a-files.json", "listed")
		}
	})
	job := rayjobs.Job{ID: "a", DriverNode: raytest.Node, DriverAgent: "http://" + raytest.NodeAddress + ":1"}
	return Folder{Ray: ray.Client(), JobID: "a", Session: "session_0", LogFolder: logs}, job, ray
}

func shortenFaults(t *testing.T, timeout time.Duration) {
	before := FaultTimeout
	FaultTimeout = timeout
	t.Cleanup(func() { FaultTimeout = before })
}

func TestFetchRepeatsAPartThatIsCutShort(t *testing.T) {
	shortenFaults(t, 6*time.Second)
	n := newNode(t)
	n.run("a", "mkdir -p model/empty; echo 1 >model/a; ln model/a model/b; ln -s a model/c; ln -s model/a latest; mkfifo pipe")
	var cut atomic.Bool
	folder, job, _ := n.serve(func(name string, part []byte) []byte {
		if strings.HasSuffix(name, "/0") && !cut.Swap(true) {
			return part[:1024]
		}
		return part
	})
	found, err := folder.Fetch(t.Context(), job, []string{"absent", "model/", "latest", "pipe"}, t.TempDir())
	require.NoError(t, err)
	assert.True(t, cut.Load())
	assert.Empty(t, found[0]+found[3])
	for _, name := range []string{found[1] + "/a", found[1] + "/b", found[1] + "/c", found[2]} {
		text, err := os.ReadFile(name)
		require.NoError(t, err)
		assert.Equal(t, "1\n", string(text))
	}
	assert.DirExists(t, found[1]+"/empty")
}

func TestFetchSaysWhyItFails(t *testing.T) {
	shortenFaults(t, 0)
	for expected, c := range map[string]struct {
		entrypoint string
		restart    bool
	}{
		"part 1 of 1 arrived cut short":  {entrypoint: "touch model"},
		"head has restarted":             {entrypoint: "touch model", restart: true},
		"is FAILED: [Errno 28] No space": {entrypoint: "head -c 100000 /dev/zero >model; mkdir ../parts; ln -s /dev/full ../parts/0"},
	} {
		n := newNode(t)
		n.run("a", c.entrypoint)
		folder, job, ray := n.serve(func(name string, part []byte) []byte {
			if strings.HasSuffix(name, "/0") {
				return part[:1024]
			}
			return part
		})
		if c.restart {
			ray.Restart()
		}
		_, err := folder.Fetch(t.Context(), job, []string{"model"}, t.TempDir())
		assert.ErrorContains(t, err, expected)
	}
}
