package agent_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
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
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/node/agent"
	"github.com/rayshare/rayshare/internal/ray"
)

func actorOf(job, namespace string) ray.Actor {
	return ray.Actor{Namespace: namespace, Environment: `{"rayshare": {"job": "` + job + `"}}`}
}

// releaseAndSettle returns once the head has looked at the jobs, which it has when a later one is gone.
func (c *cluster) releaseAndSettle(release node.Dismissal, jobs ...string) {
	for _, job := range jobs {
		require.NoError(c, c.Dismiss(c.Context(), job, release))
	}
	for range 2 {
		later := rand.Text()
		c.enterAs(0, agent.Entry{Hook: node.Hook{Job: later, Plain: true}})
		require.NoError(c, c.Dismiss(c.Context(), later, node.Dismissal{}))
		c.awaitNothingOf(later)
	}
}

func TestJobLastsUntilItsStepAndItsActorsHaveEnded(t *testing.T) {
	c := newCluster(t, 2)
	for _, job := range []string{"running", "detached", "library"} {
		c.register(job, map[string]string{"given": "input"})
		require.NoError(t, os.Chtimes(filepath.Dir(c.enter(1, job)), time.Time{}, time.Unix(0, 0)))
	}
	c.ray.HoldActors(actorOf("detached", "app"), actorOf("library", "_dataset_stats_actor"))
	c.releaseAndSettle(node.Dismissal{}, "detached", "library")
	c.awaitNothingOf("library")
	assert.Equal(t, agent.Outfit{Folder: "/image"}, c.enterAs(2, agent.Entry{Hook: node.Hook{Job: "library"}, Here: "/image"}),
		"Ray can start its own actor again")
	for _, job := range []string{"running", "detached"} {
		for _, number := range []int{1, 2} {
			outfit := c.enterAs(number, agent.Entry{Hook: node.Hook{Job: job}})
			assert.Equal(t, "hunter2", string(outfit.Variables["TOKEN"]))
			assert.Equal(t, map[string]string{"out/given": "input"}, textsIn(t, outfit.Folder))
			assert.NotContains(t, fmt.Sprint(textsIn(t, filepath.Dir(outfit.Folder))), "hunter2")
		}
	}

	c.ray.HoldActors()
	c.awaitNothingOf("detached")
	_, err := c.nodes[1].Enter(t.Context(), agent.Entry{Hook: node.Hook{Job: "detached"}})
	assert.ErrorContains(t, err, "is over")
	assert.ErrorContains(t, c.Register(t.Context(), "detached", node.Job{}), "is over", "a late submitter leaves no Secret")
	c.awaitNothingOf("detached")
}

func TestKeptJobHasItsFolderAndNoVariables(t *testing.T) {
	c := newCluster(t, 0)
	c.register("job", nil)
	folder := c.enter(0, "job")
	c.releaseAndSettle(node.Dismissal{KeptUntil: time.Now().Add(time.Hour)}, "job")
	c.eventually(func(collect *assert.CollectT) {
		_, err := c.nodes[0].Enter(t.Context(), agent.Entry{Hook: node.Hook{Job: "job"}})
		assert.ErrorContains(collect, err, "is over")
	})
	assert.DirExists(t, folder)
}

func TestJobThatTheHeadHasForgottenNeverStarts(t *testing.T) {
	c := newCluster(t, 1)
	_, err := c.nodes[1].Enter(t.Context(), agent.Entry{Hook: node.Hook{Job: "job"}})
	require.Error(t, err)
	status, err := c.Status(t.Context(), "job")
	require.NoError(t, err)
	assert.Contains(t, status.Fault, "has restarted, and lost the files and variables of job job")
}

func TestFanOutSendsAnInputOnceAndNoJobChangesAnothers(t *testing.T) {
	c := newCluster(t, 1)
	var reads, fetches atomic.Int64
	c.ray.Intercept(func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		if strings.HasPrefix(request.URL.Path, node.Prefix+"/packs/") {
			fetches.Add(1)
		}
		next.ServeHTTP(w, request)
	})
	run := func(job string) {
		_, err := c.EnsurePack(t.Context(), job, "shared", 0, func(sink files.Sink) error {
			reads.Add(1)
			return treeOf(map[string]string{".": "original"})(sink)
		})
		assert.NoError(t, errors.Join(err, c.Register(t.Context(), job, node.Job{Inputs: []node.Input{{Pack: "shared", Path: "in/data"}}})))
		folder := c.enter(1, job)
		assert.Equal(t, map[string]string{"in/data": "original"}, textsIn(t, folder))
		write(t, folder, map[string]string{"in/data": "changed"})
	}
	var all sync.WaitGroup
	for i := range 8 {
		all.Go(func() { run("item-" + strconv.Itoa(i)) })
	}
	all.Wait()
	assert.Equal(t, []int64{1, 1}, []int64{reads.Load(), fetches.Load()})

	for _, n := range c.nodes {
		pack := filepath.Join(n.Folder, "packs/shared")
		require.NoError(t, errors.Join(os.Chmod(pack, 0o600), os.Truncate(pack, 0)))
	}
	run("after")
	assert.Equal(t, []int64{2, 2}, []int64{reads.Load(), fetches.Load()}, "a copy that a job has touched is dropped")
}

func TestSenderThatHasGoneLosesItsTurn(t *testing.T) {
	c := newCluster(t, 0, func(config *agent.Config) { config.Silence = 50 * time.Millisecond })
	_, err := c.EnsurePack(t.Context(), "first", "shared", 0, func(files.Sink) error { return io.ErrUnexpectedEOF })
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	sent, err := c.EnsurePack(t.Context(), "second", "shared", 0, treeOf(nil))
	require.NoError(t, err)
	assert.True(t, sent)
}

func TestCacheGivesWayAndWhatCannotFitIsRefused(t *testing.T) {
	c := newCluster(t, 0, func(config *agent.Config) { config.Limit = 20 << 20 })
	send := func(job string, mebibytes int) error {
		_, err := c.EnsurePack(t.Context(), job, job, 0, treeOf(map[string]string{".": strings.Repeat("x", mebibytes<<20)}))
		return err
	}
	packs := func() []string {
		names, err := fs.Glob(os.DirFS(filepath.Join(c.nodes[0].Folder, "packs")), "*")
		require.NoError(t, err)
		return names
	}
	require.NoError(t, errors.Join(send("idle", 6), send("held", 1), send(node.OncePrefix+"a", 1)))
	c.releaseAndSettle(node.Dismissal{}, "idle", node.OncePrefix+"a")
	assert.Equal(t, []string{"held", "idle"}, packs())

	require.NoError(t, os.WriteFile(filepath.Join(t.TempDir(), "of another pod"), make([]byte, 30<<20), 0o600))
	require.NoError(t, send("held", 1))
	assert.Equal(t, []string{"held", "idle"}, packs(), "what others write does not count against the limit")

	assert.ErrorContains(t, send("huge", 30), "there is no room for 30 MiB more: the disk of pod head at "+c.nodes[0].Folder)
	assert.Equal(t, []string{"held", "idle"}, packs(), "nothing goes in vain")
	require.NoError(t, send("large", 14))
	assert.Equal(t, []string{"held", "large"}, packs())

	require.NoError(t, c.Register(t.Context(), "large", node.Job{Inputs: []node.Input{{Pack: "large", Path: "data"}}}))
	_, err := c.nodes[0].Enter(t.Context(), agent.Entry{Hook: node.Hook{Job: "large"}, Here: t.TempDir()})
	require.Error(t, err)
	assert.Regexp(t, "got no folder on pod head: there is no room for 14 MiB more.*ephemeral-storage", err.Error())
}

func TestJobFindsTheImagesFilesAndWritesItsOwn(t *testing.T) {
	c, image := newCluster(t, 0), t.TempDir()
	texts := map[string]string{"train.py": "code", "conf/base.yaml": "base", "out/old": "old", "env/pyvenv.cfg": "", "huge": ""}
	write(t, image, texts)
	require.NoError(t, errors.Join(os.Symlink("conf", image+"/near"), os.Symlink("../data", image+"/far"), os.Truncate(image+"/huge", 1<<30)))
	c.register("job", nil)
	outfit := c.enterAs(0, agent.Entry{Hook: node.Hook{Job: "job"}, Process: os.Getpid(), Here: image})
	assert.Equal(t, map[string]string{
		"train.py": "code", "conf/base.yaml": "base", "out/old": "old", "near": "-> conf", "far": "-> " + filepath.Dir(image) + "/data",
		"env": "-> " + image + "/env", "huge": "-> " + image + "/huge",
	}, textsIn(t, outfit.Folder))
	assert.Equal(t, filepath.Dir(outfit.Folder)+"/tmp", string(outfit.Variables["TMPDIR"]))
	assert.DirExists(t, string(outfit.Variables["TMPDIR"]))

	write(t, outfit.Folder, map[string]string{"near/base.yaml": "changed", "out/new": "new"})
	assert.Equal(t, map[string]string{"base.yaml": "base"}, textsIn(t, image+"/conf"))
	_, output := c.seal("job")
	assert.Equal(t, map[string]string{"old": "old", "new": "new"}, output)

	require.NoError(t, c.Register(t.Context(), "whole", node.Job{Outputs: []string{"."}}))
	write(t, c.enterAs(0, agent.Entry{Hook: node.Hook{Job: "whole"}, Process: os.Getpid(), Here: image}).Folder,
		map[string]string{"conf/run.yaml": "run"})
	_, output = c.seal("whole")
	assert.Equal(t, map[string]string{"conf/run.yaml": "run"}, output)
}

func TestWorkingDirectoryOnAVolumeIsNeverCopied(t *testing.T) {
	volume := t.TempDir()
	write(t, volume, map[string]string{"team/train.py": "code"})
	c, here := newCluster(t, 0, func(config *agent.Config) { config.Volumes = []string{volume} }), volume+"/team"
	assert.Equal(t, here, c.enterAs(0, agent.Entry{Hook: node.Hook{Job: "plain", Plain: true}, Here: here}).Folder)
	c.register("files", nil)
	outfit := c.enterAs(0, agent.Entry{Hook: node.Hook{Job: "files"}, Here: here})
	assert.Equal(t, map[string]string{"train.py": "-> " + here + "/train.py"}, textsIn(t, outfit.Folder))
	assert.Equal(t, outfit.Folder, string(outfit.Variables["PYTHONPATH"]))
}

func TestFaultReachesAHeadThatWasAway(t *testing.T) {
	c := newCluster(t, 1, func(config *agent.Config) { config.Head.Patience = 0 })
	c.register("job", nil)
	c.ray.Refuse(node.Prefix, http.StatusBadGateway)
	_, err := c.nodes[1].Enter(t.Context(), agent.Entry{Hook: node.Hook{Job: "job"}})
	require.Error(t, err)
	c.ray.Intercept(nil)
	c.eventually(func(collect *assert.CollectT) {
		status, _ := c.Status(t.Context(), "job")
		assert.Contains(collect, status.Fault, "got no folder on pod worker-1: the node agent does not answer")
	})
}

func TestHeadAsksForTheToken(t *testing.T) {
	server := httptest.NewServer(newCluster(t, 0).nodes[0].Handler())
	defer server.Close()
	for _, token := range []string{"", "wrong"} {
		assert.True(t, node.IsUnauthorized(node.Client{URL: server.URL, Token: token}.Dismiss(t.Context(), "job", node.Dismissal{})))
	}
}

func TestTwoPodsCannotShareAVolume(t *testing.T) {
	_, err := agent.Start(t.Context(), agent.Config{Folder: newCluster(t, 0).nodes[0].Folder})
	assert.ErrorContains(t, err, "must be each pod's own")
}

func FuzzValueReachesTheShellAsItIs(f *testing.F) {
	for _, value := range []string{"", "it's", `'\'' $HOME $(false) "`, "two\nlines\n", "\xff\x01\x7f`"} {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		if strings.Contains(value, "\x00") || len(value) > 100_000 {
			t.Skip()
		}
		command := exec.CommandContext(t.Context(), "bash", "-c", `start=$(cat) && eval "$start" && exec printenv VALUE`)
		command.Stdin = strings.NewReader(agent.Outfit{Folder: "/", Variables: node.Variables{"VALUE": []byte(value)}}.Script())
		printed, err := command.Output()
		require.NoError(t, err)
		assert.Equal(t, value+"\n", string(printed))
	})
}

// FuzzRequest sends the head two requests of any kind. It must not fall over, nor write outside its own folders.
func FuzzRequest(f *testing.F) {
	f.Add("PUT /jobs/a", `{"outputs": ["out", "."], "variables": {"A": "Yg=="}}`, "POST /jobs/a/seal", "")
	f.Add("PUT /jobs/a", `{"inputs": [{"pack": "../../x", "path": "../y"}]}`, "POST /jobs/a/nodes/n", `{"state": 2, "number": 1}`)
	f.Add("PUT /jobs/a/uploads/u?offset=0&length=3&least=3", "tar", "PUT /jobs/a/nodes/n/changes", `{"upload": "u", "size": 3, "number": 1}`)
	f.Add("PUT /jobs/..%2f..%2fa/uploads/u?offset=0&length=0", "", "PUT /jobs/a/packs/..%2fp", `{"upload": "u"}`)
	f.Add("POST /runs/r/traces", `{"kind": "folder", "name": "Lw=="}`, "POST /survey", `{"id": "1", "ended": ["r"], "keep": ["~"]}`)
	f.Add("POST /jobs/a/admit", `{"run": "r", "counted": true}`, "POST /nodes/n", `{"order": "1", "findings": {"left": {"r": ""}}}`)
	f.Add("POST /jobs/a/dismiss", "{}", "GET /jobs/a/outputs/-1?offset=9&length=9", "")
	f.Fuzz(func(t *testing.T, first, firstBody, second, secondBody string) {
		head := newCluster(t, 0, func(config *agent.Config) { config.Limit = 64 << 20 }).nodes[0]
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		for _, asked := range [][2]string{{first, firstBody}, {second, secondBody}} {
			method, path, _ := strings.Cut(asked[0], " ")
			if request, err := http.NewRequestWithContext(ctx, method, "http://head"+node.Prefix+path, strings.NewReader(asked[1])); err == nil {
				request.Header.Set(node.TokenHeader, head.Head.Token)
				request.Header.Set(node.ChecksumHeader, node.Checksum([]byte(asked[1])))
				head.Handler().ServeHTTP(httptest.NewRecorder(), request)
			}
		}
		for folder, want := range map[string]int{head.Folder: 3, filepath.Dir(head.Folder): 1} {
			entries, err := os.ReadDir(folder)
			require.NoError(t, err)
			assert.Len(t, entries, want)
		}
	})
}
