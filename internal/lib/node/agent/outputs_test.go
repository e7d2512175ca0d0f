package agent_test

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/rayshare/rayshare/internal/lib/node"
	"github.com/rayshare/rayshare/internal/lib/node/agent"
	"github.com/rayshare/rayshare/internal/lib/parts"
)

// modelNode is a node's files, and the names that the job has written there.
type modelNode struct {
	texts   map[string]string
	written map[string]bool
}

// modelMerge is the manual's table, name by name.
func modelMerge(given map[string]string, nodes []modelNode, names []string) (want map[string]string, conflicts []string) {
	want = map[string]string{}
	for _, name := range names {
		original, kept := given[name]
		versions := map[string]bool{}
		for _, n := range nodes {
			text, has := n.texts[name]
			if kept = kept && has; has && n.written[name] {
				versions[text] = true
			}
		}
		if _, wasGiven := given[name]; wasGiven && len(versions) > 1 {
			delete(versions, original)
		}
		for text := range versions {
			want[name] = text
		}
		if len(versions) > 1 {
			conflicts = append(conflicts, name)
		} else if len(versions) == 0 && kept {
			want[name] = original
		}
	}
	return want, conflicts
}

func TestOutputIsWhatTheModelSays(t *testing.T) {
	c := newCluster(t, 3, func(config *agent.Config) { config.Tick = time.Millisecond })
	names := []string{"a", "b", "d/a", "d/e/\xff"}
	name, text := rapid.SampledFrom(names), rapid.SampledFrom([]string{"", "one", "two", "three"})
	var jobs int
	rapid.Check(t, func(t *rapid.T) {
		jobs++
		job, given := "job-"+strconv.Itoa(jobs), rapid.MapOf(name, text).Draw(t, "given")
		c.register(job, given)
		var folders []string
		var model []modelNode
		for _, number := range rapid.SliceOfNDistinct(rapid.IntRange(0, 3), 1, 4, rapid.ID).Draw(t, "nodes") {
			outfit := c.enterAs(number, agent.Entry{Hook: node.Hook{Job: job}, Process: os.Getpid(), Raylet: os.Getpid()})
			folders, model = append(folders, filepath.Join(outfit.Folder, "out")), append(model, modelNode{maps.Clone(given), map[string]bool{}})
		}
		for step := range rapid.IntRange(0, 12).Draw(t, "steps") {
			i, first := rapid.IntRange(0, len(model)-1).Draw(t, "node"), name.Draw(t, "name")
			n, folder := model[i], folders[i]
			_, has := n.texts[first]
			switch action := rapid.SampledFrom([]string{"write", "write", "delete", "rename", "delete the folder", "wait"}).Draw(t, "action"); {
			case action == "write":
				n.texts[first], n.written[first] = text.Draw(t, "text"), true
				write(t, folder, map[string]string{first: n.texts[first]})
			case action == "delete" && has:
				delete(n.texts, first)
				require.NoError(t, os.Remove(filepath.Join(folder, first)))
			case action == "rename" && has && first != "b":
				n.texts["b"], n.written["b"] = n.texts[first], true
				delete(n.texts, first)
				require.NoError(t, os.Rename(filepath.Join(folder, first), filepath.Join(folder, "b")))
			case action == "delete the folder":
				maps.DeleteFunc(n.texts, func(name, _ string) bool { return strings.HasPrefix(name, "d/") })
				require.NoError(t, os.RemoveAll(filepath.Join(folder, "d")))
			case action == "wait" && !strings.HasPrefix(folder, c.nodes[0].Folder):
				// What follows then changes what the head has already.
				mark := fmt.Sprintf("mark %d;", step)
				write(t, folder, map[string]string{"mark": mark})
				c.awaitSent(job, mark)
				require.NoError(t, os.Remove(filepath.Join(folder, "mark")))
			}
		}
		want, conflicts := modelMerge(given, model, names)
		output, got := c.seal(job)
		if assert.Equal(t, len(conflicts) > 0, output.Conflict, output.Problem); len(conflicts) == 0 {
			assert.Equal(t, want, got)
			assert.Empty(t, output.Problem)
		} else {
			assert.True(t, slices.ContainsFunc(conflicts, func(name string) bool { return strings.Contains(output.Problem, strings.ToValidUTF8("out/"+name, "?")) }), output.Problem)
		}
		require.NoError(t, c.Release(t.Context(), job, node.Release{}))
		c.awaitNothingOf(job)
	})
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
		write(t, c.enterAs(1, agent.Entry{Hook: node.Hook{Job: "job"}, Process: id, Raylet: os.Getpid()}).Folder, map[string]string{"out/shard": "rows"})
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
	assert.GreaterOrEqual(t, harmed.Load(), int64(18))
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
	assert.Len(t, textsIn(t, filepath.Join(c.nodes[0].Folder, "jobs/job/uploads")), 1)
}

func TestTaskWithAWorkingDirOfItsOwnHasInputsAndGivesOutputs(t *testing.T) {
	c := newCluster(t, 1)
	c.register("job", map[string]string{"given": "input"})
	shared := filepath.Join(t.TempDir(), "_ray_pkg_1")
	write(t, shared, map[string]string{"lib.py": "code"})
	outfit := c.enterAs(1, agent.Entry{Hook: node.Hook{Job: "job"}, Process: os.Getpid(), Image: t.TempDir(), Here: shared, Downloaded: "gcs://_ray_pkg_1.zip", PythonPath: shared + ":/image"})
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
	c.enterAs(1, agent.Entry{Hook: node.Hook{Job: "job", WorkingDir: "s3://bucket/job.zip"}, Process: os.Getpid(), Downloaded: "s3://bucket/task.zip"})
	write(t, filepath.Join(c.nodes[1].Folder, "jobs/job/work"), map[string]string{"out/absolute": "task"})
	output, _ := c.seal("job")
	assert.Contains(t, output.Problem, "give it relative paths")
}
