package server

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/executor/engine"
)

func TestServer(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := Server{Token: "secret", Execute: func(_ context.Context, call Call) (engine.Reply, error) {
		if call.Name == "busy" {
			return engine.Reply{}, errors.New("not now")
		}
		return engine.Reply{Node: &engine.Node{Message: string(call.Step)}}, nil
	}}
	done := make(chan error)
	go func() { done <- server.Serve(t.Context(), listener) }()
	t.Cleanup(func() { assert.NoError(t, <-done) })

	const ours = `{"template": {"plugin": {"rayshare": 7}}}`
	for name, tc := range map[string]struct {
		authorization, body string
		status              int
		reply               string
	}{
		"our step":         {"Bearer secret", ours, http.StatusOK, `{"node":{"message":"7"}}`},
		"another plugin's": {"Bearer secret", `{"template": {"plugin": {"ray": {}}}}`, http.StatusOK, "{}\n"},
		"no token":         {"", ours, http.StatusUnauthorized, "bearer token"},
		"wrong token":      {"Bearer secre", ours, http.StatusUnauthorized, "bearer token"},
		"not JSON":         {"Bearer secret", "entrypoint: x", http.StatusBadRequest, "JSON"},
		"no template":      {"Bearer secret", "{}", http.StatusBadRequest, "needs a template"},
		"try again": {"Bearer secret", `{"template": {"name": "busy", "plugin": {"rayshare": {}}}}`,
			http.StatusServiceUnavailable, "not now"},
	} {
		t.Run(name, func(t *testing.T) {
			request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+listener.Addr().String()+ExecutePath,
				strings.NewReader(tc.body))
			require.NoError(t, err)
			request.Header.Set("Authorization", tc.authorization)
			response, err := http.DefaultClient.Do(request)
			require.NoError(t, err)
			defer response.Body.Close()
			reply, err := io.ReadAll(response.Body)
			require.NoError(t, err)
			assert.Equal(t, tc.status, response.StatusCode)
			assert.Contains(t, string(reply), tc.reply)
		})
	}
}
