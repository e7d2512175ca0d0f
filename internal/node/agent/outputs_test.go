package agent_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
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
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/files/parts"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/node/agent"
)

// operation is what a program may do to the names below a folder. It may fail, as on any file system.
func operation(t *rapid.T) func(folder string) error {
	names := rapid.SampledFrom([]string{"a", "b", "d", "d/a", "d/e", "d/e/\xff", "f/a", ""})
	first, second, text := names.Draw(t, "name"), names.Draw(t,
		"other"), rapid.SampledFrom([]string{"", "one", "two", "three"}).Draw(t, "text")
	action := rapid.SampledFrom([]string{"write", "write", "append", "mkdir", "delete", "rename", "link", "chmod"}).Draw(t, "action")
	return func(folder string) error {
		name := filepath.Join(folder, first)
		switch action {
		case "write", "append":
			_ = os.MkdirAll(filepath.Dir(name), 0o750)
			file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|map[string]int{"write": os.O_TRUNC, "append": os.O_APPEND}[action], 0o600)
			if err == nil {
				_, _ = file.WriteString(text)
				return file.Close()
			}
			return err
		case "mkdir":
			return os.MkdirAll(name, 0o750)
		case "delete":
			return os.RemoveAll(name)
		case "link":
			return os.Symlink("nowhere/"+text, filepath.Join(folder, "d", "link"))
		case "chmod":
			return os.Chmod(name, 0o710) //nolint:gosec // it may be a folder
		}
		return os.Rename(name, filepath.Join(folder, second))
	}
}

// stateOf returns all that a program could tell of a tree, but for times.
func stateOf(t require.TestingT, location string) map[string]string {
	entries, err := files.Scan(location)
	if files.IsAbsent(err) {
		return nil
	}
	require.NoError(t, err)
	state := textsOf(t, files.From(entries))
	for _, entry := range entries {
		state[entry.Name] += " " + entry.Mode.String()
	}
	return state
}

// eachJob has each case draw the nodes of a new job, and gives it the output on each.
func eachJob(t *testing.T, c *cluster, check func(t *rapid.T, job string, outputs map[int]string, node *rapid.Generator[int])) {
	var jobs int
	rapid.Check(t, func(t *rapid.T) {
		jobs++
		job := "job-" + strconv.Itoa(jobs)
		c.register(job, rapid.MapOf(rapid.SampledFrom([]string{"a", "d/a"}), rapid.Just("given")).Draw(t, "given"))
		numbers, outputs := rapid.SliceOfNDistinct(rapid.IntRange(0, 3), 1, 4, rapid.ID).Draw(t, "nodes"), map[int]string{}
		check(t, job, outputs, rapid.Map(rapid.SampledFrom(numbers), func(number int) int {
			if outputs[number] == "" {
				outfit := c.enterAs(number, agent.Entry{Hook: node.Hook{Job: job}, Process: os.Getpid(), Raylet: os.Getpid()})
				outputs[number] = filepath.Join(outfit.Folder, "out")
			}
			return number
		}))
		require.NoError(t, c.Dismiss(t.Context(), job, node.Dismissal{}))
		c.awaitNothingOf(job)
	})
}

func TestTasksThatFollowEachOtherSeeOneFolder(t *testing.T) {
	c, top := newCluster(t, 3, func(config *agent.Config) { config.Tick = time.Millisecond }), t.TempDir()
	eachJob(t, c, func(t *rapid.T, job string, outputs map[int]string, anyNode *rapid.Generator[int]) {
		alone := filepath.Join(top, job)
		if given, err := files.Scan(outputs[anyNode.Draw(t, "driver")]); err == nil {
			require.NoError(t, files.Unpack(alone, files.From(given)))
		}
		for range rapid.IntRange(0, 8).Draw(t, "tasks") {
			number := anyNode.Draw(t, "node")
			require.Equal(t, stateOf(t, alone), stateOf(t, outputs[number]))
			for range rapid.IntRange(1, 4).Draw(t, "operations") {
				do := operation(t)
				require.Equal(t, do(alone) == nil, do(outputs[number]) == nil)
			}
			c.sync(number, job)
		}
		output, got := c.seal(job)
		assert.Empty(t, output.Problem)
		if stateOf(t, alone) != nil {
			assert.Equal(t, textsIn(t, alone), got)
		}
	})
}

func TestTasksThatRaceEndUpSeeingOneFolder(t *testing.T) {
	c := newCluster(t, 3, func(config *agent.Config) { config.Tick = time.Millisecond })
	eachJob(t, c, func(t *rapid.T, job string, outputs map[int]string, anyNode *rapid.Generator[int]) {
		for range rapid.IntRange(1, 20).Draw(t, "operations") {
			number := anyNode.Draw(t, "node")
			if _ = operation(t)(outputs[number]); rapid.IntRange(0, 5).Draw(t, "ends") == 0 {
				c.sync(number, job)
			}
		}
		var states []map[string]string
		// What the hub gives back to one node can be news for another.
		for range 2 {
			for number := range outputs {
				c.sync(number, job)
			}
		}
		for _, output := range outputs {
			states = append(states, stateOf(t, output))
			require.Equal(t, states[0], states[len(states)-1])
		}
	})
}

func TestFirstWorkerThatDeletesAnOutputAtOnceDeletesItsFoldersEverywhere(t *testing.T) {
	c := newCluster(t, 2, byTasksOnly)
	c.register("job", map[string]string{"a": "given", "d/a": "given"})
	require.NoError(t, os.RemoveAll(filepath.Join(c.enter(1, "job"), "out")))
	c.sync(1, "job")
	assert.Empty(t, stateOf(t, filepath.Join(c.enter(2, "job"), "out")))
}

func TestWritesThatNothingHasOrdered(t *testing.T) {
	const differs = `"out/x" differs between pod worker-1 and pod worker-2; give each task a file of its own`
	for name, c := range map[string]struct{ first, second, want, problem string }{
		"the same bytes":        {"echo a >x", "echo a >x", "map[given:given x:a\n]", ""},
		"different bytes":       {"echo a >x", "echo b >x", "", differs},
		"a file and a folder":   {"echo a >x", "mkdir x; touch x/y", "", differs},
		"a folder and a file":   {"mkdir x; touch x/y", "echo a >x", "", differs},
		"written, then deleted": {"echo a >given", "rm given", "map[given:a\n]", ""},
		"deleted, then written": {"rm given", "echo a >given", "map[given:a\n]", ""},
		"into a deleted folder": {"rm -r ../out", "echo a >x", "map[x:a\n]", ""},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := newCluster(t, 2, byTasksOnly)
			cluster.register("job", map[string]string{"given": "given"})
			folders := []string{cluster.enter(1, "job"), cluster.enter(2, "job")}
			for i, script := range []string{c.first, c.second} {
				command := exec.CommandContext(t.Context(), "sh", "-ec", script)
				command.Dir = filepath.Join(folders[i], "out")
				require.NoError(t, command.Run())
			}
			cluster.sync(1, "job")
			cluster.sync(2, "job")
			output, texts := cluster.seal("job")
			if assert.Equal(t, c.problem, output.Problem); c.problem == "" {
				assert.Equal(t, c.want, fmt.Sprint(texts))
			}
		})
	}
}

func TestFileThatIsStillOpenWhenAnothersArrivesIsJudgedOnceItIsWhole(t *testing.T) {
	for text, agrees := range map[string]bool{"same": true, "else": false} {
		c := newCluster(t, 2, byTasksOnly)
		c.register("job", map[string]string{"given": "given"})
		first, second := c.enter(1, "job"), c.enter(2, "job")
		open, err := os.Create(filepath.Join(second, "out/x"))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(first, "out/x"), []byte("same"), 0o600))
		c.sync(1, "job")
		_, err = open.WriteString(text)
		require.NoError(t, errors.Join(err, open.Close()))
		c.sync(2, "job")
		output, texts := c.seal("job")
		if assert.Equal(t, agrees, output.Problem == "", output.Problem); agrees {
			assert.Equal(t, "same", texts["x"])
		}
	}
}

func TestOpenFileTravelsWithItsOwnWritersTasksAndStaysThatWritersFile(t *testing.T) {
	c := newCluster(t, 1, byTasksOnly)
	c.register("job", map[string]string{"log": ""})
	head, worker := c.enter(0, "job"), c.enter(1, "job")
	log, err := os.OpenFile(filepath.Join(worker, "out/log"), os.O_WRONLY|os.O_APPEND, 0)
	require.NoError(t, err)
	_, _ = log.WriteString("one ")
	c.sync(1, "job")
	assert.Empty(t, textsIn(t, head)["out/log"], "another task has ended")
	require.NoError(t, c.nodes[1].Sync("job", os.Getpid()))
	assert.Equal(t, "one ", textsIn(t, head)["out/log"])

	write(t, head, map[string]string{"out/log": "one two "})
	c.sync(0, "job")
	_, _ = log.WriteString("three")
	require.NoError(t, log.Close())
	c.sync(1, "job")
	assert.Equal(t, "one two three", textsIn(t, head)["out/log"])
}

func TestProcessCanTellWithoutAskingThatAllNodesHaveItsFiles(t *testing.T) {
	c := newCluster(t, 1, byTasksOnly)
	c.register("job", nil)
	c.enter(0, "job")
	folder := c.enter(1, "job")
	mustAsk := func() bool {
		var polled []unix.PollFd
		for _, descriptor := range c.nodes[1].Hooked("job", false) {
			polled = append(polled, unix.PollFd{Fd: int32(descriptor), Events: unix.POLLIN}) //nolint:gosec // a descriptor
		}
		// A signal may interrupt it.
		ready, err := unix.Poll(polled, 0)
		for err != nil {
			ready, err = unix.Poll(polled, 0)
		}
		return ready > 0
	}
	for _, name := range []string{"out/a/b", "out/a/c"} {
		c.sync(1, "job")
		require.False(t, mustAsk())
		write(t, folder, map[string]string{name: "x"})
		require.True(t, mustAsk())
	}
}

func TestWriterThatNoHookHoldsBackFailsOnlyAJobOnSeveralNodes(t *testing.T) {
	for workers, problem := range []string{"", "use sharedStorage or files.byReference"} {
		c := newCluster(t, workers)
		c.register("job", nil)
		outfit, err := c.nodes[0].Enter(t.Context(), agent.Entry{Hook: node.Hook{Job: "job"}, Process: os.Getpid(), Here: t.TempDir()})
		require.NoError(t, err)
		c.nodes[0].Hooked("job", false)
		if write(t, outfit.Folder, map[string]string{"out": "x"}); workers > 0 {
			c.enter(1, "job")
		}
		output, _ := c.seal("job")
		assert.Equal(t, problem == "", output.Problem == "")
		assert.Contains(t, output.Problem, problem)
	}
}

func TestNothingIsCopiedOnASharedVolume(t *testing.T) {
	volume := t.TempDir()
	c := newCluster(t, 1, func(config *agent.Config) { config.Shared = volume })
	c.register("job", map[string]string{"given": "input"})
	folder := c.enter(0, "job")
	require.Equal(t, folder, c.enter(1, "job"))
	own := c.enterAs(1, agent.Entry{Hook: node.Hook{Job: "job"}, Process: os.Getpid(), Image: t.TempDir(),
		Downloaded: "gcs://_ray_pkg_1.zip"}).Folder
	write(t, own, map[string]string{"out/task": "x"})
	_, texts := c.seal("job")
	assert.Equal(t, map[string]string{"given": "input", "task": "x"}, texts)
	require.NoError(t, c.Dismiss(t.Context(), "job", node.Dismissal{}))
	c.eventually(func(t *assert.CollectT) { assert.NoDirExists(t, filepath.Join(volume, "job")) })
}

func TestMissingOutputComesWithWhatIsThereInstead(t *testing.T) {
	c := newCluster(t, 0)
	c.register("job", nil)
	write(t, c.enter(0, "job"), map[string]string{"output/model": "x"})
	output, _ := c.seal("job")
	assert.Equal(t, []string{"output"}, output.Beside)
}

func TestLostNodeIsDoubtedUnlessItHadNothingLeft(t *testing.T) {
	for ended, want := range map[bool]string{true: "", false: "pod worker-1 was lost while it may have had files that it had not sent"} {
		c := newCluster(t, 1, func(config *agent.Config) { config.Silence = 100 * time.Millisecond })
		var cut atomic.Bool
		var reports atomic.Int64
		c.ray.Intercept(func(w http.ResponseWriter, request *http.Request, next http.Handler) {
			if fromNode := strings.Contains(request.URL.Path, "/nodes/"); fromNode && cut.Load() {
				http.Error(w, "cut off", http.StatusBadGateway)
			} else if next.ServeHTTP(w, request); fromNode && request.Method == http.MethodPost {
				reports.Add(1)
			}
		})
		c.register("job", nil)
		id, end := c.process()
		write(t, c.enterAs(1, agent.Entry{Hook: node.Hook{Job: "job"}, Process: id, Raylet: os.Getpid()}).Folder,
			map[string]string{"out/shard": "rows"})
		if c.awaitSent("job", "rows"); ended {
			end()
			// It has joined, become busy, and settled.
			c.eventually(func(t *assert.CollectT) { assert.EqualValues(t, 3, reports.Load()) })
		}
		cut.Store(true)
		output, texts := c.seal("job")
		assert.Equal(t, want, output.Problem)
		if ended {
			assert.Equal(t, map[string]string{"shard": "rows"}, texts)
		}
	}
}

func TestNodeThatLeavesSendsOnlyWholeFiles(t *testing.T) {
	for name, c := range map[string]struct {
		told, retried bool
		problem       string
	}{
		"told to end":                {true, false, `"out/half" was still being written on pod worker-1`},
		"its raylet has died":        {false, false, `"out/half" was still being written on pod worker-1`},
		"another node has run again": {true, true, ""},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := newCluster(t, 2)
			cluster.register("job", nil)
			worker, _ := cluster.process()
			raylet, endRaylet := cluster.process()
			folder := cluster.enterAs(1, agent.Entry{Hook: node.Hook{Job: "job"}, Process: worker, Raylet: raylet}).Folder
			require.NoError(t, os.Mkdir(filepath.Join(folder, "out"), 0o750))
			half, err := os.Create(filepath.Join(folder, "out/half"))
			require.NoError(t, err)
			_, err = half.WriteString("the first half")
			require.NoError(t, err)
			write(t, folder, map[string]string{"out/whole": "all of it"})
			if c.told {
				cluster.nodes[1].LastLook()
			} else {
				cluster.awaitSent("job", "all of it")
			}
			endRaylet()
			require.NoError(t, half.Close())
			cluster.nodes[1].LastLook()
			cluster.nodes[1].Leave(t.Context())
			_, err = cluster.nodes[1].Enter(t.Context(), agent.Entry{Hook: node.Hook{Job: "job"}, Process: worker})
			assert.ErrorContains(t, err, "is ending")

			want := map[string]string{"whole": "all of it"}
			if c.retried {
				want["half"] = "both halves"
				write(t, cluster.enter(2, "job"), map[string]string{"out/half": want["half"]})
			}
			output, texts := cluster.seal("job")
			assert.Equal(t, want, texts)
			assert.Equal(t, c.problem, strings.TrimSuffix(output.Problem, ", which could not send it whole"))
			assert.False(t, output.Conflict)
		})
	}
}

func TestTransfersSurviveBrokenConnectionsAndDamage(t *testing.T) {
	c := newCluster(t, 1)
	var seen sync.Map
	var harmed atomic.Int64
	c.ray.Intercept(func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		tries, _ := seen.LoadOrStore(request.Method+request.URL.String(), new(atomic.Int64))
		isPart := request.URL.Query().Has("offset")
		if request.Method == http.MethodPut && strings.HasSuffix(request.URL.Path, "/changes") {
			// Each try has a number of its own.
			tries, _ = seen.LoadOrStore(request.URL.Path, new(atomic.Int64))
			isPart = true
		}
		switch try := tries.(*atomic.Int64).Add(1); {
		case try == 1 && request.Method != http.MethodGet:
			// The request has had its effect, and its answer is lost.
			if !isPart {
				next.ServeHTTP(httptest.NewRecorder(), request)
			}
			panic(http.ErrAbortHandler)
		case try > 2 || !isPart:
			next.ServeHTTP(w, request)
			return
		case request.Method == http.MethodPut:
			body, _ := io.ReadAll(request.Body)
			body[len(body)/2]++
			request.Body = io.NopCloser(bytes.NewReader(body))
			next.ServeHTTP(w, request)
		default:
			answer := httptest.NewRecorder()
			next.ServeHTTP(answer, request)
			maps.Copy(w.Header(), answer.Header())
			body := answer.Body.Bytes()
			body[len(body)/2]++
			_, _ = w.Write(body[:len(body)/int(try)])
		}
		harmed.Add(1)
	})
	data := make([]byte, 2*parts.Size+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	c.register("job", map[string]string{"given": string(data)})
	folder := filepath.Join(c.enter(1, "job"), "out")
	require.NoError(t, os.Rename(filepath.Join(folder, "given"), filepath.Join(folder, "back")))
	output, texts := c.seal("job")
	assert.Empty(t, output.Problem)
	assert.True(t, len(texts) == 1 && texts["back"] == string(data))
	assert.GreaterOrEqual(t, harmed.Load(), int64(13))
}

func TestFileThatIsWrittenAgainAndAgainTakesRoomOnce(t *testing.T) {
	c := newCluster(t, 1)
	c.register("job", nil)
	folder := c.enter(1, "job")
	for i := range 5 {
		write(t, folder, map[string]string{"out": "checkpoint " + strconv.Itoa(i)})
		c.awaitSent("job", "checkpoint "+strconv.Itoa(i))
	}
	_, texts := c.seal("job")
	assert.Equal(t, map[string]string{".": "checkpoint 4"}, texts)
	assert.Len(t, textsIn(t, filepath.Join(c.nodes[0].Folder, "jobs/job")), 1)
}

func TestTaskWithAWorkingDirOfItsOwnHasInputsAndGivesOutputs(t *testing.T) {
	c := newCluster(t, 1)
	c.register("job", map[string]string{"given": "input"})
	shared := filepath.Join(t.TempDir(), "_ray_pkg_1")
	write(t, shared, map[string]string{"lib.py": "code"})
	outfit := c.enterAs(1, agent.Entry{Hook: node.Hook{Job: "job"}, Process: os.Getpid(), Image: t.TempDir(), Here: shared,
		Downloaded: "gcs://_ray_pkg_1.zip", PythonPath: shared + ":/image"})
	assert.Equal(t, outfit.Folder+":/image", string(outfit.Variables["PYTHONPATH"]))
	assert.Equal(t, map[string]string{"lib.py": "code", "out/given": "input"}, textsIn(t, outfit.Folder))
	write(t, outfit.Folder, map[string]string{"out/own": "task"})
	write(t, filepath.Join(c.nodes[1].Folder, "jobs/job/work"), map[string]string{"out/main": "task"})
	_, texts := c.seal("job")
	assert.Equal(t, map[string]string{"given": "input", "own": "task", "main": "task"}, texts)
	assert.Len(t, textsIn(t, shared), 1)
}

func TestWriteIntoAFolderThatWasNeverMadeIsNotLostInSilence(t *testing.T) {
	c := newCluster(t, 1)
	c.register("job", nil)
	c.enterAs(1, agent.Entry{Hook: node.Hook{Job: "job", WorkingDir: "s3://bucket/job.zip"}, Process: os.Getpid(),
		Downloaded: "s3://bucket/task.zip"})
	write(t, filepath.Join(c.nodes[1].Folder, "jobs/job/work"), map[string]string{"out/absolute": "task"})
	output, _ := c.seal("job")
	assert.Contains(t, output.Problem, "give it relative paths")
}
