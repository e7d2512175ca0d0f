package janitor

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/job"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/internal/lanes"
)

const (
	// laneWidth keeps one dashboard that hangs from holding up a namespace's other clean-up.
	laneWidth     = 8
	installPoll   = 5 * time.Second
	settlePoll    = 100 * time.Millisecond
	settleTimeout = time.Minute
	// errorRetry does not grow: a backoff would soon exceed the minute that a finalizer may take.
	errorRetry = 3 * time.Second
)

// Shared is what the janitors of all namespaces have in common.
type Shared struct {
	// Watcher is to be their Options.Cached too.
	Watcher *kube.Watcher
	Queue   *lanes.Queue
	// Installed knows the kinds that the API server has.
	Installed   meta.RESTMapper
	SweepPeriod time.Duration
}

// service is a janitor at work in one namespace.
type service struct {
	*Janitor
	Shared
	namespace string
	watches   map[kube.KindKey]*watch
	lanes     []*lanes.Lane
	// settled is closed once the work may begin.
	settled chan struct{}
}

type watch struct {
	kube.Source
	handlers []func(kube.Change)
}

// Serve does the janitor's work in a namespace until ctx ends: at once when a step or a run ends or a
// lock expires, and in a sweep every period for whatever no event announces.
func (j *Janitor) Serve(ctx context.Context, namespace string, shared Shared) {
	s := &service{Janitor: j, Shared: shared, namespace: namespace, watches: map[kube.KindKey]*watch{}, settled: make(chan struct{})}
	s.watchClusters(ctx)
	for _, engine := range j.engines {
		for _, kind := range engine.Kinds() {
			s.watchRuns(ctx, kind)
		}
	}
	var watching sync.WaitGroup
	for _, w := range s.watches {
		watching.Go(func() { s.follow(ctx, w) })
	}
	s.settle(ctx)
	wait.UntilWithContext(ctx, func(ctx context.Context) { j.sweepAndLog(ctx, namespace) }, shared.SweepPeriod)
	watching.Wait()
	for _, lane := range s.lanes {
		lane.Close()
	}
}

// settle waits for the watches to catch up, or else each worker would list all from the API server.
func (s *service) settle(ctx context.Context) {
	defer close(s.settled)
	// One that hangs must not hold up the rest for good.
	_ = wait.PollUntilContextTimeout(ctx, settlePoll, settleTimeout, true, func(context.Context) (bool, error) {
		for _, w := range s.watches {
			if s.installed(w) && !s.Watcher.Settled(s.namespace, w.Kind) {
				return false, nil
			}
		}
		return true, nil
	})
}

func (s *service) installed(w *watch) bool {
	_, err := apiutil.IsObjectNamespaced(w.Kind, s.Client.Scheme(), s.Installed)
	return err == nil
}

// follow lets the controller start without an engine, and notice one that comes later.
func (s *service) follow(ctx context.Context, w *watch) {
	err := wait.PollUntilContextCancel(ctx, installPoll, true, func(context.Context) (bool, error) { return s.installed(w), nil })
	if err == nil {
		err = s.Watcher.Follow(ctx, s.namespace, w.Source, func(change kube.Change) {
			if w.Trim != nil && !changedInSubstance(change) {
				return
			}
			for _, handle := range w.handlers {
				handle(change)
			}
		})
	}
	if err != nil && ctx.Err() == nil {
		s.Log.Error("cannot watch", "namespace", s.namespace, "error", err)
	}
}

func (s *service) on(source kube.Source, handle func(kube.Change)) {
	key := kube.KindOf(source.Kind)
	if s.watches[key] == nil {
		s.watches[key] = &watch{Source: source}
	}
	s.watches[key].handlers = append(s.watches[key].handlers, handle)
}

// lane returns a lane for work on the namespace's objects. trouble is what to log if that fails.
func (s *service) lane(ctx context.Context, trouble string,
	work func(context.Context, client.ObjectKey) (time.Duration, error)) *lanes.Lane {
	lane := s.Queue.Lane(laneWidth, func(name string) time.Duration {
		<-s.settled
		again, err := work(ctx, client.ObjectKey{Namespace: s.namespace, Name: name})
		if err != nil && ctx.Err() == nil {
			s.Log.Warn(trouble, "namespace", s.namespace, "name", name, "error", err)
			return wait.Jitter(errorRetry, 1)
		}
		return again
	})
	s.lanes = append(s.lanes, lane)
	return lane
}

// addOwners gives a lane those owners of an object that are of its kind.
func (s *service) addOwners(lane *lanes.Lane, kind client.Object, change kube.Change) {
	// A kind that the scheme lacks cannot be watched either, which follow reports.
	wanted, _ := apiutil.GVKForObject(kind, s.Client.Scheme())
	for _, owner := range change.Object().GetOwnerReferences() {
		if schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind() == wanted.GroupKind() {
			lane.Add(owner.Name)
		}
	}
}

func (s *service) watchClusters(ctx context.Context) {
	kind, clusters := &rayv1.RayCluster{}, s.lane(ctx, "could not look at a cluster", s.ReconcileCluster)
	s.on(kube.Source{Kind: kind, Label: labels.SelectorFromSet(labels.Set(raycluster.Managed))}, func(change kube.Change) {
		if clusters.Add(change.Object().GetName()); s.Observer != nil && change.New != nil && !change.Initial {
			old, _ := change.Old.(*rayv1.RayCluster)
			s.Observer.ClusterChanged(old, change.New.(*rayv1.RayCluster))
		}
	})
	if s.ProtectHeads {
		s.on(kube.Source{Kind: &policyv1.PodDisruptionBudget{}}, func(change kube.Change) { s.addOwners(clusters, kind, change) })
	}
}

func (s *service) watchRuns(ctx context.Context, kind engine.RunKind) {
	on := func(object client.Object, handle func(kube.Change)) {
		s.on(kube.Source{Kind: object, Trim: func(object client.Object) {
			if kind.Trim != nil {
				object.SetAnnotations(nil)
				object.SetLabels(nil)
				kind.Trim(object)
			}
		}}, handle)
	}
	runs := s.lane(ctx, "could not clean up after a run", func(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
		return s.lookAtRun(ctx, kind, key)
	})
	on(kind.Run, func(change kube.Change) {
		// Most runs that the controller finds when it starts are not ours, and each would cost a scan of all records.
		// One that has records is queued by their events.
		if !change.Initial || controllerutil.ContainsFinalizer(change.New, engine.Finalizer) {
			runs.Add(change.Object().GetName())
		}
	})
	s.on(kube.Source{Kind: &corev1.ConfigMap{}, Label: record.Selector(false)}, func(change kube.Change) {
		// A new record may belong to a step that is over already. Its later changes tell nothing about that.
		if change.Old == nil || change.New == nil {
			s.addOwners(runs, kind.Run, change)
		}
	})
	if kind.Steps != nil {
		on(kind.Steps, func(change kube.Change) { s.addOwners(runs, kind.Run, change) })
	}
	if kind.Unblock != nil {
		// Every run is looked at: one that waits for its first step has no finalizer and no record.
		blocked := s.lane(ctx, "could not end the steps that a run waits for",
			func(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
				return s.unblock(ctx, kind, key)
			})
		on(kind.Run, func(change kube.Change) { blocked.Add(change.Object().GetName()) })
	}
}

// changedInSubstance is false for the updates that changed only what RunKind.Trim cuts off, which are most.
func changedInSubstance(change kube.Change) bool {
	if change.Old == nil || change.New == nil {
		return true
	}
	old := change.Old.DeepCopyObject().(client.Object)
	old.SetResourceVersion(change.New.GetResourceVersion())
	old.SetGeneration(change.New.GetGeneration())
	return !reflect.DeepEqual(old, change.New)
}

func (j *Janitor) lookAtRun(ctx context.Context, kind engine.RunKind, key client.ObjectKey) (time.Duration, error) {
	run := kind.Run.DeepCopyObject().(client.Object)
	if err := j.Cached.Get(ctx, key, run); err != nil {
		j.endings.Delete(kube.ReadKey{Kind: kube.KindOf(kind.Run), Key: key})
		return 0, client.IgnoreNotFound(err)
	}
	err := j.ReconcileRun(ctx, kind, run)
	switch quiet, isQuiet := errors.AsType[*quietError](err); {
	case isQuiet:
		return quiet.left, nil
	case job.InProgress(err):
		return wait.Jitter(250*time.Millisecond, 1), nil
	}
	return 0, err
}

func (j *Janitor) unblock(ctx context.Context, kind engine.RunKind, key client.ObjectKey) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, job.ReconcileTimeout/2)
	defer cancel()
	run := kind.Run.DeepCopyObject().(client.Object)
	if err := j.Cached.Get(ctx, key, run); err != nil {
		return 0, client.IgnoreNotFound(err)
	}
	return kind.Unblock(ctx, j.Client, run)
}
