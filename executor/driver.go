package executor

import (
	"context"
	"fmt"
	"sync"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"

	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/internal/lib/kube"
	"github.com/rayshare/rayshare/internal/lib/queueing"
	"github.com/rayshare/rayshare/sharing"
)

// Workers bound the calls that one run has in flight, to the API server and to Ray. A fan-out gets more:
// a write to a cluster costs as much as it has locks, and only steps that are advanced together share one.
const (
	minWorkers, maxWorkers = 16, 128
	stepsPerWorker         = 8
)

// Driver advances the steps of one run in the background, whenever a watch or a timer says so.
// It is safe for concurrent use.
type Driver struct {
	executor *Executor
	queue    workqueue.TypedDelayingInterface[sharing.Holder]
	changed  chan struct{}
	// events has a value if a watch has seen something since the last wake.
	events chan struct{}
	// work is the life of one worker.
	work func()

	mu      sync.Mutex
	steps   map[sharing.Holder]*driven
	parked  [kindsAwaited]sets.Set[sharing.Holder]
	wakes   int
	workers int
}

type driven struct {
	step   Step
	status Status
	// advanced is closed once the step has a status.
	advanced chan struct{}
}

// StartDriver returns a driver that works until ctx ends. Its steps are not stopped by that: a
// successor carries on with them. It sets options.Cached to watches of its own.
func StartDriver(ctx context.Context, config *rest.Config, run Run, options Options) (*Driver, error) {
	d := &Driver{
		queue: workqueue.NewTypedDelayingQueue[sharing.Holder](), changed: make(chan struct{}, 1), events: make(chan struct{}, 1),
		steps: map[sharing.Holder]*driven{},
	}
	for kind := range d.parked {
		d.parked[kind] = sets.New[sharing.Holder]()
	}
	pods, err := labels.Parse(fmt.Sprintf("%s in (%s, %s)", raycluster.WatchLabel, raycluster.WatchedByAll, run.UID))
	if err != nil {
		return nil, fmt.Errorf("the run's UID: %w", err)
	}
	options.Cached, err = kube.Watch(ctx, kube.Connection{Client: options.Client, Config: config}, run.Namespace, map[client.Object]cache.ByObject{
		&rayv1.RayCluster{}: {Label: labels.SelectorFromSet(labels.Set(raycluster.Managed))},
		&rayv1.RayJob{}:     {Label: labels.SelectorFromSet(labels.Set{sharing.RunLabel: string(run.UID)})},
		&kueue.Workload{}:   {Transform: queueing.Trim},
		&corev1.Pod{}:       {Label: pods},
		&corev1.Event{}:     {Field: fields.OneTermEqualSelector("type", corev1.EventTypeWarning)},
	}, kube.Nudge(d.events))
	if err != nil {
		return nil, err
	}
	d.executor = New(run, options)
	context.AfterFunc(ctx, d.queue.ShutDown)
	go d.wakeOnEvents(ctx)
	d.work = func() {
		for d.advanceNext(ctx) {
		}
	}
	return d, nil
}

// Drive starts to advance step, or passes on its cancellation. It returns the
// step's latest status, whose phase is empty until the step has been advanced once.
func (d *Driver) Drive(step Step) Status {
	d.mu.Lock()
	defer d.mu.Unlock()
	known := d.steps[step.Holder]
	if known == nil {
		known = &driven{step: step, advanced: make(chan struct{})}
		d.steps[step.Holder] = known
		// Steps that are known before the first is advanced share its look for predecessors.
		d.executor.attemptOf(step)
		d.queue.Add(step.Holder)
		for ; d.workers < min(max(len(d.steps)/stepsPerWorker, minWorkers), maxWorkers); d.workers++ {
			go d.work()
		}
	}
	// Nothing else about a step can change once it has begun, and a cancellation is for good.
	if known.step.Cancel == "" && step.Cancel != "" {
		known.step.Cancel = step.Cancel
		d.queue.Add(step.Holder)
	}
	return known.status
}

// Await is like Drive, but waits until the step has been advanced once.
func (d *Driver) Await(ctx context.Context, step Step) (Status, error) {
	d.Drive(step)
	d.mu.Lock()
	advanced := d.steps[step.Holder].advanced
	d.mu.Unlock()
	select {
	case <-advanced:
		return d.Drive(step), nil
	case <-ctx.Done():
		return Status{}, ctx.Err()
	}
}

// CancelAll ends all steps, and waits until they have ended or ctx has. Nobody else may receive
// from Changed meanwhile.
func (d *Driver) CancelAll(ctx context.Context, reason string) error {
	for {
		unfinished := false
		d.mu.Lock()
		for holder, known := range d.steps {
			if unfinished = unfinished || !known.status.Phase.Final(); known.step.Cancel == "" {
				known.step.Cancel = reason
				d.queue.Add(holder)
			}
		}
		d.mu.Unlock()
		if !unfinished {
			return nil
		}
		select {
		case <-d.changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Forget drops a step whose phase is final.
func (d *Driver) Forget(holder sharing.Holder) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.steps, holder)
}

// Changed gets a value after the phase or message of any step has changed. It is for one receiver.
func (d *Driver) Changed() <-chan struct{} { return d.changed }

func (d *Driver) advanceNext(ctx context.Context) bool {
	holder, shutDown := d.queue.Get()
	if shutDown {
		return false
	}
	defer d.queue.Done(holder)
	d.mu.Lock()
	known := d.steps[holder]
	if known == nil || known.status.Phase.Final() {
		d.mu.Unlock()
		return true
	}
	step, wakes := known.step, d.wakes
	d.unpark(holder)
	d.mu.Unlock()

	status, event := d.executor.advance(ctx, step)
	if ctx.Err() != nil {
		return false
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	if known.status.Phase == "" {
		close(known.advanced)
	}
	if status.Phase != known.status.Phase || status.Message != known.status.Message {
		kube.Nudge(d.changed)()
	}
	if known.status = status; !status.Phase.Final() {
		d.park(holder, status, event)
		if event == onWatch && d.wakes != wakes {
			// It was being advanced when the others were woken.
			d.queue.Add(holder)
		}
	}
	d.wakeFirstInQueue()
	return true
}
