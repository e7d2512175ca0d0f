package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/rayshare/rayshare/internal/artifact"
	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/node/serve"
	"github.com/rayshare/rayshare/internal/node/storage"
)

// Entry is a process of a job that is about to start, as Ray's plugin and its shell describe it.
type Entry struct {
	node.Hook
	// Process and Raylet are IDs. Without the first, only the job's folder is wanted.
	Process int `json:"process,omitempty"`
	Raylet  int `json:"raylet,omitempty"`
	// Here is where Ray would start it: in a working_dir that it has Downloaded, or else in the image's, which is Image.
	Image      string `json:"image,omitempty"`
	Here       string `json:"here"`
	Downloaded string `json:"downloaded,omitempty"`
	// OwnTemp is set if its runtime environment has a TMPDIR.
	OwnTemp    bool   `json:"ownTemp,omitempty"`
	PythonPath string `json:"pythonPath,omitempty"`
}

// Outfit is what such a process gets.
type Outfit struct {
	Folder    string         `json:"folder"`
	Variables node.Variables `json:"variables"`
}

// Script returns the lines that make a shell such a process.
func (s Outfit) Script() string {
	// Ray finds its own files by TMPDIR unless it has this.
	lines := []string{`export RAY_TMPDIR="${RAY_TMPDIR:-${TMPDIR:-/tmp}}"`, "cd " + node.ShellQuote(s.Folder)}
	var passed string
	for _, name := range slices.Sorted(maps.Keys(s.Variables)) {
		lines, passed = append(lines, "export "+name+"="+node.ShellQuote(string(s.Variables[name]))), passed+" --env "+name
	}
	// The plugin gives this to podman, if the process is to run in another image.
	return strings.Join(append(lines, "rayshare_passed="+node.ShellQuote(passed)), " &&\n")
}

// Enter asks the agent behind a socket.
func Enter(ctx context.Context, socket string, entry Entry) (outfit Outfit, err error) {
	client := node.Client{URL: "http://agent", HTTP: &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
	}}}
	for err == nil && outfit.Folder == "" {
		err = client.Call(ctx, http.MethodPost, "/enter", entry, &outfit)
	}
	return outfit, err
}

// SocketHandler serves Ray's plugin and jobs' processes. A process that starts is given no folder while that is still being made.
func (a *Agent) SocketHandler() http.Handler {
	mux := http.NewServeMux()
	handle := func(path string, handler serve.Handler) {
		mux.HandleFunc("POST "+node.Prefix+path, func(w http.ResponseWriter, r *http.Request) { serve.AnswerError(w, handler(w, r)) })
	}
	withLease := func(do func(string)) serve.Handler {
		return serve.Taking(func(_ *http.Request, lease string) error {
			do(lease)
			a.tracker.EndSetUp(lease)
			return nil
		})
	}
	handle("/enter", serve.Exchanging(func(r *http.Request, entry Entry) (Outfit, error) {
		ctx, cancel := context.WithTimeout(r.Context(), node.LongPoll)
		defer cancel()
		outfit, err := a.Enter(ctx, entry)
		if err != nil && ctx.Err() != nil {
			return Outfit{}, nil
		}
		return outfit, err
	}))
	handle("/lease", serve.Exchanging(func(r *http.Request, wish Wish) (Grant, error) { return a.Lease(r.Context(), wish) }))
	handle("/jobs/{job}/announce", serve.Taking(func(r *http.Request, runtimeEnv json.RawMessage) error {
		return a.Head.Announce(r.Context(), r.PathValue("job"), a.id, runtimeEnv)
	}))
	handle("/announced", serve.Exchanging(func(r *http.Request, known int64) (node.Announcement, error) {
		return a.Head.AwaitAnnouncement(r.Context(), a.id, known)
	}))
	handle("/complete", withLease(a.code.Complete))
	handle("/return", withLease(a.code.Return))
	handle("/jobs/{job}/trace", serve.Taking(func(r *http.Request, trace node.Trace) error {
		return a.trace(r.Context(), r.PathValue("job"), trace)
	}))
	handle("/jobs/{job}/sync", serve.Taking(func(r *http.Request, caller struct{ Process int }) error {
		return a.Sync(r.PathValue("job"), caller.Process)
	}))
	handle("/jobs/{job}/hooked", a.passDescriptors)
	return mux
}

// passDescriptors answers with nothing else.
func (a *Agent) passDescriptors(w http.ResponseWriter, r *http.Request) error {
	var caller struct{ Driver bool }
	if err := json.NewDecoder(r.Body).Decode(&caller); err != nil {
		return err
	}
	connection, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	defer connection.Close() //nolint:errcheck // the caller notices
	if socket, ok := connection.(*net.UnixConn); ok {
		_, _, _ = socket.WriteMsgUnix([]byte{0}, syscall.UnixRights(a.Hooked(r.PathValue("job"), caller.Driver)...), nil)
	}
	return nil
}

// Enter returns once a process can start. If ctx ends first, the work on its folder goes on.
func (a *Agent) Enter(ctx context.Context, entry Entry) (Outfit, error) {
	if !serve.ValidID.MatchString(entry.Job) {
		return Outfit{}, node.Refuse(http.StatusBadRequest, "%.200q is no name for a job", entry.Job)
	}
	if entry.Shared {
		a.tracker.Begin(entry.Run, entry.Job, entry.Process)
		return Outfit{Folder: entry.Here}, nil
	}
	j := a.localJob(entry.Hook)
	if err := j.joined.wait(ctx); err != nil {
		return Outfit{}, err
	}
	if j.spared {
		return Outfit{Folder: entry.Here}, nil
	}
	f, err := j.awaitFolder(ctx, entry)
	main := f
	// A task with a working_dir of its own may be given absolute paths into the job's folder, as Ray Data's are.
	if err == nil && f.name != storage.MainFolder && entry.WorkingDir == "" {
		main, err = j.awaitFolder(ctx, Entry{Here: entry.Image})
	}
	if err != nil {
		return Outfit{}, err
	}
	given, err := j.admit(ctx, entry, f, main)
	if err != nil {
		return Outfit{}, err
	}
	a.prepareForJobs()
	a.tracker.Begin(entry.Run, entry.Job, entry.Process)
	variables := node.Variables{}
	if !entry.OwnTemp {
		variables["TMPDIR"] = []byte(a.store.JobFolder(j.id, "tmp"))
	}
	if maps.Copy(variables, given); entry.Step != "" {
		variables[node.StepVariable], variables[node.AttemptVariable] = []byte(entry.Step), []byte(strconv.Itoa(entry.Attempt))
	}
	if j.checkpoints != "" {
		variables[artifact.CheckpointsVariable] = []byte(filepath.Join(main.path, j.checkpoints))
	}
	if variables[node.FolderVariable] = []byte(main.path); j.copies() {
		variables[node.SyncVariable] = []byte("1")
	}
	if path := j.pythonPath(entry, f, string(given["PYTHONPATH"])); path != "" {
		variables["PYTHONPATH"] = []byte(path)
	}
	// Whoever makes a volume the working directory wants what a job writes there to stay.
	if entry.Downloaded == "" && !j.hasFiles() && a.onVolume(entry.Here) {
		return Outfit{Folder: entry.Here, Variables: variables}, nil
	}
	return Outfit{Folder: f.path, Variables: variables}, nil
}

func (j *localJob) awaitFolder(ctx context.Context, entry Entry) (*folder, error) {
	f, err := j.folderFor(entry)
	if err != nil {
		return nil, err
	}
	return f, f.made.wait(ctx)
}

// pythonPath has Ray's order: py_modules, the code, and then the rest. The job's own variable is added to that.
func (j *localJob) pythonPath(entry Entry, f *folder, own string) string {
	path := filepath.SplitList(entry.PythonPath)
	for i, location := range path {
		if entry.Downloaded != "" && location == entry.Here {
			path[i] = f.path
		}
	}
	var ours []string
	if len(j.modules) > 0 {
		ours = append(ours, j.store.JobFolder(j.id, "modules"))
	}
	if entry.Downloaded == "" && j.hasFiles() {
		ours = append(ours, f.path)
	}
	rest := slices.IndexFunc(append(path, ""), func(location string) bool { return !strings.Contains(location, "/py_modules_files/") })
	path = append(slices.Insert(path, rest, ours...), filepath.SplitList(own)...)
	return strings.Join(path, string(filepath.ListSeparator))
}

// task is work that several may wait for.
type task struct {
	done chan struct{}
	err  error
}

// start does work for a job in the background. If that fails, no process of the job can start here, so the head is told.
func (j *localJob) start(work func() error) *task {
	t := &task{done: make(chan struct{})}
	j.busy.Add(1)
	j.work.Go(func() {
		if err := j.store.Explain(work()); err != nil {
			t.err = node.Refuse(http.StatusConflict, "job %s got no folder on pod %s: %v", j.id, j.Pod, err)
			defer j.complain(t.err)
		}
		close(t.done)
		j.busy.Done()
	})
	return t
}

func (t *task) wait(ctx context.Context) error {
	select {
	case <-t.done:
		return t.err
	case <-ctx.Done():
		return fmt.Errorf("waiting for the job's folder: %w", ctx.Err())
	}
}

// onVolume reports whether what is written in a folder outlasts the pod.
func (a *Agent) onVolume(folder string) bool {
	return slices.ContainsFunc(a.Volumes, func(volume string) bool {
		_, within := files.Within(volume, folder)
		return within
	})
}
