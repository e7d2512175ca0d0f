package agent

import (
	"cmp"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	ossignal "os/signal"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/rayshare/rayshare/internal/lib/node"
	"github.com/rayshare/rayshare/internal/lib/node/proc"
	"github.com/rayshare/rayshare/internal/lib/rayjobs"
)

const (
	pluginsVariable = "RAY_RUNTIME_ENV_PLUGINS"
	// leaveTimeout bounds the last sending of a node that nobody is about to kill.
	leaveTimeout = 10 * time.Minute
)

//go:embed installed/*.py installed/bin
var installed embed.FS

// Install copies this program and what Ray needs of it into a folder, for any user.
func Install(folder string) error {
	put := func(name string, from fs.FS, source string) error {
		contents, err := from.Open(source)
		if err != nil {
			return err
		}
		defer contents.Close() //nolint:errcheck // it was only read
		file, err := os.Create(filepath.Join(folder, name))
		if err != nil {
			return err
		}
		_, err = io.Copy(file, contents)
		return errors.Join(err, file.Chmod(0o755), file.Close())
	}
	err := errors.Join(os.MkdirAll(filepath.Join(folder, "bin"), 0o755), put(node.Program, os.DirFS("/proc/self"), "exe")) //nolint:gosec // Ray may run as another user
	modules, _ := fs.Glob(installed, "installed/*.py")
	for _, source := range append(modules, "installed/bin/ray") {
		err = errors.Join(err, put(strings.TrimPrefix(source, "installed/"), installed, source))
	}
	err = errors.Join(err, put("usercustomize.py", installed, "installed/sitecustomize.py"))
	return err
}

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
	code, err := supervise(command, a.LastLook)
	leaving, cancel := context.WithTimeout(ctx, leaveTimeout)
	defer cancel()
	a.Leave(leaving)
	return code, err
}

// returnMemory gives the buffers of a large transfer back to the jobs. An idle process would keep them for minutes.
func (a *Agent) returnMemory() {
	for pause(a.ctx, 3*time.Second, nil) {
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
	config := Config{Folder: node.JobsFolder, Root: "/", Memory: proc.ContainerMemory, Pod: cmp.Or(os.Getenv("RAY_CLOUD_INSTANCE_ID"), hostname)}
	config.Limit, _ = strconv.ParseInt(take(node.LimitVariable), 10, 64)
	config.Evicts, config.Volumes = take(node.EvictsVariable) != "", filepath.SplitList(take(node.VolumesVariable))
	config.Shared = take(node.SharedVariable)
	head := os.Getenv("FQ_RAY_IP")
	if port := take(node.DashboardVariable); port != "" {
		head, config.Ray = "localhost", &rayjobs.Client{URL: "http://localhost:" + port, Token: os.Getenv("RAY_AUTH_TOKEN")}
	}
	config.Head = node.Client{URL: "http://" + net.JoinHostPort(head, strconv.Itoa(node.Port)), Token: take(node.TokenVariable), Patience: node.Patience}
	return config
}

// announcePlugin adds ours to the image's own plugins and modules.
func announcePlugin(folder string) error {
	var plugins []any
	if err := json.Unmarshal([]byte(cmp.Or(os.Getenv(pluginsVariable), "[]")), &plugins); err != nil {
		return fmt.Errorf("%s is no JSON list: %w", pluginsVariable, err)
	}
	text, err := json.Marshal(append(plugins, map[string]string{"class": "rayshare_node.Setup"}, map[string]string{"class": "rayshare_node.Enter"}))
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

// supervise runs a command to its end, and passes signals on to it. It reaps orphans too.
func supervise(command []string, beforeEnd func()) (int, error) {
	signals := make(chan os.Signal, 8)
	ossignal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2)
	child := exec.Command(command[0], command[1:]...) //nolint:noctx // it ends by signals alone
	child.Stdin, child.Stdout, child.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err := child.Start(); err != nil {
		return 0, err
	}
	go func() {
		for received := range signals {
			if received == syscall.SIGTERM || received == syscall.SIGINT {
				beforeEnd()
			}
			// It may have ended.
			_ = child.Process.Signal(received)
		}
	}()
	for {
		var status syscall.WaitStatus
		switch id, err := syscall.Wait4(-1, &status, 0, nil); {
		case err != nil && !errors.Is(err, syscall.EINTR):
			return 0, err
		case id != child.Process.Pid:
		case status.Signaled():
			return 128 + int(status.Signal()), nil
		default:
			return status.ExitStatus(), nil
		}
	}
}
