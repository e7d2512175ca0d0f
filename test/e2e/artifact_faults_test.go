//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// withArtifacts starts a workflow of one counted job.
func (s *scenario) withArtifacts(l *ledger, pool, command, artifacts string) *wfv1.Workflow {
	return s.submit(pool, oneStep("entrypoint: |", "  "+l.write("ran")+" && "+command)+indent(4, artifacts))
}

func s3At(endpoint, secret string) string {
	return fmt.Sprintf(`s3: {endpoint: "%s", insecure: true, bucket: artifacts, key: "{{workflow.name}}/x", `+
		"accessKeySecret: {name: lab-stores, key: user}, secretKeySecret: %s}", endpoint, secret)
}

func TestSoakStoreThatFailsIsNamedAndNothingPassesAsStored(t *testing.T) {
	t.Parallel()
	down, wrong := s3At(nodeAddress+":8334", "{name: lab-stores, key: password}"), s3At(storeAddress, "{name: tracking, key: token}")
	for name, c := range map[string]struct {
		artifacts string
		phase     wfv1.NodePhase
		runs      int
		message   string
	}{
		"down, in": {"inputs: {artifacts: [{name: data, path: data, " + down + "}]}", wfv1.NodeError, 0,
			"input artifact data could not be loaded: .*connection refused"},
		"down, out": {"outputs: {artifacts: [{name: model, path: model, " + down + "}]}", wfv1.NodeError, 1,
			"succeeded, but output artifact model could not be stored: .*connection refused"},
		"wrong, in": {"inputs: {artifacts: [{name: data, path: data, " + wrong + "}]}", wfv1.NodeError, 0,
			"input artifact data could not be loaded: .*signature"},
		"wrong, out": {"outputs: {artifacts: [{name: model, path: model, " + wrong + "}]}", wfv1.NodeError, 1,
			"output artifact model could not be stored: .*signature"},
		"not there": {"inputs: {artifacts: [{name: data, path: data, s3: {key: nowhere}}]}", wfv1.NodeError, 0,
			"input artifact data could not be loaded: the store does not have it"},
		"not written": {"outputs: {artifacts: [{name: other, path: other}]}", wfv1.NodeFailed, 1,
			`succeeded, but did not write the output artifact other at "other"`},
		"absolute": {"outputs: {artifacts: [{name: model, path: /tmp/model}]}", wfv1.NodeFailed, 0,
			`outputs.artifacts\[model\].path: must be relative.*write "model"`},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallel(t)
			l := s.ledger()
			wf := s.withArtifacts(l, commonPool, "touch model", c.artifacts)
			node := s.awaitEnd(wf, wfv1.WorkflowPhase(c.phase))[0]
			assert.Regexp(t, c.message, node.Message)
			assert.NotContains(t, node.Message, "example-token")
			assert.Empty(t, node.Outputs.GetArtifacts())
			assert.Len(t, l.lines(), c.runs)
		})
	}
}

func TestSoakInputTooLargeForTheDiskIsRefusedBeforeItIsRead(t *testing.T) {
	s := parallel(t)
	l := s.ledger()
	file, err := os.Create(filepath.Join(t.TempDir(), "sparse"))
	require.NoError(t, err)
	require.NoError(t, errors.Join(file.Truncate(8<<40), file.Close()))
	var requests atomic.Int64
	port := s.serve(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		requests.Add(1)
		w.Header().Set("ETag", `"one"`)
		http.ServeFile(w, request, file.Name())
	}))
	wf := s.withArtifacts(l, commonPool, "true",
		fmt.Sprintf(`inputs: {artifacts: [{name: data, path: data, http: {url: "http://%s:%d"}}]}`, nodeAddress, port))
	assert.Regexp(t, "there is no room for 8.0 TiB more: .*files.byReference", s.awaitEnd(wf, wfv1.WorkflowError)[0].Message)
	assert.Less(t, requests.Load(), int64(20))
	assert.Empty(t, l.lines())
}

func TestSoakMoverThatIsKilledHalfWay(t *testing.T) {
	t.Parallel()
	for kills, message := range map[int64]string{1: "succeeded on cluster",
		3: "the submitter ended before it had stored the artifacts: .*exited with code 137"} {
		t.Run(fmt.Sprint(kills, " times"), func(t *testing.T) {
			s := parallel(t)
			l := s.ledger()
			const size = 80 << 20
			var uploads, whole atomic.Int64
			halfWay := make(chan struct{}, kills)
			port := s.serve(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
				read, _ := io.CopyN(io.Discard, request.Body, size/2)
				if uploads.Add(1) <= kills {
					halfWay <- struct{}{}
					<-t.Context().Done()
				} else if rest, err := io.Copy(io.Discard, request.Body); err == nil {
					whole.Store(read + rest)
				}
			}))
			wf := s.withArtifacts(l, commonPool, fmt.Sprint("head -c ", size, " /dev/urandom >model"),
				fmt.Sprintf(`outputs: {artifacts: [{name: model, path: model, archive: {none: {}}, http: {url: "http://%s:%d/model"}}]}`,
					nodeAddress, port))
			for range kills {
				s.eventually("half is uploaded", func(c *assert.CollectT) { assert.NotEmpty(c, halfWay) })
				<-halfWay
				s.signal(submitterOf(wf), syscall.SIGKILL)
			}
			succeeded, _ := s.ends(wf)
			node := pluginNodes(wf)[0]
			assert.Regexp(t, message, node.Message)
			assert.Equal(t, kills == 1, succeeded)
			assert.Equal(t, succeeded, whole.Load() == size)
			assert.Equal(t, succeeded, len(node.Outputs.GetArtifacts()) == 1)
			assert.Len(t, l.lines(), 1)
		})
	}
}

// awaitFetch freezes the node agent of a worker that has the job's output, and so holds up the step.
func (s *scenario) awaitFetch(l *ledger, wf *wfv1.Workflow) record {
	r := l.awaitRan(s.awaitRunning(wf))
	signalAll(s.nodeAgentOf(workerOf(r.Cluster)), syscall.SIGSTOP)
	l.open("frozen")
	s.awaitMessage(wf, "to send its files")
	return r
}

func TestSoakFetchThatIsCutShort(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		harm           func(*scenario, *wfv1.Workflow, record)
		phase, message string
	}{
		"the head is lost": {func(s *scenario, _ *wfv1.Workflow, r record) { require.True(s, s.destroy(headOf(r.Cluster))) },
			"Error", "succeeded, but its output artifacts could not be fetched from the cluster: .*head pod .* was deleted"},
		"the step is cancelled": {func(s *scenario, wf *wfv1.Workflow, _ record) { s.run("argo", "stop", wf.Name) },
			"Failed", "Stop.*had succeeded, but its files were not yet stored|ended while the job was still wanted.*not yet stored"},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallel(t)
			l := s.ledger()
			wf := s.submit(s.pool, oneStep("sharing: {idleTimeout: 0s}",
				onNodes(`ray.get(on(0, write, "out", "task"))`, fmt.Sprintf("sh(%q)", l.write("ran")+" && "+l.wait("frozen"))))+indent(4, plainOut))
			c.harm(s, wf, s.awaitFetch(l, wf))
			succeeded, r := s.ends(wf)
			assert.False(t, succeeded)
			assert.Equal(t, c.phase, r.Verdict.Phase)
			assert.Regexp(t, c.message, strings.ReplaceAll(r.Verdict.Message, "\n", " "))
			s.eventually("no submitter runs", func(c *assert.CollectT) { assert.Empty(c, s.processes(submitterOf(wf))) })
			assert.Empty(t, pluginNodes(wf)[0].Outputs.GetArtifacts())
			assert.Empty(t, s.storedKeys(wf))
			assert.Len(t, l.lines(), 1)
		})
	}
}
