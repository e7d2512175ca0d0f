package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/inspect"
	"github.com/rayshare/rayshare/sharing"
)

// FindHead returns the head of the newest of a run's steps whose cluster is still there, and that step.
func FindHead(ctx context.Context, options engine.Options, run client.ObjectKey, stepName string) (inspect.Head,
	inspect.StoredStep, error) {
	steps, err := stepsOf(ctx, options.Client, run, stepName)
	if err != nil {
		return inspect.Head{}, inspect.StoredStep{}, err
	}
	gone := map[sharing.ClusterRef]bool{{}: true}
	for _, step := range slices.Backward(steps) {
		if gone[step.Cluster] {
			continue
		}
		head, err := inspect.HeadOf(ctx, options, step.Cluster)
		if gone[step.Cluster] = errors.Is(err, sharing.ErrGone); !gone[step.Cluster] {
			if err == nil && head.Pod == "" {
				err = fmt.Errorf("cluster %s has no head yet; rayshare status says what it waits for", step.Cluster.Name)
			}
			return head, step, err
		}
	}
	return inspect.Head{}, inspect.StoredStep{}, fmt.Errorf("%s has no cluster now; sharing.keep: onFailure holds one to look at", run.Name)
}

// DashboardProxy passes a browser's requests on with Ray's token. Whoever reaches it can run jobs, so it
// turns away other sites' pages, also those whose name leads to this machine.
func DashboardProxy(head inspect.Head) (http.Handler, error) {
	target, err := url.Parse(head.Dashboard)
	if err != nil {
		return nil, err
	}
	routes := http.NewServeMux()
	routes.Handle("/", &httputil.ReverseProxy{Transport: head.Transport, Rewrite: func(request *httputil.ProxyRequest) {
		request.SetURL(target)
		request.Out.Header.Del("Authorization")
		request.Out.Header.Del("Cookie")
		if head.Token != "" {
			request.Out.Header.Set("X-Ray-Authorization", "Bearer "+head.Token)
		}
	}})
	// The page would else ask for the token.
	routes.HandleFunc("GET /api/authentication_mode", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"authentication_mode": "disabled"}`)
	})
	sameSite := http.NewCrossOriginProtection().Handler(routes)
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if host, _, _ := net.SplitHostPort(request.Host); host != "localhost" && host != "127.0.0.1" {
			http.Error(w, "use the address that rayshare has printed", http.StatusForbidden)
			return
		}
		sameSite.ServeHTTP(w, request)
	}), nil
}
