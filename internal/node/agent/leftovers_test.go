package agent_test

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/node/agent"
	"github.com/rayshare/rayshare/internal/node/codestore"
	"github.com/rayshare/rayshare/internal/node/proc"
	"github.com/rayshare/rayshare/internal/ray"
)

// withImage gives each node a root folder of its own.
func withImage(t *testing.T) func(*agent.Config) {
	return func(config *agent.Config) {
		config.Root = t.TempDir()
		write(t, config.Root, map[string]string{"lib/package.py": "1", "home/.profile": ""})
	}
}

// work starts a job of a run on a node, and returns what ends its process.
func (c *cluster) work(number int, run string) (end func()) {
	id, end := c.process()
	c.enterAs(number, agent.Entry{Hook: node.Hook{Job: run + "-" + rand.Text(), Run: run, Plain: true}, Process: id})
	return end
}

func (c *cluster) survey(ended ...string) (findings node.Findings) {
	survey := node.Survey{ID: rand.Text(), Ended: ended, Keep: []string{c.nodes[0].Root + "/home/.cache"}}
	c.eventually(func(t *assert.CollectT) {
		var err error
		findings, err = c.Survey(c.Context(), survey)
		require.NoError(t, err)
		require.False(t, findings.Busy)
	})
	return findings
}

func TestRunsFilesGoFromEveryNodeWhenItEnds(t *testing.T) {
	c := newCluster(t, 2, withImage(t))
	for i, n := range c.nodes {
		c.work(i, "a")
		write(t, n.Root, map[string]string{"tmp/index.db": "", "lib/installed.py": ""})
	}
	write(t, c.nodes[0].Root, map[string]string{"home/.cache/model": ""})
	assert.Contains(t, c.survey().Left["a"], c.nodes[0].Root)
	assert.FileExists(t, c.nodes[2].Root+"/tmp/index.db")

	assert.Empty(t, c.survey("a"))
	image := map[string]string{"lib/package.py": "1", "home/.profile": ""}
	assert.Equal(t, image, textsIn(t, c.nodes[1].Root))
	assert.Equal(t, image, textsIn(t, c.nodes[2].Root))
	image["home/.cache/model"] = ""
	assert.Equal(t, image, textsIn(t, c.nodes[0].Root))
}

func TestFileOfOverlappingRunsStaysUntilTheLastHasEnded(t *testing.T) {
	c := newCluster(t, 1, withImage(t))
	c.work(1, "long")
	c.work(1, "tidy")
	assert.Empty(t, c.survey("tidy"))

	c.work(1, "untidy")
	write(t, c.nodes[1].Root, map[string]string{"index.db": ""})
	for _, ended := range [][]string{{"untidy"}, nil} {
		findings := c.survey(ended...)
		assert.Regexp(t, `in pod worker-1, ".*/index.db" may be an ended run's.*sharing.keepPaths`, findings.Unclean)
		assert.Contains(t, findings.Left, "long")
	}
	assert.Empty(t, c.survey("long"))
	assert.NoFileExists(t, c.nodes[1].Root+"/index.db")
}

func TestInstallationKeepsItsFilesWhenAnotherRunEnds(t *testing.T) {
	c := newCluster(t, 0, withImage(t))
	c.work(0, "ends")
	_, err := c.nodes[0].Lease(t.Context(),
		agent.Wish{Part: codestore.Part{Hook: node.Hook{Job: "job", Run: "installs"}, Lease: "lease", Field: "conda", Value: []byte("{}")}})
	require.NoError(t, err)
	for range 10 {
		c.survey()
	}
	write(t, c.nodes[0].Root, map[string]string{"tmp/unpacked": ""})
	c.survey("ends")
	assert.FileExists(t, c.nodes[0].Root+"/tmp/unpacked")
}

func TestRunOnAnotherNodeIsNoDoubt(t *testing.T) {
	c := newCluster(t, 1, withImage(t))
	c.work(0, "long")
	c.work(1, "untidy")
	write(t, c.nodes[0].Root, map[string]string{"own": ""})
	write(t, c.nodes[1].Root, map[string]string{"index.db": ""})
	assert.Empty(t, c.survey("untidy").Unclean)
	assert.FileExists(t, c.nodes[0].Root+"/own")
	assert.NoFileExists(t, c.nodes[1].Root+"/index.db")
}

func TestExperimentsOfOverlappingRunsAreEachTheirOwn(t *testing.T) {
	c := newCluster(t, 0, withImage(t))
	results := c.nodes[0].Root + "/home/ray_results"
	for _, run := range []string{"a", "b"} {
		c.work(0, run)
	}
	for _, run := range []string{"a", "b"} {
		require.NoError(t, c.Trace(t.Context(), run, node.Trace{Kind: node.TraceFolder, Name: []byte(results + "/" + run)}))
		write(t, results, map[string]string{run + "/checkpoint": ""})
	}
	assert.Empty(t, c.survey("a").Unclean)
	assert.Equal(t, map[string]string{"b/checkpoint": ""}, textsIn(t, results))
	assert.Empty(t, c.survey("b"))
	assert.NoDirExists(t, results)
}

func TestChangedFileOfTheImageIsNeverClean(t *testing.T) {
	for verb, harm := range map[string]func(string) error{"deleted": os.Remove,
		"changed": func(path string) error { return os.WriteFile(path, []byte("22"), 0o600) }} {
		c := newCluster(t, 0, withImage(t))
		c.work(0, "a")
		require.NoError(t, harm(c.nodes[0].Root+"/lib/package.py"))
		assert.Empty(t, c.survey().Unclean, "its run goes on")
		for _, ended := range [][]string{{"a"}, nil} {
			assert.Regexp(t, `a job has `+verb+` ".*/lib/package.py", which the image has`, c.survey(ended...).Unclean)
		}
	}
}

func TestProcessThatHasDroppedItsEnvironmentGoesWithItsRunAlone(t *testing.T) {
	c := newCluster(t, 0)
	strays := map[string]proc.Process{}
	for _, run := range []string{"a", "b"} {
		// Ray gives its workers this title. The stray stays the worker's child, since this test adopts no orphans.
		worker := exec.CommandContext(t.Context(), "bash", "-c",
			`read -r; env -i setsid sleep 600 >/dev/null & echo $!; exec -a ray::IDLE sleep 600 >&-`)
		in, _ := worker.StdinPipe()
		out, _ := worker.StdoutPipe()
		require.NoError(t, worker.Start())
		c.enterAs(0, agent.Entry{Hook: node.Hook{Job: run, Run: run, Plain: true}, Process: worker.Process.Pid})
		require.NoError(t, in.Close())
		text, _ := io.ReadAll(out)
		id, _ := strconv.Atoi(strings.TrimSpace(string(text)))
		stray := proc.Find(id)
		strays[run], strays["worker of "+run] = stray, proc.Find(worker.Process.Pid)
		t.Cleanup(func() { stray.Kill(); _ = worker.Wait() })
		c.eventually(func(t *assert.CollectT) { assert.Equal(t, "ray::IDLE", strays["worker of "+run].Command()[0]) })
	}
	assert.Empty(t, c.survey().Left, "a job that is at work has left nothing")
	assert.Empty(t, c.survey("a").Unclean)
	for name, p := range strays {
		assert.Equal(t, name == "a", p.Ended(), name)
	}
}

// gcs notes the calls that it gets, and answers with a gRPC status.
func gcs(t *testing.T, status string) (func(*agent.Config), func() string) {
	var mu sync.Mutex
	var calls string
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		calls += fmt.Sprintf("%s %q\n", filepath.Base(r.URL.Path), body[5:])
		w.Header().Set(http.TrailerPrefix+"Grpc-Status", status)
	}))
	server.Config.Protocols = &http.Protocols{}
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	return func(config *agent.Config) { config.Raylet.GCS = server.Listener.Addr().String() }, func() string {
		mu.Lock()
		defer mu.Unlock()
		return calls
	}
}

func detached(run, id, namespace string) ray.Actor {
	return ray.Actor{ID: id, Name: "model", Namespace: namespace, Detached: true,
		Environment: `{"rayshare": {"job": "` + run + `", "run": "` + run + `"}}`}
}

func TestRayLosesOnlyWhatEndedRunsHave(t *testing.T) {
	config, calls := gcs(t, "0")
	c := newCluster(t, 0, config)
	c.ray.HoldActors(detached("a", "61", "app"), detached("b", "62", "app"), detached("a", "63", "_dataset_stats_actor"))
	for run, keys := range map[string][]string{"a": {"own", "both"}, "b": {"both"}} {
		for _, key := range keys {
			require.NoError(t, c.Trace(t.Context(), run, node.Trace{Kind: node.TraceKey, Name: []byte(key), Namespace: []byte("team")}))
		}
	}
	assert.Len(t, c.survey().Left, 2)
	assert.Empty(t, calls())
	assert.Empty(t, c.survey("a").Unclean)
	assert.Equal(t, `KillActorViaGcs "\n\x01a\x10\x01\x18\x01"`+"\n"+`InternalKVDel "\n\x03own\x12\x04team"`+"\n", calls())
}

func TestWhatRayWillNotGiveUpIsNamed(t *testing.T) {
	for unclean, actor := range map[string]ray.Actor{
		`the detached actor "model" cannot be removed .*sharing.leftovers: keep`: detached("a", "61", "app"),
		"has left Ray Serve running": detached("a", "61", ray.ServeNamespace),
	} {
		config, _ := gcs(t, "12")
		c := newCluster(t, 0, config)
		c.ray.HoldActors(actor)
		assert.Regexp(t, unclean, c.survey("a").Unclean)
	}
}

func TestNothingIsTakenFromAJobThatIsStillStopping(t *testing.T) {
	c := newCluster(t, 0, withImage(t))
	require.NoError(t, c.ray.Client().Submit(t.Context(), ray.Submission{ID: "saves"}))
	c.enterAs(0, agent.Entry{Hook: node.Hook{Job: "saves", Run: "a", Plain: true}})
	write(t, c.nodes[0].Root, map[string]string{"checkpoint": ""})
	assert.Equal(t, "saves", c.survey("a").Stopping)
	assert.FileExists(t, c.nodes[0].Root+"/checkpoint")
	c.ray.Exit("saves", 1)
	assert.Empty(t, c.survey("a"))
	assert.NoFileExists(t, c.nodes[0].Root+"/checkpoint")
}

func TestWorkerThatRayHasLostHoldsUpNoSurvey(t *testing.T) {
	c := newCluster(t, 0)
	_, err := c.Report(t.Context(), "job", "gone", node.Report{Pod: "worker", RayNode: "gone", Run: "a", Plain: true, Number: 1})
	require.NoError(t, err)
	assert.Empty(t, c.survey("a"))
}

func TestJobsWaitTheirTurnForTheHeadsMemory(t *testing.T) {
	var used atomic.Int64
	c := newCluster(t, 0, func(config *agent.Config) { config.Memory = func() (int64, int64) { return used.Load(), 2 << 30 } })
	admitted := func(job string, counted bool) bool {
		turn, err := c.Admit(t.Context(), job, node.Admission{Run: "run", Counted: counted})
		require.NoError(t, err)
		return turn.Memory == 0
	}
	used.Store(1900 << 20)
	assert.True(t, admitted("first", true), "there is nobody to wait for")
	assert.True(t, admitted("reserves", false))
	used.Store(1000 << 20)
	assert.False(t, admitted("second", true), "the first has yet to take its share")
	assert.False(t, admitted("third", true))

	require.NoError(t, c.Dismiss(t.Context(), "first", node.Dismissal{}))
	used.Store(1700 << 20)
	assert.False(t, admitted("third", true), "the second has come first")
	assert.True(t, admitted("second", true))
	assert.False(t, admitted("third", true))
	used.Store(100 << 20)
	assert.True(t, admitted("third", true))
}
