// Package raytest is a stand-in for Ray's dashboard, for faults that are hard to cause on a real one.
// Its answers, the odd ones too, are those of Ray 2.54. Jobs do nothing until a test moves them on.
package raytest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"

	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/node/agent"
	"github.com/rayshare/rayshare/internal/ray"
)

// Node is the ID of the node that drivers run on, and NodeAddress its address.
const (
	Node        = "node-1"
	NodeAddress = "192.0.2.1"
)

// Ray is a running stand-in.
type Ray struct {
	// URL and Head, the node agent, are set by Start.
	URL  string
	Head *agent.Agent

	routes    *http.ServeMux
	mu        sync.Mutex
	node      http.Handler
	actors    []ray.Actor
	session   int
	jobs      map[string]*ray.Job
	files     map[string]string
	uploads   []string
	accepted  []ray.Submission
	atOnce    bool
	holdKills bool
	older     string
	// streams counts the requests that Ray never frees.
	streams   int
	intercept func(http.ResponseWriter, *http.Request, http.Handler)
}

// New returns a Ray that answers through ServeHTTP alone, and whose node agent agrees to everything.
func New() *Ray {
	r := &Ray{routes: http.NewServeMux(), jobs: map[string]*ray.Job{}, files: map[string]string{}}
	r.node = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { reply(w, struct{}{}) })
	r.routes.HandleFunc("GET /api/version", r.version)
	r.routes.HandleFunc("POST /api/jobs/{$}", r.submit)
	r.routes.HandleFunc("GET /api/jobs/{$}", r.listJobs)
	r.routes.HandleFunc("GET /api/jobs/{id}", r.withJob(func(job *ray.Job) any { return job }))
	r.routes.HandleFunc("POST /api/jobs/{id}/stop", r.withJob(stop))
	r.routes.HandleFunc("GET /api/v0/logs", r.listFiles)
	r.routes.HandleFunc("GET /api/v0/logs/{mode}", r.file)
	r.routes.HandleFunc("GET /api/v0/nodes", r.listNodes)
	r.routes.HandleFunc("GET /api/v0/actors", r.listActors)
	r.routes.HandleFunc("GET /api/v0/{kind}", listNothing)
	r.routes.HandleFunc("/api/packages/gcs/{name}", r.pack)
	return r
}

// Start returns a Ray that listens for as long as the test lives.
func Start(tb testing.TB, node ...func(*agent.Config)) *Ray {
	r := New()
	r.startHead(tb, node)
	server := httptest.NewServer(r)
	tb.Cleanup(server.Close)
	r.URL = server.URL
	return r
}

func (r *Ray) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	r.mu.Lock()
	intercept := r.intercept
	r.mu.Unlock()
	if intercept == nil {
		r.serve(w, request)
	} else {
		intercept(w, request, http.HandlerFunc(r.serve))
	}
}

func (r *Ray) serve(w http.ResponseWriter, request *http.Request) {
	r.mu.Lock()
	if handler := r.node; strings.HasPrefix(request.URL.Path, node.Prefix) {
		r.mu.Unlock()
		handler.ServeHTTP(w, request)
		return
	}
	defer r.mu.Unlock()
	r.routes.ServeHTTP(w, request)
}

// Route sends every cluster's requests here.
func (r *Ray) Route(*rayv1.RayCluster, string) (string, *http.Client) { return r.URL, nil }

// Client returns a client for this Ray.
func (r *Ray) Client() ray.Client { return ray.Client{URL: r.URL} }

// Intercept puts a function before every request, which may pass it on. Nil removes it.
func (r *Ray) Intercept(intercept func(w http.ResponseWriter, request *http.Request, next http.Handler)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.intercept = intercept
}

// Refuse answers requests whose path begins with prefix with an HTTP status.
func (r *Ray) Refuse(prefix string, status int) {
	r.Intercept(func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		if strings.HasPrefix(request.URL.Path, prefix) {
			http.Error(w, "refused by the test", status)
		} else {
			next.ServeHTTP(w, request)
		}
	})
}

// SucceedAtOnce makes all later jobs succeed without the test's help.
func (r *Ray) SucceedAtOnce() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.atOnce = true
}

// BeOlder makes it a Ray from before 2.45, whose log API answers 200 whatever happens.
func (r *Ray) BeOlder(version string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.older = version
}

// Restart makes the head forget everything, and begin a new session.
func (r *Ray) Restart() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.session++
	clear(r.jobs)
	clear(r.files)
}

// Forget deletes one job, as a caller of the Jobs API can.
func (r *Ray) Forget(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.jobs, id)
}

// Accepted returns the submissions that started a job, in all sessions.
func (r *Ray) Accepted() []ray.Submission {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.accepted)
}

// Status returns a job's status, or "" if there is no such job.
func (r *Ray) Status(id string) ray.Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	if job := r.jobs[id]; job != nil {
		return job.Status
	}
	return ""
}

// Update changes a job.
func (r *Ray) Update(id string, change func(*ray.Job)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(r.jobs[id])
}

// Run starts a job's driver, if need be, which then prints text.
func (r *Ray) Run(id, text string) {
	r.Update(id, func(job *ray.Job) {
		job.Status, job.DriverNode, job.DriverAgent = ray.Running, Node, "http://"+NodeAddress+":52365"
		r.files[job.LogFile()] += text
	})
}

// Exit ends a job as its entrypoint would.
func (r *Ray) Exit(id string, code int) {
	r.Run(id, "")
	r.Update(id, func(job *ray.Job) {
		if job.Status, job.ExitCode = ray.Succeeded, &code; code != 0 {
			job.Status, job.ErrorType = ray.Failed, "JOB_ENTRYPOINT_COMMAND_ERROR"
		}
	})
}

func reply(w http.ResponseWriter, value any) {
	if err := json.NewEncoder(w).Encode(value); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

func (r *Ray) listJobs(w http.ResponseWriter, _ *http.Request) {
	jobs := []*ray.Job{}
	for _, id := range slices.Sorted(maps.Keys(r.jobs)) {
		jobs = append(jobs, r.jobs[id])
	}
	reply(w, jobs)
}

func (r *Ray) version(w http.ResponseWriter, _ *http.Request) {
	reply(w, ray.Version{Ray: cmp.Or(r.older, "2.54.0"), Session: "session_" + strconv.Itoa(r.session)})
}

func (r *Ray) submit(w http.ResponseWriter, request *http.Request) {
	var submission ray.Submission
	if err := json.NewDecoder(request.Body).Decode(&submission); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if r.jobs[submission.ID] != nil {
		http.Error(w, fmt.Sprintf("RuntimeError: Request failed with status code 400: ValueError: Job with submission_id %s already exists.",
			submission.ID),
			http.StatusInternalServerError)
		return
	}
	r.accepted = append(r.accepted, submission)
	r.jobs[submission.ID] = &ray.Job{ID: submission.ID, Status: ray.Pending, Metadata: submission.Metadata}
	if job := r.jobs[submission.ID]; r.atOnce {
		job.Status, job.DriverNode, job.ExitCode = ray.Succeeded, Node, new(0)
		r.files[job.LogFile()] = "done\n"
	}
	if submission.Metadata[ray.KillsKey] != "" && !r.holdKills {
		r.kill(r.jobs[submission.ID])
	}
	reply(w, map[string]string{"submission_id": submission.ID})
}

// HoldKills leaves the jobs that end pending ones to RunKills. Otherwise they act at once.
func (r *Ray) HoldKills() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.holdKills = true
}

// RunKills runs the jobs that HoldKills has held back.
func (r *Ray) RunKills() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, job := range r.jobs {
		if job.Metadata[ray.KillsKey] != "" && !job.Status.Ended() {
			r.kill(job)
		}
	}
}

func (r *Ray) kill(killer *ray.Job) {
	if job := r.jobs[killer.Metadata[ray.KillsKey]]; job != nil && !job.Status.Ended() {
		job.Status, job.ErrorType, job.Message = ray.Failed, "JOB_SUPERVISOR_ACTOR_DIED", "Job supervisor actor died: it was killed by `ray.kill`"
	}
	killer.Status, killer.ExitCode = ray.Succeeded, new(0)
}

func (r *Ray) withJob(answer func(*ray.Job) any) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		if job := r.jobs[request.PathValue("id")]; job != nil {
			reply(w, answer(job))
		} else {
			http.Error(w, fmt.Sprintf("Job %s does not exist", request.PathValue("id")), http.StatusNotFound)
		}
	}
}

// stop leaves a pending job pending: Ray delivers the stop only once the job is placed.
func stop(job *ray.Job) any {
	reached := !job.Status.Ended()
	if job.Status == ray.Running {
		job.Status = ray.Stopped
	}
	return map[string]bool{"stopped": reached}
}

// Uploads returns the names of the packages that were uploaded, in order.
func (r *Ray) Uploads() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.uploads)
}

func (r *Ray) pack(w http.ResponseWriter, request *http.Request) {
	name := request.PathValue("name")
	if request.Method != http.MethodPut {
		if !slices.Contains(r.uploads, name) {
			http.Error(w, "the package does not exist", http.StatusNotFound)
		}
	} else if _, err := io.Copy(io.Discard, request.Body); err == nil {
		r.uploads = append(r.uploads, name)
	}
}
