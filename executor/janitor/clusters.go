package janitor

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/job"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/sharing"
)

const (
	// controllerWorkers keeps one dashboard that hangs from holding up all other clean-up.
	controllerWorkers = 8
	installPoll       = 5 * time.Second
	sweepTimeout      = 10 * time.Minute
)

// CacheOptions returns the options for the cache of a manager that runs a janitor for these engines.
// They name none of an engine's kinds, which may not be installed.
func CacheOptions(namespaces []string, engines ...engine.Engine) cache.Options {
	trims := map[kube.KindKey]func(client.Object){}
	for _, engine := range engines {
		for _, kind := range engine.Kinds() {
			trims[kube.KindOf(kind.Run)], trims[kube.KindOf(kind.Steps)] = kind.Trim, kind.Trim
		}
	}
	trim := func(object client.Object) {
		object.SetManagedFields(nil)
		if trim := trims[kube.KindOf(object)]; trim != nil {
			object.SetAnnotations(nil)
			object.SetLabels(nil)
			trim(object)
		}
	}
	options := cache.Options{
		DefaultNamespaces: map[string]cache.Config{},
		ByObject: map[client.Object]cache.ByObject{
			&rayv1.RayCluster{}: {Label: labels.SelectorFromSet(labels.Set(raycluster.Managed))},
			&corev1.ConfigMap{}: {Label: record.Selector(false)},
		},
		DefaultTransform: func(item any) (any, error) {
			if object, ok := item.(client.Object); ok {
				trim(object)
			}
			return item, nil
		},
		NewInformer: func(source toolscache.ListerWatcher, object runtime.Object, resync time.Duration,
			indexers toolscache.Indexers) toolscache.SharedIndexInformer {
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
func (j *Janitor) watchOnceInstalled(mgr manager.Manager, kind engine.RunKind) manager.RunnableFunc {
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
		gvk, err := apiutil.GVKForObject(kind.Run, mgr.GetScheme())
		if err != nil {
			return err
		}
		name := strings.ToLower(gvk.Kind)
		return errors.Join(j.watchRuns(mgr, kind, name), j.watchBlockedRuns(mgr, kind, "blocked_"+name))
	}
}

// changedInSubstance drops the updates that changed only what RunKind.Trim cuts off, which are most.
var changedInSubstance = predicate.Funcs{UpdateFunc: func(update event.UpdateEvent) bool {
	old := update.ObjectOld.DeepCopyObject().(client.Object)
	old.SetResourceVersion(update.ObjectNew.GetResourceVersion())
	old.SetGeneration(update.ObjectNew.GetGeneration())
	return !reflect.DeepEqual(old, update.ObjectNew)
}}

// mayNeedCleanUp passes over the runs without our finalizer that the controller finds when it starts. Most are
// not ours, and each would cost a scan of all records. One that has records is queued by their events.
var mayNeedCleanUp = predicate.Funcs{CreateFunc: func(created event.CreateEvent) bool {
	return !created.IsInInitialList || controllerutil.ContainsFinalizer(created.Object, engine.Finalizer)
}}

func (j *Janitor) watchRuns(mgr manager.Manager, kind engine.RunKind, name string) error {
	owner := handler.EnqueueRequestForOwner(mgr.GetScheme(), mgr.GetRESTMapper(), kind.Run)
	// A new record may belong to a step that is over already. Its later changes tell nothing about that.
	watches := builder.ControllerManagedBy(mgr).For(kind.Run, builder.WithPredicates(changedInSubstance, mayNeedCleanUp)).
		Watches(&corev1.ConfigMap{}, owner, builder.WithPredicates(predicate.Funcs{UpdateFunc: func(event.UpdateEvent) bool { return false }})).
		Named(name).
		WithOptions(controller.Options{MaxConcurrentReconciles: controllerWorkers})
	if kind.Steps != nil {
		watches = watches.Watches(kind.Steps, owner, builder.WithPredicates(changedInSubstance))
	}
	return watches.Complete(reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		run := kind.Run.DeepCopyObject().(client.Object)
		if err := j.Cached.Get(ctx, request.NamespacedName, run); err != nil {
			j.endings.Delete(kube.ReadKey{Kind: kube.KindOf(run), Key: request.NamespacedName})
			return reconcile.Result{}, client.IgnoreNotFound(err)
		}
		// The queue's own backoff would soon exceed the minute that a finalizer may take.
		var again time.Duration
		err := j.ReconcileRun(ctx, kind, run)
		switch quiet, isQuiet := errors.AsType[*quietError](err); {
		case isQuiet:
			again = quiet.left
		case job.InProgress(err):
			again = wait.Jitter(250*time.Millisecond, 1)
		case err != nil:
			j.Log.Warn("could not clean up after a run", "namespace", run.GetNamespace(), "run", run.GetName(), "error", err)
			again = wait.Jitter(3*time.Second, 1)
		}
		return reconcile.Result{RequeueAfter: again}, nil
	}))
}

// watchBlockedRuns looks at every run: one that waits for its first step has no finalizer and no record.
func (j *Janitor) watchBlockedRuns(mgr manager.Manager, kind engine.RunKind, name string) error {
	if kind.Unblock == nil {
		return nil
	}
	return builder.ControllerManagedBy(mgr).For(kind.Run, builder.WithPredicates(changedInSubstance)).
		Named(name).
		WithOptions(controller.Options{MaxConcurrentReconciles: controllerWorkers, ReconciliationTimeout: job.ReconcileTimeout / 2}).
		Complete(reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
			run := kind.Run.DeepCopyObject().(client.Object)
			if err := j.Cached.Get(ctx, request.NamespacedName, run); err != nil {
				return reconcile.Result{}, client.IgnoreNotFound(err)
			}
			again, err := kind.Unblock(ctx, j.Client, run)
			if err != nil {
				j.Log.Warn("could not end the steps that a run waits for", "namespace", run.GetNamespace(), "run", run.GetName(), "error", err)
			}
			return reconcile.Result{RequeueAfter: again}, nil
		}))
}

func (j *Janitor) watchClusters(mgr manager.Manager) error {
	watches := builder.ControllerManagedBy(mgr).For(&rayv1.RayCluster{}).
		WithOptions(controller.Options{MaxConcurrentReconciles: controllerWorkers})
	if j.ProtectHeads {
		watches = watches.Owns(&policyv1.PodDisruptionBudget{})
	}
	return watches.Complete(reconcile.Func(j.ReconcileCluster))
}

func (j *Janitor) sweepAndLog(ctx context.Context, namespace string) {
	ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	report, err := j.Sweep(ctx, namespace, false)
	report = append(report, j.KeepStandbys(ctx, namespace)...)
	if !j.ProtectHeads {
		err = errors.Join(err, j.UnprotectHeads(ctx, namespace))
	}
	if err != nil {
		j.Log.Error("the sweep failed", "namespace", namespace, "error", err)
	}
	for _, entry := range report {
		j.logSwept(entry)
	}
	if j.Observer != nil {
		j.Observer.SweepEnded(namespace, report, err)
	}
}

// ReconcileCluster sweeps one cluster, as the cache has it, and says when to look at it again.
func (j *Janitor) ReconcileCluster(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	cluster := &rayv1.RayCluster{}
	if err := j.Cached.Get(ctx, request.NamespacedName, cluster); err != nil || !sharing.Managed(cluster) {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	var protectErr error
	if j.ProtectHeads {
		if protectErr = j.protectHead(ctx, cluster); protectErr != nil {
			j.Log.Warn("could not change the head's disruption budget", "namespace", cluster.Namespace, "cluster", cluster.Name, "error", protectErr)
		}
	}
	entry, recheck := j.sweepCluster(ctx, cluster, auditor{Janitor: j})
	unprepared := entry.Action == ActionKeep && j.prepare(ctx, cluster)
	if entry.Action == ActionKeep && j.clean(ctx, cluster) {
		recheck = j.Now().Add(clearPoll)
	} else if retry := j.Now().Add(warmUpDelay); (unprepared || protectErr != nil) && (recheck.IsZero() || retry.Before(recheck)) {
		recheck = retry
	}
	if j.logSwept(entry); recheck.IsZero() {
		return reconcile.Result{}, nil
	}
	return reconcile.Result{RequeueAfter: max(recheck.Sub(j.Now()), time.Millisecond)}, nil
}

func (j *Janitor) logSwept(entry Swept) {
	log := j.Log.With("kind", entry.Kind, "namespace", entry.Namespace, "name", entry.Name, "action", entry.Action, "reason", entry.Reason)
	if entry.Kind == "RayCluster" {
		log = log.With("cluster", entry.Name)
	}
	if entry.Problem != "" {
		log.Warn("swept, with a problem", "error", entry.Problem)
	} else if entry.Action != ActionKeep {
		if log.Info("swept"); j.Observer != nil {
			j.Observer.Swept(entry)
		}
	}
}
