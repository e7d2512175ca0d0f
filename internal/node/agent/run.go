package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/node/proc"
	"github.com/rayshare/rayshare/internal/node/serve"
	"github.com/rayshare/rayshare/internal/ray"
)

const (
	pluginsVariable = "RAY_RUNTIME_ENV_PLUGINS"
	// leaveTimeout bounds the last sending of a node that nobody is about to kill.
	leaveTimeout = 10 * time.Minute
)

// Socket returns where an agent that is installed in a folder listens.
func Socket(folder string) string { return filepath.Join(folder, "socket") }

// Run is the agent as a container's first program: it starts Ray's command, serves until that has ended, and returns its exit code.
func Run(ctx context.Context, folder string, command []string) (int, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if err := errors.Join(hideMemory(), proc.AdoptOrphans(), announcePlugin(folder)); err != nil {
		return 0, err
	}
	a, err := Start(ctx, configFromPod())
	if err != nil {
		return 0, err
	}
	// An earlier container of the pod may have left it.
	_ = os.Remove(Socket(folder))
	if err := a.serve("unix", Socket(folder), a.SocketHandler()); err != nil {
		return 0, err
	}
	if a.head != nil {
		if err := a.serve("tcp", ":"+strconv.Itoa(node.Port), a.Handler()); err != nil {
			return 0, err
		}
	}
	go a.returnMemory()
	code, err := proc.Supervise(command, a.LastLook)
	leaving, cancel := context.WithTimeout(ctx, leaveTimeout)
	defer cancel()
	a.Leave(leaving)
	return code, err
}

// returnMemory gives the buffers of a large transfer back to the jobs. An idle process would keep them for minutes.
func (a *Agent) returnMemory() {
	for serve.Pause(a.ctx, 3*time.Second, nil) {
		a.mu.Lock()
		idle := len(a.jobs) == 0 && a.used
		a.used = a.used && !idle
		a.mu.Unlock()
		if idle {
			// A pool lets go only at the second collection.
			runtime.GC()
			debug.FreeOSMemory()
		}
	}
}

// configFromPod takes its own variables out of the environment, and reads those of KubeRay.
func configFromPod() Config {
	take := func(name string) string {
		defer os.Unsetenv(name) //nolint:errcheck // the name is valid
		return os.Getenv(name)
	}
	hostname, _ := os.Hostname()
	config := Config{Folder: node.JobsFolder, Root: "/", Memory: proc.ContainerMemory,
		Pod: cmp.Or(os.Getenv("RAY_CLOUD_INSTANCE_ID"), hostname)}
	config.Limit, _ = strconv.ParseInt(take(node.LimitVariable), 10, 64)
	config.Evicts, config.Volumes = take(node.EvictsVariable) != "", filepath.SplitList(take(node.VolumesVariable))
	config.Shared = take(node.SharedVariable)
	head := os.Getenv("FQ_RAY_IP")
	if port := take(node.DashboardVariable); port != "" {
		head, config.Ray = "localhost", &ray.Client{URL: "http://localhost:" + port, Token: os.Getenv("RAY_AUTH_TOKEN")}
	}
	config.Head = node.Client{URL: "http://" + net.JoinHostPort(head, strconv.Itoa(node.Port)), Token: take(node.TokenVariable),
		Patience: node.Patience}
	return config
}

// announcePlugin adds ours to the image's own plugins and modules.
func announcePlugin(folder string) error {
	var plugins []any
	if err := json.Unmarshal([]byte(cmp.Or(os.Getenv(pluginsVariable), "[]")), &plugins); err != nil {
		return fmt.Errorf("%s is no JSON list: %w", pluginsVariable, err)
	}
	text, err := json.Marshal(append(plugins, map[string]string{"class": "rayshare_node.Setup"},
		map[string]string{"class": "rayshare_node.Enter"}))
	return errors.Join(err, os.Setenv(pluginsVariable, string(text)), os.Setenv(node.RunningVariable, "1"),
		os.Setenv("PYTHONPATH", strings.TrimPrefix(os.Getenv("PYTHONPATH")+":"+folder, ":")), os.Setenv("PATH", folder+"/bin:"+os.Getenv("PATH")))
}

func (a *Agent) serve(network, address string, handler http.Handler) error {
	listener, err := new(net.ListenConfig).Listen(a.ctx, network, address)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute, IdleTimeout: 2 * time.Minute}
	context.AfterFunc(a.ctx, func() { _ = server.Close() })
	go func() {
		// Jobs must not wait for an agent that is deaf.
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			panic(err)
		}
	}()
	return nil
}
