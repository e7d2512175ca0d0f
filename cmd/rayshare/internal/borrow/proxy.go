package borrow

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"path"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"

	"github.com/rayshare/rayshare/executor/engine"
)

// maxSubmission is what Ray's dashboard takes.
const maxSubmission = 100 << 20

func listen(ctx context.Context) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err == nil {
		context.AfterFunc(ctx, func() { _ = listener.Close() })
	}
	return listener, err
}

// serveDashboard passes requests on until ctx ends. It adds no token, so other users of this machine get nowhere.
func serveDashboard(ctx context.Context, loan engine.Loan) (net.Addr, error) {
	listener, err := listen(ctx)
	if err != nil {
		return nil, err
	}
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: "head"})
	proxy.Transport, proxy.FlushInterval = &http.Transport{DialContext: loan.Dashboard}, -1
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost && path.Clean(r.URL.Path) == "/api/jobs" {
			body, err := claim(http.MaxBytesReader(w, r.Body, maxSubmission), loan)
			if err != nil {
				http.Error(w, "the submission is no JSON object: "+err.Error(), http.StatusBadRequest)
				return
			}
			r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
		}
		proxy.ServeHTTP(w, r)
	})}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	go server.Serve(listener) //nolint:errcheck // it ends with ctx
	return listener.Addr(), nil
}

// claim adds to a submission what makes its job the loan's.
func claim(submission io.Reader, loan engine.Loan) ([]byte, error) {
	given, err := io.ReadAll(submission)
	if err != nil {
		return nil, err
	}
	ours := map[string]any{"metadata": loan.Metadata}
	if loan.RuntimeEnv != nil {
		ours["runtime_env"] = loan.RuntimeEnv
	}
	patch, err := json.Marshal(ours)
	if err != nil {
		return nil, err
	}
	return jsonpatch.MergePatch(given, patch)
}

// forward passes connections on until ctx ends.
func forward(ctx context.Context, dial engine.Dialer) (net.Addr, error) {
	listener, err := listen(ctx)
	if err != nil {
		return nil, err
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			go join(ctx, near, dial)
		}
	}()
	return listener.Addr(), nil
}

func join(ctx context.Context, near net.Conn, dial engine.Dialer) {
	ctx, end := context.WithCancel(ctx)
	defer end()
	context.AfterFunc(ctx, func() { _ = near.Close() })
	far, err := dial(ctx, "", "")
	if err != nil {
		slog.Warn("could not reach Ray Client's server", "error", err)
		return
	}
	context.AfterFunc(ctx, func() { _ = far.Close() })
	go func() {
		defer end()
		_, _ = io.Copy(far, near)
	}()
	_, _ = io.Copy(near, far)
}
