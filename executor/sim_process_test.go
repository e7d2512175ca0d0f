package executor

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/janitor"
	"github.com/rayshare/rayshare/internal/testenv/memkube"
)

const maxSkew = 90 * time.Second

var errUnreachable = errors.New("connection reset")

// mishap is what befalls one call.
type mishap string

const (
	refused   mishap = "a call is refused"
	replyLost mishap = "a reply is lost"
	crash     mishap = "a crash after a call"
	delayed   mishap = "a request is held up"
	conflict  mishap = "a write conflicts"
	overtaken mishap = "others act between two calls"
)

// process is a plugin or a controller, with a clock and a cache of its own. It is its own API client.
type process struct {
	client.Client
	sim      *sim
	executor *Executor
	janitor  *janitor.Janitor
	cache    memkube.Snapshot
	skew     time.Duration
	// adopted are the steps that a plugin has seen and not finished.
	adopted map[*simStep]bool

	busy, dead, cutOff bool
	// advancing is the step that the calls are for.
	advancing *simStep
	// mishap befalls the call at which countdown reaches zero. If onWrite is set, only writes count.
	mishap    mishap
	countdown int
	onWrite   bool
}

func (s *sim) newProcess() (*process, engine.Options) {
	p := &process{sim: s, cache: maps.Clone(s.api.Snapshot), adopted: map[*simStep]bool{}}
	if s.rarely(3, "skewed") {
		p.skew = pick(s, []time.Duration{-maxSkew, maxSkew}, nil)
	}
	route := func(cluster *rayv1.RayCluster, _ string) (string, *http.Client) {
		// The name leads to whichever cluster has it now, as a Service's does.
		return "http://" + cluster.Name + "." + cluster.Namespace, &http.Client{Transport: p}
	}
	return p, engine.Options{Client: p, Cached: p.cache, Clock: p, Route: route, Engine: simEngine{},
		Image: engine.Image{Name: "rayshare:test"}}
}

func (s *sim) newController() *process {
	p, options := s.newProcess()
	p.janitor = janitor.New(options, simEngine{})
	return p
}

func (s *sim) processes() []*process {
	all := []*process{s.controller}
	for _, run := range s.runs {
		all = append(all, run.drivers...)
	}
	return all
}

func (p *process) Now() time.Time { return p.sim.clock.Now().Add(p.skew) }

func (p *process) Since(t time.Time) time.Duration { return p.Now().Sub(t) }

var cachedKinds = []reflect.Type{
	reflect.TypeFor[*rayv1.RayCluster](), reflect.TypeFor[*rayv1.RayJob](), reflect.TypeFor[*corev1.Pod](),
	reflect.TypeFor[*corev1.ConfigMap](), reflect.TypeFor[*metav1.PartialObjectMetadata](),
}

// work runs a piece of rayshare's code, with some of the cache behind and perhaps with a mishap.
func (p *process) work(do func()) {
	if p.busy {
		return
	}
	s, behind := p.sim, 0
	if s.rarely(3, "stale") {
		behind = s.below(1<<len(cachedKinds), "stale kinds")
		s.note("a cache is behind", behind)
	}
	for i, kind := range cachedKinds {
		if behind&(1<<i) == 0 && !p.cutOff {
			p.cache[kind] = s.api.Snapshot[kind]
		}
	}
	if p.countdown = 0; s.rarely(3, "mishap") {
		p.mishap = pick(s, []mishap{refused, replyLost, crash, delayed, conflict, overtaken, overtaken, overtaken}, nil)
		if p.onWrite = s.below(2, "on a write") == 0; p.onWrite {
			p.countdown = s.between(1, 4, "write")
		} else {
			p.countdown = s.between(1, 9, "call")
		}
	}
	p.busy = true
	do()
	p.busy = false
}

// call makes a request. send is told whether its caller will hear the answer.
func (p *process) call(write bool, send func(heard bool) error) error {
	s := p.sim
	if p.dead {
		return errUnreachable
	}
	arrive := func(heard bool) error {
		defer func(previous *process) { s.acting = previous }(s.acting)
		s.acting = p
		return send(heard)
	}
	if p.onWrite && !write {
		return arrive(true)
	}
	if p.countdown--; p.countdown != 0 {
		return arrive(true)
	}
	s.note(string(p.mishap))
	switch p.mishap {
	case replyLost, crash:
		_, p.dead = arrive(false), p.mishap == crash
	case delayed:
		s.inFlight = append(s.inFlight, func() { _ = arrive(false) })
	case conflict:
		s.touchClusters()
		return arrive(true)
	case overtaken:
		for range s.between(1, 6, "overtaking actions") {
			if s.depth < 3 {
				s.act()
			}
		}
		if !p.dead {
			return arrive(true)
		}
	}
	return errUnreachable
}

func (s *sim) deliverLate() {
	if len(s.inFlight) > 0 {
		i := s.below(len(s.inFlight), "request")
		deliver := s.inFlight[i]
		s.inFlight = slices.Delete(s.inFlight, i, i+1)
		s.note("a request arrives late")
		deliver()
	}
}

func (p *process) read(send func() error) error {
	if p.cutOff {
		return errUnreachable
	}
	return p.call(false, func(heard bool) error {
		if !heard {
			return nil
		}
		return send()
	})
}

func (p *process) write(object client.Object, send func(client.Object) error) error {
	if p.cutOff {
		return errUnreachable
	}
	sent := object.DeepCopyObject().(client.Object)
	return p.call(true, func(heard bool) error {
		if heard {
			return send(object)
		}
		return send(sent)
	})
}

func (p *process) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	return p.read(func() error { return p.sim.api.Get(ctx, key, object, options...) })
}

func (p *process) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	return p.read(func() error { return p.sim.api.List(ctx, list, options...) })
}

func (p *process) Create(ctx context.Context, object client.Object, options ...client.CreateOption) error {
	return p.write(object, func(object client.Object) error { return p.sim.api.Create(ctx, object, options...) })
}

func (p *process) Update(ctx context.Context, object client.Object, options ...client.UpdateOption) error {
	return p.write(object, func(object client.Object) error { return p.sim.api.Update(ctx, object, options...) })
}

func (p *process) Patch(ctx context.Context, object client.Object, patch client.Patch, options ...client.PatchOption) error {
	data, err := patch.Data(object)
	if err != nil {
		return err
	}
	return p.write(object, func(object client.Object) error {
		return p.sim.api.Patch(ctx, object, client.RawPatch(patch.Type(), data), options...)
	})
}

func (p *process) Delete(ctx context.Context, object client.Object, options ...client.DeleteOption) error {
	return p.write(object, func(object client.Object) error { return p.sim.api.Delete(ctx, object, options...) })
}

// RoundTrip takes the process's requests to Ray.
func (p *process) RoundTrip(request *http.Request) (response *http.Response, err error) {
	cluster := p.sim.clusterAt(request.URL.Host)
	if strings.HasPrefix(request.URL.Path, "/api/v0/logs") {
		// Two goroutines read logs at once, so a mishap that counted these calls could not be replayed.
		if p.dead || !cluster.answers() || cluster.outage == logsOutage {
			return nil, errUnreachable
		}
		return cluster.serve(request), nil
	}
	var body []byte
	if request.Body != nil {
		if body, err = io.ReadAll(request.Body); err != nil {
			return nil, err
		}
	}
	session := cluster.session()
	err = p.call(request.Method != http.MethodGet, func(bool) error {
		// A request does not outlive the head that it was sent to.
		if !cluster.answers() || cluster.session() != session {
			return errUnreachable
		}
		sent := request.WithContext(p.sim.ctx)
		sent.Body = io.NopCloser(bytes.NewReader(body))
		response = cluster.serve(sent) //nolint:bodyclose // the caller does, and it is in memory
		return nil
	})
	if p.advancing != nil {
		p.advancing.heard(p, request, err == nil)
	}
	if err != nil {
		return nil, err
	}
	return response, nil
}

// withController runs the controller's code, in a new process if the last one has died.
func (s *sim) withController(do func(*janitor.Janitor)) {
	if s.controller.dead {
		s.controller = s.newController()
	}
	p := s.controller
	p.work(func() { do(p.janitor) })
}

// The controller's errors only mean that it will try again. The checks look at what it does.

func (s *sim) sweep() {
	s.note("sweep")
	s.withController(func(j *janitor.Janitor) {
		report, err := j.Sweep(s.ctx, "", false)
		s.Log(report, err)
	})
}

func (s *sim) reconcileCluster() {
	if cluster := pick(s, s.clusters, (*simCluster).exists); cluster != nil {
		s.note("reconcile", cluster.key)
		s.withController(func(j *janitor.Janitor) {
			s.Log(j.ReconcileCluster(s.ctx, cluster.key))
		})
	}
}

func (s *sim) reconcileAnyRun() { s.reconcileRun(pick(s, s.runs, nil)) }

func (s *sim) reconcileRun(run *simRun) {
	s.note("reconcile a run", run.Name)
	s.withController(func(j *janitor.Janitor) {
		if cached := run.stub(); j.Cached.Get(s.ctx, client.ObjectKeyFromObject(cached), cached) == nil {
			s.Log(j.ReconcileRun(s.ctx, simEngine{}.Kinds()[0], cached))
		}
	})
}

func (s *sim) killProcess() {
	s.note("a process is killed")
	pick(s, s.processes(), nil).dead = true
}
