//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// nodeAddress is where the lab's pods reach the tests.
const nodeAddress = "10.244.0.1"

// ledger is a file outside the cluster to which each job appends a line, so that its runs are counted
// and not inferred. It also has gates, at which jobs wait for the test.
type ledger struct {
	s         *scenario
	url, path string
	gates     sync.Map
}

// ledger returns a new one. When the test ends, it checks that no job has run twice.
func (s *scenario) ledger() *ledger {
	s.needLab()
	l := &ledger{s: s, path: filepath.Join(s.TempDir(), "ledger")}
	file, err := os.OpenFile(l.path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	require.NoError(s, err)
	routes := http.NewServeMux()
	routes.HandleFunc("/write/{what}/{job}", func(_ http.ResponseWriter, request *http.Request) {
		_, err := fmt.Fprintln(file, request.PathValue("what"), request.PathValue("job"))
		assert.NoError(s, err)
	})
	routes.HandleFunc("/wait/{gate}", func(_ http.ResponseWriter, request *http.Request) {
		select {
		case <-l.gate(request.PathValue("gate")):
		case <-request.Context().Done():
		}
	})
	s.Cleanup(func() {
		assert.NoError(s, file.Close())
		lines := l.lines()
		assert.Equal(s, slices.Compact(slices.Clone(lines)), lines, "a job ran twice")
	})
	l.url = fmt.Sprintf("http://%s:%d", nodeAddress, s.serve(routes))
	return l
}

// serve returns the port on nodeAddress at which handler answers until the test ends.
func (s *scenario) serve(handler http.Handler) int {
	listener, err := new(net.ListenConfig).Listen(s.Context(), "tcp", nodeAddress+":0")
	require.NoError(s, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler, ReadHeaderTimeout: patience}}
	server.Start()
	s.Cleanup(func() {
		server.CloseClientConnections()
		assert.NoError(s, server.Config.Close())
	})
	return listener.Addr().(*net.TCPAddr).Port
}

func (l *ledger) gate(name string) chan struct{} {
	gate, _ := l.gates.LoadOrStore(name, make(chan struct{}))
	return gate.(chan struct{})
}

func (l *ledger) open(gate string) { close(l.gate(gate)) }

// write returns a command that appends a line with the job's ID.
func (l *ledger) write(what string) string {
	return "wget -qO- -t1 " + l.url + "/write/" + what + "/`basename $RAYSHARE_OUTPUTS -outputs.json`"
}

func (l *ledger) wait(gate string) string { return "wget -qO- " + l.url + "/wait/" + gate }

// job returns the entrypoint field of a job that is counted, and then waits at the gate.
func (l *ledger) job(gate string) string {
	return "entrypoint: " + l.write("ran") + " && " + l.wait(gate)
}

func (l *ledger) lines() []string {
	text, err := os.ReadFile(l.path)
	assert.NoError(l.s, err)
	return slices.Sorted(strings.Lines(string(text)))
}

func (l *ledger) count(what, job string) int {
	return len(slices.DeleteFunc(l.lines(), func(line string) bool { return line != what+" "+job+"\n" }))
}

func (l *ledger) awaitRan(r record) record {
	l.s.Helper()
	l.s.eventually("job "+r.Job+" has run", func(c *assert.CollectT) { assert.Positive(c, l.count("ran", r.Job)) })
	return r
}
