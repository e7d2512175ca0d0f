package raytest

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/node/agent"
	"github.com/rayshare/rayshare/internal/node/proc"
	"github.com/rayshare/rayshare/internal/ray"
)

const token = "for-tests"

// startHead gives the stand-in a real node agent, which takes any token. What that asks of Ray and of itself is not intercepted.
func (r *Ray) startHead(tb testing.TB, changes []func(*agent.Config)) {
	own := httptest.NewServer(http.HandlerFunc(r.serve))
	tb.Cleanup(own.Close)
	r.Head = StartNode(tb, "head", own.URL, append(changes, func(config *agent.Config) { config.Ray = &ray.Client{URL: own.URL} })...)
	routes := r.Head.Handler()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.node = http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		request.Header.Set(node.TokenHeader, token)
		routes.ServeHTTP(w, request)
	})
}

// StartNode returns a real node agent in a temporary folder, for the head at a URL.
func StartNode(tb testing.TB, pod, head string, changes ...func(*agent.Config)) *agent.Agent {
	config := agent.Config{Folder: tb.TempDir(), Pod: pod, Raylet: &proc.Raylet{Node: pod}, Tick: 10 * time.Millisecond,
		Head: node.Client{URL: head, Token: token, Patience: node.Patience}}
	for _, change := range changes {
		change(&config)
	}
	ctx, stop := context.WithCancel(tb.Context())
	started, err := agent.Start(ctx, config)
	tb.Cleanup(stop)
	require.NoError(tb, err)
	tb.Cleanup(started.Wait)
	return started
}

// NodeAgent returns a client for the head's.
func (r *Ray) NodeAgent() node.Client { return node.Client{URL: r.URL, Patience: node.Patience} }
