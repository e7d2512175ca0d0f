package executor

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/rayshare/rayshare/internal/lib/kube"
	"github.com/rayshare/rayshare/sharing"
)

const (
	// controllerWorkers keeps one dashboard that hangs from holding up all other clean-up.
	controllerWorkers = 8
	installPoll       = 5 * time.Second
	sweepTimeout      = 10 * time.Minute
)

// RunKind describes a kind of run to the janitor.
type RunKind struct {
	// Run is an empty object of the kind. Make it unstructured: one run that a Go type refuses would stop the watch of all.
	Run client.Object
	// Steps, if set, is an empty object of a kind that runs own, and that changes when a step ends.
	Steps client.Object
	// Finished returns when a run finished, or the zero time if it has not.
	Finished func(client.Object) time.Time
	// Trim drops from a run, or from an object of Steps, what Finished and Engine.Alive do not read.
	// The cache holds every run in its namespaces.
	Trim func(client.Object)
	// QuietPeriod, if set, is how long a run that has finished keeps its finalizer, unless it is deleted.
	// Taking it off is a write, which would conflict with a retry that follows the end at once.
	QuietPeriod time.Duration
	// Unblock, if set, is called with each changed run, as Trim has left it, to end the steps that the
	// engine would wait for for ever. It returns when to call it again if the run does not change, or 0.
	Unblock func(ctx context.Context, c client.Client, run client.Object) (time.Duration, error)
}

// CacheOptions returns the options for the cache of a manager that runs a janitor for these engines.
// They name none of an engine's kinds, which may not be installed.
func CacheOptions(namespaces []string, engines ...Engine) cache.Options {
	trims := map[kindKey]func(client.Object){}
	for _, engine := range engines {
		for _, kind := range engine.Kinds() {
			trims[kindOf(kind.Run)], trims[kindOf(kind.Steps)] = kind.Trim, kind.Trim
		}
	}
	trim := func(object client.Object) {
		object.SetManagedFields(nil)
		if trim := trims[kindOf(object)]; trim != nil {
			object.SetAnnotations(nil)
			object.SetLabels(nil)
			trim(object)
		}
	}
	options := cache.Options{
		DefaultNamespaces: map[string]cache.Config{},
		ByObject: map[client.Object]cache.ByObject{
			&rayv1.RayCluster{}: {Label: labels.SelectorFromSet(labels.Set(ours))},
			&corev1.ConfigMap{}: {Label: Records(false)},
		},
		DefaultTransform: func(item any) (any, error) {
			if object, ok := item.(client.Object); ok {
				trim(object)
			}
			return item, nil
		},
		NewInformer: func(source toolscache.ListerWatcher, object runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
			return toolscache.NewSharedIndexInformer(kube.Paged(source, trim), object, resync, indexers)
		},
	}
	for _, namespace := range namespaces {
		options.DefaultNamespaces[namespace] = cache.Config{}
	}
	return options
}

// Register makes mgr do the janitor's work in the namespaces: at once when a step or a run ends or a
// lock expires, and in a sweep every period for whatever no event announces.
func (j *Janitor) Register(mgr manager.Manager, namespaces []string, period time.Duration) error {
	err := errors.Join(j.watchClusters(mgr), mgr.Add(every(period, func(ctx context.Context) {
		for _, namespace := range namespaces {
			j.sweepAndLog(ctx, namespace)
		}
	})))
	for _, engine := range j.engines {
		for _, kind := range engine.Kinds() {
			err = errors.Join(err, mgr.Add(j.watchOnceInstalled(mgr, kind)))
		}
	}
	return err
}

func every(period time.Duration, work func(context.Context)) manager.RunnableFunc {
	return func(ctx context.Context) error {
		wait.UntilWithContext(ctx, work, period)
		return nil
	}
}

// watchOnceInstalled lets the controller start without an engine, and notice one that comes later.
func (j *Janitor) watchOnceInstalled(mgr manager.Manager, kind RunKind) manager.RunnableFunc {
	installed := func(object client.Object) bool {
		_, err := apiutil.IsObjectNamespaced(object, mgr.GetScheme(), mgr.GetRESTMapper())
		return err == nil
	}
	return func(ctx context.Context) error {
		stopped := wait.PollUntilContextCancel(ctx, installPoll, true, func(context.Context) (bool, error) {
			return installed(kind.Run) && (kind.Steps == nil || installed(kind.Steps)), nil
		})
		if stopped != nil {
			return nil //nolint:nilerr // the manager is shutting down
		}
		return j.watchRuns(mgr, kind)
	}
}

// changedInSubstance drops the updates that changed only what RunKind.Trim cuts off, which are most.
var changedInSubstance = predicate.Funcs{UpdateFunc: func(update event.UpdateEvent) bool {
	old := update.ObjectOld.DeepCopyObject().(client.Object)
	old.SetResourceVersion(update.ObjectNew.GetResourceVersion())
	old.SetGeneration(update.ObjectNew.GetGeneration())
	return !reflect.DeepEqual(old, update.ObjectNew)
}}

func (j *Janitor) watchRuns(mgr manager.Manager, kind RunKind) error {
	gvk, err := apiutil.GVKForObject(kind.Run, mgr.GetScheme())
	if err != nil {
		return err
	}
	owner := handler.EnqueueRequestForOwner(mgr.GetScheme(), mgr.GetRESTMapper(), kind.Run)
	// A new record may belong to a step that is over already. Its later changes tell nothing about that.
	watches := builder.ControllerManagedBy(mgr).For(kind.Run, builder.WithPredicates(changedInSubstance)).
		Watches(&corev1.ConfigMap{}, owner, builder.WithPredicates(predicate.Funcs{UpdateFunc: func(event.UpdateEvent) bool { return false }})).
		Named(strings.ToLower(gvk.Kind)).
		WithOptions(controller.Options{MaxConcurrentReconciles: controllerWorkers})
	if kind.Steps != nil {
		watches = watches.Watches(kind.Steps, owner, builder.WithPredicates(changedInSubstance))
	}
	return watches.Complete(reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		run := kind.Run.DeepCopyObject().(client.Object)
		if err := j.Cached.Get(ctx, request.NamespacedName, run); err != nil {
			j.endings.Delete(readKey{kindOf(run), request.NamespacedName})
			return reconcile.Result{}, client.IgnoreNotFound(err)
		}
		// The queue's own backoff would soon exceed the minute that a finalizer may take.
		again := j.unblock(ctx, kind, run)
		err := j.tend(ctx, kind, run)
		switch quiet, isQuiet := errors.AsType[*quietError](err); {
		case isQuiet:
			again = quiet.left
		case underWay(err):
			again = wait.Jitter(250*time.Millisecond, 1)
		case err != nil:
			j.Log.Warn("could not clean up after a run", "namespace", run.GetNamespace(), "run", run.GetName(), "error", err)
			again = wait.Jitter(3*time.Second, 1)
		}
		return reconcile.Result{RequeueAfter: again}, nil
	}))
}

func (j *Janitor) unblock(ctx context.Context, kind RunKind, run client.Object) time.Duration {
	if kind.Unblock == nil {
		return 0
	}
	ctx, cancel := context.WithTimeout(ctx, advanceTimeout/2)
	defer cancel()
	again, err := kind.Unblock(ctx, j.Client, run)
	if err != nil {
		j.Log.Warn("could not end the steps that a run waits for", "namespace", run.GetNamespace(), "run", run.GetName(), "error", err)
	}
	return again
}

func (j *Janitor) watchClusters(mgr manager.Manager) error {
	return builder.ControllerManagedBy(mgr).For(&rayv1.RayCluster{}).
		WithOptions(controller.Options{MaxConcurrentReconciles: controllerWorkers}).
		Complete(reconcile.Func(j.reconcileCluster))
}

func (j *Janitor) sweepAndLog(ctx context.Context, namespace string) {
	ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	report, err := j.Sweep(ctx, namespace, false)
	if err != nil {
		j.Log.Error("the sweep failed", "namespace", namespace, "error", err)
	}
	for _, line := range report {
		j.logSwept(line)
	}
	if j.Observer != nil {
		j.Observer.SweepEnded(namespace, report, err)
	}
}

func (j *Janitor) reconcileCluster(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	cluster := &rayv1.RayCluster{}
	if err := j.Cached.Get(ctx, request.NamespacedName, cluster); err != nil || !sharing.Managed(cluster) {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	line, recheck := j.sweepCluster(ctx, cluster, auditor{Janitor: j})
	if j.logSwept(line); recheck.IsZero() {
		return reconcile.Result{}, nil
	}
	return reconcile.Result{RequeueAfter: max(recheck.Sub(j.now()), time.Millisecond)}, nil
}

func (j *Janitor) logSwept(line Swept) {
	log := j.Log.With("kind", line.Kind, "namespace", line.Namespace, "name", line.Name, "action", line.Action, "reason", line.Reason)
	if line.Kind == "RayCluster" {
		log = log.With("cluster", line.Name)
	}
	if line.Problem != "" {
		log.Warn("swept, with a problem", "error", line.Problem)
	} else if line.Action != ActionKeep {
		if log.Info("swept"); j.Observer != nil {
			j.Observer.Swept(line)
		}
	}
}
