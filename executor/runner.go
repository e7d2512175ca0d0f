package executor

import (
	"context"
	"fmt"
	"sync"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	kueuev1 "sigs.k8s.io/kueue/apis/kueue/v1beta2"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/internal/kueue"
	"github.com/rayshare/rayshare/sharing"
)

// Workers bound the calls that one run has in flight, to the API server and to Ray. A fan-out gets more:
// a write to a cluster costs as much as it has locks, and only steps that are advanced together share one.
const (
	minWorkers, maxWorkers = 16, 128
	stepsPerWorker         = 8
)

// Runner advances the steps of one run in the background, whenever a watch or a timer says so.
// It is safe for concurrent use.
type Runner struct {
	executor *Executor
	queue    workqueue.TypedDelayingInterface[sharing.Holder]
	changed  chan struct{}
	// events has a value if a watch has seen something since the last wake.
	events chan struct{}
	// work is the life of one worker.
	work func()

	mu      sync.Mutex
	steps   map[sharing.Holder]*tracked
	parked  [kindsAwaited]sets.Set[sharing.Holder]
	wakes   int
	workers int
}

type tracked struct {
	step   engine.Step
	status engine.Status
	// advanced is closed once the step has a status.
	advanced chan struct{}
}

// StartRunner returns a runner that works until ctx ends. Its steps are not stopped by that: a
// successor carries on with them. It sets options.Cached to watches of its own.
func StartRunner(ctx context.Context, config *rest.Config, run engine.Run, options engine.Options) (*Runner, error) {
	r := &Runner{
		queue: workqueue.NewTypedDelayingQueue[sharing.Holder](), changed: make(chan struct{}, 1), events: make(chan struct{}, 1),
		steps: map[sharing.Holder]*tracked{},
	}
	for kind := range r.parked {
		r.parked[kind] = sets.New[sharing.Holder]()
	}
	pods, err := labels.Parse(fmt.Sprintf("%s in (%s, %s)", raycluster.WatchLabel, raycluster.WatchedByAll, run.UID))
	if err != nil {
		return nil, fmt.Errorf("the run's UID: %w", err)
	}
	options.Cached, err = kube.Watch(ctx, kube.Connection{Client: options.Client, Config: config}, kube.Nudge(r.events),
		kube.Source{Kind: &rayv1.RayCluster{}, Label: labels.SelectorFromSet(labels.Set(raycluster.Managed))},
		kube.Source{Kind: &rayv1.RayJob{}, Label: labels.SelectorFromSet(labels.Set{sharing.RunLabel: string(run.UID)})},
		kube.Source{Kind: &kueuev1.Workload{}, Trim: kueue.Trim},
		kube.Source{Kind: &corev1.Pod{}, Label: pods},
		kube.Source{Kind: &corev1.Event{}, Field: fields.OneTermEqualSelector("type", corev1.EventTypeWarning)})
	if err != nil {
		return nil, err
	}
	r.executor = New(run, options)
	context.AfterFunc(ctx, r.queue.ShutDown)
	go r.wakeOnEvents(ctx)
	r.work = func() {
		for r.advanceNext(ctx) {
		}
	}
	return r, nil
}

// Run starts to advance step, or passes on its cancellation. It returns the
// step's latest status, whose phase is empty until the step has been advanced once.
func (r *Runner) Run(step engine.Step) engine.Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	known := r.steps[step.Holder]
	if known == nil {
		known = &tracked{step: step, advanced: make(chan struct{})}
		r.steps[step.Holder] = known
		// Steps that are known before the first is advanced share its look for predecessors.
		r.executor.attemptOf(step)
		r.queue.Add(step.Holder)
		for ; r.workers < min(max(len(r.steps)/stepsPerWorker, minWorkers), maxWorkers); r.workers++ {
			go r.work()
		}
	}
	// Nothing else about a step can change once it has begun, and a cancellation is for good.
	if known.step.Cancel == "" && step.Cancel != "" {
		known.step.Cancel, known.step.ExitCode = step.Cancel, step.ExitCode
		r.queue.Add(step.Holder)
	}
	return known.status
}

// Await is like Run, but waits until the step has been advanced once.
func (r *Runner) Await(ctx context.Context, step engine.Step) (engine.Status, error) {
	r.Run(step)
	r.mu.Lock()
	advanced := r.steps[step.Holder].advanced
	r.mu.Unlock()
	select {
	case <-advanced:
		return r.Run(step), nil
	case <-ctx.Done():
		return engine.Status{}, ctx.Err()
	}
}

// CancelAll ends all steps, and waits until they have ended or ctx has. Nobody else may receive
// from Changed meanwhile.
func (r *Runner) CancelAll(ctx context.Context, reason string) error {
	for {
		unfinished := false
		r.mu.Lock()
		for holder, known := range r.steps {
			if unfinished = unfinished || !known.status.Phase.Final(); known.step.Cancel == "" {
				known.step.Cancel = reason
				r.queue.Add(holder)
			}
		}
		r.mu.Unlock()
		if !unfinished {
			return nil
		}
		select {
		case <-r.changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Forget drops a step whose phase is final.
func (r *Runner) Forget(holder sharing.Holder) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.steps, holder)
}

// Changed gets a value after the phase or message of any step has changed. It is for one receiver.
func (r *Runner) Changed() <-chan struct{} { return r.changed }

func (r *Runner) advanceNext(ctx context.Context) bool {
	holder, shutDown := r.queue.Get()
	if shutDown {
		return false
	}
	defer r.queue.Done(holder)
	r.mu.Lock()
	known := r.steps[holder]
	if known == nil || known.status.Phase.Final() {
		r.mu.Unlock()
		return true
	}
	step, wakes := known.step, r.wakes
	r.unpark(holder)
	r.mu.Unlock()

	status, event := r.executor.advance(ctx, step)
	if ctx.Err() != nil {
		return false
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if known.status.Phase == "" {
		close(known.advanced)
	}
	if status.Phase != known.status.Phase || status.Message != known.status.Message {
		kube.Nudge(r.changed)()
	}
	if known.status = status; !status.Phase.Final() {
		r.park(holder, status, event)
		if event == onWatch && r.wakes != wakes {
			// It was being advanced when the others were woken.
			r.queue.Add(holder)
		}
	}
	r.wakeFirstInQueue()
	return true
}

// CancelTimeout is how long a process that is told to end waits for its jobs to stop. It is less
// than a pod's default grace period. The controller finishes what is left.
const CancelTimeout = 25 * time.Second
