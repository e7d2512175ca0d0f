package executor

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/lib/queueing"
	"github.com/rayshare/rayshare/internal/lib/rayjobs"
	"github.com/rayshare/rayshare/sharing"
)

// Engine tells the janitor about one workflow engine's steps.
type Engine interface {
	// Name is the engine's name in a sharing.Holder.
	Name() string
	// Alive reports whether the engine still wants this attempt of the step. A holder without a
	// step stands for its whole run. If the answer cannot be had, it must return an error.
	// It must not change what it reads.
	Alive(ctx context.Context, reader client.Reader, namespace string, holder sharing.Holder) (bool, error)
	// Kinds lists the engine's kinds of run.
	Kinds() []RunKind
}

// Janitor cleans up after steps and runs that have ended, and deletes the clusters that nobody needs.
// It keeps nothing but timers, so it can take over from any other process at any moment.
type Janitor struct {
	site
	engines map[string]Engine
	// Observer, if set, is told what the janitor does after Register.
	Observer Observer
	// endings has an ending for each run that has ended and still has the finalizer.
	endings sync.Map
}

// Observer is called from several goroutines at once.
type Observer interface {
	// Swept gets each object that was deleted or closed, in a sweep or at a lock's expiry.
	Swept(line Swept)
	// SweepEnded gets the result of each periodic sweep.
	SweepEnded(namespace string, report []Swept, err error)
}

// NewJanitor returns a janitor. It leaves the steps of other engines than these alone.
func NewJanitor(options Options, engines ...Engine) *Janitor {
	j := &Janitor{site: newSite(options), engines: map[string]Engine{}}
	for _, engine := range append([]Engine{terminal{j.Clock}}, engines...) {
		j.engines[engine.Name()] = engine
	}
	return j
}

func (j *Janitor) alive(ctx context.Context, reader client.Reader, namespace string, holder sharing.Holder) (bool, error) {
	engine := j.engines[holder.Engine]
	if engine == nil {
		return false, fmt.Errorf("this rayshare does not know the engine %q", holder.Engine)
	}
	return engine.Alive(ctx, reader, namespace, holder)
}

// attemptBehind returns the attempt that holds lock. If its record is gone or unreadable, the lock
// gives all that is needed to stop the job.
func (j *Janitor) attemptBehind(ctx context.Context, cluster *rayv1.RayCluster, lock sharing.Lock) (*attempt, error) {
	stored, err := readRecord(ctx, j.Client, cluster.Namespace, lock.Holder)
	if stored != nil || err != nil && !is[*unreadableRecordError](err) {
		return &attempt{record: stored}, err
	}
	standIn := &record{
		Run: Run{Namespace: cluster.Namespace, Name: lock.Holder.Name, UID: lock.Run}, Holder: lock.Holder, StepName: lock.Holder.Step,
		Cluster:  new(sharing.RefTo(cluster)),
		Stopping: &verdict{Phase: Failed, Message: stepOver, At: lock.Expires},
	}
	standIn.Step.applyDefaults()
	if sharing.Provisioned(cluster) || lock.Early && cluster.Status.Head.PodIP != "" {
		standIn.HandedOver = lock.Acquired
	}
	return &attempt{record: standIn}, nil
}

const stepOver = "the step or its run ended while the job was still wanted, so the job was stopped"

// settle stops the job of a step that is over. It returns nil once the record has a verdict.
func (s *site) settle(ctx context.Context, a *attempt) error {
	if err := a.recallIfReplaced(ctx, s.Client); err != nil {
		return err
	}
	if err := s.beginStop(ctx, a, verdict{Phase: Failed, Message: stepOver, Cancelled: true}); err != nil {
		return err
	}
	return s.stop(ctx, a)
}

// underWay reports whether err only means that settling is not done yet, here or in another process.
func underWay(err error) bool { return is[*waitError](err) || errors.Is(err, errRecordChanged) }

// rivalPoll is how often an idle cluster in a queue looks for waiting work. That may be in any
// namespace, and watching all Workloads would cost more than asking while such a cluster exists.
const rivalPoll = 3 * time.Second

// auditor answers a sweep's questions.
type auditor struct {
	*Janitor
	dryRun bool
	// surveyed is empty outside a sweep.
	surveyed survey
}

var _ sharing.Auditor = auditor{}

func (j auditor) Audit(ctx context.Context, cluster *rayv1.RayCluster, lock sharing.Lock) (sharing.Finding, error) {
	ctx, cancel := context.WithTimeout(ctx, advanceTimeout)
	defer cancel()
	// A cache that lags could call a live step over, and cost somebody a day of training.
	alive, err := j.alive(ctx, j.Client, cluster.Namespace, lock.Subject())
	switch {
	case err != nil, lock.Purpose != "" && alive:
		return sharing.StillNeeded, err
	case lock.Purpose != "":
		return sharing.Settled, nil
	}
	a, err := j.attemptBehind(ctx, cluster, lock)
	if err != nil {
		return sharing.StillNeeded, err
	}
	if a.Cluster != nil && a.Cluster.UID != cluster.UID && sharing.Retired(cluster) != "" {
		// The step moved on and failed to release the lock. It cannot come back to a retired cluster.
		return sharing.Settled, nil
	}
	finding, err := j.auditJob(ctx, a, alive)
	if finding == sharing.Settled && !j.dryRun && !a.Verdict.KeptUntil.IsZero() {
		// The sweep would release the lock without its keep.
		err = j.pool.Release(ctx, sharing.RefTo(cluster), lock.Holder, a.Verdict.KeptUntil)
	}
	return finding, err
}

func (j auditor) Wanted(ctx context.Context, cluster *rayv1.RayCluster) (string, time.Duration, error) {
	if !queueing.Queued(cluster) {
		return "", 0, nil
	}
	rival, err := queueing.Rival(ctx, j.Client, cluster)
	if err != nil {
		return "", 0, fmt.Errorf("looking for work that waits for the cluster's quota: %w", err)
	}
	return rival, rivalPoll, nil
}

func (j auditor) auditJob(ctx context.Context, a *attempt, alive bool) (sharing.Finding, error) {
	switch {
	case a.Verdict != nil, !alive && j.dryRun:
		return sharing.Settled, nil
	case alive:
		return j.auditAlive(ctx, a)
	}
	switch err := j.settle(ctx, a); {
	case err == nil:
		return sharing.Settled, nil
	case a.Stopping != nil && j.now().Sub(a.Stopping.At) >= stopPatience:
		j.logFor(a.record).Warn("the job of a step that is over cannot be stopped", "error", err)
		return sharing.Unstoppable, nil
	case underWay(err):
		return sharing.StillNeeded, nil
	default:
		return sharing.StillNeeded, err
	}
}

// auditAlive releases a live step's lock only if Ray says that its job has ended, and only after
// saving the verdict where the step's driver will find it.
func (j auditor) auditAlive(ctx context.Context, a *attempt) (sharing.Finding, error) {
	if a.stored == nil || a.HandedOver.IsZero() {
		return sharing.StillNeeded, nil
	}
	job, err := j.lookUp(ctx, a)
	switch {
	case errors.Is(err, rayjobs.ErrNotFound), is[*endError](err), err == nil && !job.Status.Ended():
		return sharing.StillNeeded, nil
	case err == nil && !j.dryRun:
		err = j.conclude(ctx, a, job, true)
	}
	if err != nil {
		return sharing.StillNeeded, err
	}
	return sharing.Settled, nil
}
