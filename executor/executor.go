package executor

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/lib/rayjobs"
	"github.com/rayshare/rayshare/internal/lib/submitter"
	"github.com/rayshare/rayshare/sharing"
)

const (
	// DefaultLockLifetime is how long a lock lives unless it is renewed.
	DefaultLockLifetime = 2 * time.Minute
	// advanceTimeout is the deadline of all the calls that one advance makes.
	advanceTimeout = 45 * time.Second
)

// Options are the surroundings of an Executor or a Janitor. Only Client is required.
type Options struct {
	// Client must not read from a cache.
	Client client.Client
	// Cached serves the reads that are repeated while a step waits. Default: Client.
	Cached client.Reader
	Clock  clock.PassiveClock
	Log    *slog.Logger
	// LockLifetime defaults to DefaultLockLifetime.
	LockLifetime time.Duration
	// Submitter is the image of submitter pods.
	Submitter Image
	// Engine, if set, lets an Executor stop the jobs of the attempts that its steps replace.
	Engine Engine
	// Route returns the address of a cluster's dashboard, and the client that reaches it.
	// Default: its Service, directly.
	Route func(*rayv1.RayCluster) (string, *http.Client)
}

// Image says how to get rayshare's own image.
type Image struct {
	Name        string
	PullPolicy  corev1.PullPolicy
	PullSecrets []string
}

// site is what the Executor and the Janitor both work with.
type site struct {
	Options
	pool *sharing.Pool
}

func newSite(options Options) site {
	options.Cached = cmp.Or[client.Reader](options.Cached, options.Client)
	options.Clock = cmp.Or[clock.PassiveClock](options.Clock, clock.RealClock{})
	options.Log = cmp.Or(options.Log, slog.Default())
	options.LockLifetime = cmp.Or(options.LockLifetime, DefaultLockLifetime)
	if options.Route == nil {
		options.Route = func(cluster *rayv1.RayCluster) (string, *http.Client) { return dashboardURL(cluster), nil }
	}
	return site{Options: options, pool: sharing.NewPool(options.Client, options.Cached, options.Clock, options.LockLifetime)}
}

func (s *site) now() time.Time { return s.Clock.Now().UTC() }

// Executor advances the steps of one run. Different steps may be advanced at the same time.
type Executor struct {
	site
	run       Run
	finalizer struct {
		sync.Mutex
		added   bool
		nextTry time.Time
	}
	predecessors predecessors

	mu       sync.Mutex
	attempts map[sharing.Holder]*attempt
}

// attempt is a record together with what is only worth knowing while this process lives.
type attempt struct {
	*record
	ray   *rayjobs.Client
	rayOf sharing.ClusterRef
	log   *submitter.Log
	// shipped is when the job's code was last made sure of on the cluster, and code its URIs.
	shipped time.Time
	code    RuntimeEnv
	// codeIsFresh is set once there is no more reason to wait for Ray to drop an old download.
	codeIsFresh bool
	firstSeen   time.Time
	// arrival is its number among the attempts that this process has seen.
	arrival int64
	// failures counts the advances in a row that ended in an error.
	failures int
	// Each fault has its own streak, or a long outage of one kind would use up the patience for another.
	silence, outputsFailing streak
}

// streak is how long something has been failing without a break. It ends at the last failure and not
// now, since this process may have been held up in between.
type streak struct{ first, last time.Time }

func (s *streak) note(failed bool, now time.Time) {
	if failed {
		s.first, s.last = cmp.Or(s.first, now), now
	} else {
		*s = streak{}
	}
}

func (s *streak) lasted(patience time.Duration) bool { return s.last.Sub(s.first) >= patience }

// New returns an executor for the steps of run.
func New(run Run, options Options) *Executor {
	return &Executor{site: newSite(options), run: run, attempts: map[sharing.Holder]*attempt{}}
}

// Advance takes step as far as it can go without waiting, and returns its status. Call it again
// after Status.Requeue until the phase is final. It may be repeated at any time, also by a successor
// process, but not concurrently for one step.
func (e *Executor) Advance(ctx context.Context, step Step) Status {
	ctx, cancel := context.WithTimeout(ctx, advanceTimeout)
	defer cancel()
	a := e.attemptOf(step)
	err := e.advance(ctx, a, step)
	if errors.Is(err, errRecordChanged) {
		err = e.advance(ctx, a, step)
	}
	status := e.statusOf(a, err)
	if status.Phase.Final() {
		e.forget(step.Holder)
	}
	return status
}

// advance is the life of a step. Each stage returns nil if it is done or not needed.
func (e *Executor) advance(ctx context.Context, a *attempt, step Step) error {
	if err := e.open(ctx, a, step); err != nil {
		return err
	}
	e.heartbeat(ctx, a)
	if a.active() {
		if err := e.work(ctx, a, step); err != nil {
			e.trackQueue(ctx, a, err)
			verdict, hopeless := e.giveUp(ctx, a, err)
			if !hopeless {
				return err
			}
			if err := e.beginStop(ctx, a, verdict); err != nil {
				return err
			}
		}
	}
	if err := e.stop(ctx, a); err != nil {
		return err
	}
	e.release(ctx, a)
	return nil
}

// work returns nil once the record has the job's verdict.
func (e *Executor) work(ctx context.Context, a *attempt, step Step) error {
	if err := step.cutOff(a.Created, e.now()); err != nil {
		return err
	}
	if a.HandedOver.IsZero() {
		if err := e.awaitPredecessors(ctx, a); err != nil {
			return err
		}
		cluster, err := e.lock(ctx, a)
		if err != nil {
			return err
		}
		if a.Step.Prewarm {
			return e.close(ctx, a, verdict{Phase: Succeeded, Message: "cluster " + cluster.Name + " is held until the run ends"}, func(*record) {})
		}
		if err := e.awaitAdmission(ctx, cluster); err != nil {
			return err
		}
		if err := e.awaitPods(ctx, cluster, a.early()); err != nil {
			return e.refillToken(ctx, err)
		}
		if err := e.handOver(ctx, a, cluster); err != nil {
			return err
		}
	}
	job, err := e.lookUp(ctx, a)
	switch {
	case errors.Is(err, rayjobs.ErrNotFound) && a.Session == "":
		return end(Error, "somebody deleted the step's record, ConfigMap %s; its job may have run, and is not submitted again", a.name())
	case errors.Is(err, rayjobs.ErrNotFound):
		return e.submit(ctx, a)
	case err != nil:
		return err
	}
	return e.follow(ctx, a, job)
}

// heartbeat never fails a step: a sweep keeps the cluster of a live holder, renewed or not.
func (e *Executor) heartbeat(ctx context.Context, a *attempt) {
	if a.Verdict != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, advanceTimeout/3)
	defer cancel()
	e.addFinalizer(ctx)
	if a.Run.ownerless() && e.now().Sub(a.Heartbeat) >= terminalHeartbeat {
		if err := a.save(ctx, e.Client, func(r *record) { r.Heartbeat = e.now() }); err != nil {
			e.logFor(a.record).Warn("could not renew the step's record", "error", err)
		}
	}
	if a.Cluster == nil || a.borrowed() || a.Step.Prewarm {
		return
	}
	if err := e.pool.Hold(ctx, *a.Cluster, a.lock()); err != nil && !errors.Is(err, sharing.ErrGone) {
		e.logFor(a.record).Warn("could not renew the lock", "error", err)
	}
}

// release does not hold the verdict back: what fails here, the controller does later.
func (e *Executor) release(ctx context.Context, a *attempt) {
	var err error
	switch {
	case a.Cluster == nil:
		err = e.pool.LeaveLine(ctx, a.Key, a.lock())
	case a.borrowed(), a.Step.Prewarm && !a.Run.ownerless():
	default:
		err = e.pool.Release(ctx, *a.Cluster, a.lock().Holder, a.Verdict.KeptUntil)
	}
	if err == nil && a.Run.ownerless() {
		err = e.endOwnerless(ctx, a.record)
	}
	if err != nil {
		e.logFor(a.record).Warn("could not clean up after the step, which leaves that to the controller", "error", err)
	}
}

func (e *Executor) attemptOf(step Step) *attempt {
	e.mu.Lock()
	defer e.mu.Unlock()
	a := e.attempts[step.Holder]
	if a == nil {
		a = &attempt{firstSeen: e.now(), arrival: e.predecessors.arrivals.Add(1)}
		if step.JobLog != nil {
			a.log = submitter.NewLog(step.JobLog)
		}
		e.attempts[step.Holder] = a
	}
	return a
}

func (e *Executor) forget(holder sharing.Holder) {
	e.pool.Forget(holder)
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.attempts, holder)
}

func (s *site) logFor(r *record) *slog.Logger {
	log := s.Log.With("namespace", r.Run.Namespace, "run", r.Run.Name, "step", r.StepName, "job", r.name())
	if r.Cluster != nil {
		log = log.With("cluster", r.Cluster.Name)
	}
	return log
}
