package executor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/rayshare/rayshare/internal/lib/kube"
	"github.com/rayshare/rayshare/internal/lib/queueing"
	"github.com/rayshare/rayshare/internal/lib/rayjobs"
	"github.com/rayshare/rayshare/internal/lib/strict"
	"github.com/rayshare/rayshare/sharing"
)

// open reads the attempt's record, or freezes the step in a new one. An invalid step creates nothing.
func (e *Executor) open(ctx context.Context, a *attempt, step Step) error {
	if a.record != nil {
		return nil
	}
	stored, err := readRecord(ctx, e.Client, e.run.Namespace, step.Holder)
	if stored != nil {
		if err = stored.recallIfReplaced(ctx, e.Client); err == nil {
			a.record = stored
		}
	}
	if err != nil || stored != nil {
		return err
	}
	if err := step.cutOff(e.now(), e.now()); err != nil {
		return err
	}
	fresh, err := e.newRecord(ctx, step)
	if err != nil {
		return err
	}
	if e.run.ownerless() {
		fresh.Heartbeat = fresh.Created
	}
	if err := fresh.recall(ctx, e.Cached); err != nil {
		return err
	}
	e.addFinalizer(ctx)
	if err := fresh.create(ctx, e.Client); err != nil {
		return err
	}
	a.record = fresh
	return nil
}

func (e *Executor) newRecord(ctx context.Context, step Step) (*record, error) {
	config, err := loadConfig(ctx, e.Client, e.run.Namespace)
	if err != nil {
		return nil, err
	}
	spec, err := config.Effective(step.Source)
	if err != nil {
		return nil, err
	}
	if step.JobLog != nil {
		spec.Submitter = SubmitterSpec{Mode: SubmitInline, WaitForWorkers: spec.Submitter.WaitForWorkers}
	}
	r := &record{
		Version: recordVersion, Run: e.run, Holder: step.Holder, StepName: step.Name, Created: e.now(), Step: spec,
		RequiredOutputs: step.RequiredOutputs, SubmitterLabels: step.SubmitterLabels, SubmitterContainer: step.Container,
	}
	if err := r.Step.RuntimeEnv.readLocalFiles(); err != nil {
		return nil, err
	}
	if r.borrowed() {
		_, err := e.existing(ctx, spec.Cluster.Existing)
		return r, err
	}
	cluster, err := spec.Cluster.rayClusterSpec()
	if err != nil {
		return nil, err
	}
	if ptr.Deref(cluster.EnableInTreeAutoscaling, false) {
		// KubeRay wants all pods ready at one moment. An early job could ask for one that never starts.
		r.Step.Submitter.WaitForWorkers = nil
	}
	r.Key, err = sharing.NewKey(sharing.Request{
		Namespace: e.run.Namespace, Run: e.run.UID, RunLabels: step.RunLabels, StepID: step.Holder.ID(),
		Scope: spec.Sharing.Scope, LabelKeys: spec.Sharing.LabelKeys, MaxJobs: int(ptr.Deref(spec.Sharing.MaxJobs, 0)),
		Queue: spec.Queue.Name, PriorityClass: spec.Queue.WorkloadPriorityClass, Spec: cluster,
	})
	if err != nil {
		return nil, invalid("step", strict.Mistake(field.NewPath("sharing", "labelKeys"), "%v", err))
	}
	return r, e.checkQueue(ctx, r)
}

// addFinalizer only makes clean-up prompt: without the finalizer, the sweep does the same later.
func (e *Executor) addFinalizer(ctx context.Context) {
	e.finalizer.Lock()
	defer e.finalizer.Unlock()
	if e.finalizer.added || e.run.ownerless() || e.now().Before(e.finalizer.nextTry) {
		return
	}
	run := &metav1.PartialObjectMetadata{
		TypeMeta:   metav1.TypeMeta{APIVersion: e.run.APIVersion, Kind: e.run.Kind},
		ObjectMeta: metav1.ObjectMeta{Namespace: e.run.Namespace, Name: e.run.Name},
	}
	err := kube.Edit(ctx, e.Client, run, func() bool {
		return run.UID == e.run.UID && run.DeletionTimestamp == nil && controllerutil.AddFinalizer(run, Finalizer)
	})
	if e.finalizer.added = err == nil; err != nil {
		e.finalizer.nextTry = e.now().Add(finalizerPatience / 2)
		e.Log.Warn("could not add the finalizer, so clean-up may wait for the sweep", "run", e.run.Name, "error", err)
	}
}

// lock returns the attempt's cluster, with its lock on it. Until the job is handed over, a cluster
// that goes away or is found broken is simply replaced.
func (e *Executor) lock(ctx context.Context, a *attempt) (*rayv1.RayCluster, error) {
	if a.borrowed() {
		return e.borrow(ctx, a)
	}
	if a.Cluster != nil {
		cluster, err := e.cluster(ctx, *a.Cluster)
		if err == nil && cluster.DeletionTimestamp == nil && sharing.Retired(cluster) != sharing.RetiredBroken {
			return cluster, nil
		}
		if err != nil && !errors.Is(err, sharing.ErrGone) {
			return nil, err
		}
		// The record goes first: another driver may have handed the job over, which then needs the lock.
		left := *a.Cluster
		if err := a.save(ctx, e.Client, func(r *record) { r.Cluster = nil }); err != nil {
			return nil, err
		}
		if err := e.pool.Release(ctx, left, a.lock().Holder, time.Time{}); err != nil {
			return nil, err
		}
	}
	cluster, err := e.acquire(ctx, a)
	if err != nil {
		return nil, err
	}
	if err := a.save(ctx, e.Client, func(r *record) {
		r.Cluster, r.ColdStart, r.QueuedForSlot = new(sharing.RefTo(cluster)), !sharing.Started(cluster), r.queuedUntil(e.now())
		r.Locked = e.now()
	}); err != nil {
		return nil, err
	}
	e.logFor(a.record).Info("locked the cluster", "coldStart", a.ColdStart)
	return cluster, nil
}

func (e *Executor) acquire(ctx context.Context, a *attempt) (*rayv1.RayCluster, error) {
	template, err := clusterTemplate(e.run.Namespace, a.Step)
	if err != nil {
		return nil, err
	}
	if a.Elastic {
		queueing.MakeElastic(template)
	}
	claim := sharing.Claim{Key: a.Key, Lock: a.lock(), Template: template, MaxAge: time.Duration(ptr.Deref(a.Step.Sharing.MaxAge, 0))}
	if template.Spec.AuthOptions != nil {
		// For each new cluster, since people change the token by emptying its Secret.
		claim.BeforeCreate = func(ctx context.Context) error { return ensureToken(ctx, e.Client, e.run.Namespace) }
	}
	if !a.Step.Prewarm {
		claim.MaxJobs = int(ptr.Deref(a.Step.Sharing.MaxJobs, 0))
	}
	cluster, err := e.pool.Acquire(ctx, claim)
	wait, waiting := errors.AsType[*sharing.WaitError](err)
	switch {
	case waiting:
		behind := wait.Queued && claim.MaxJobs > 0 && !slices.Contains(e.pool.FirstInLine(), a.Holder)
		return nil, &waitError{message: "waiting for " + wait.Error(), queued: wait.Queued, behind: behind}
	case is[*endError](err):
		return nil, err
	case apierrors.IsNotFound(err):
		return nil, end(Error, "this Kubernetes cluster has no RayCluster resource; install KubeRay (%v)", err)
	case err != nil:
		return nil, fmt.Errorf("getting a cluster: %w", err)
	}
	return cluster, nil
}

// cluster returns the cluster as the cache has it, or sharing.ErrGone.
func (s *site) cluster(ctx context.Context, ref sharing.ClusterRef) (*rayv1.RayCluster, error) {
	if cluster, err := readCluster(ctx, s.Cached, ref); !errors.Is(err, sharing.ErrGone) {
		return cluster, err
	}
	// The cache may not have seen it yet.
	return readCluster(ctx, s.Client, ref)
}

func readCluster(ctx context.Context, reader client.Reader, ref sharing.ClusterRef) (*rayv1.RayCluster, error) {
	cluster := &rayv1.RayCluster{}
	err := reader.Get(ctx, client.ObjectKey{Namespace: ref.Namespace, Name: ref.Name}, cluster)
	if apierrors.IsNotFound(err) || err == nil && cluster.UID != ref.UID {
		return nil, sharing.ErrGone
	}
	return cluster, err
}

// handOver binds the attempt to the Ray session that answers now.
func (e *Executor) handOver(ctx context.Context, a *attempt, cluster *rayv1.RayCluster) error {
	ray, err := e.dashboard(ctx, a)
	if err != nil {
		return err
	}
	session, err := ray.Session(ctx)
	if rayjobs.IsUnauthorized(err) {
		return e.tokenRefused(ctx, a, cluster)
	} else if err != nil {
		return &silenceError{err}
	}
	// The status may still name an earlier head, whose absence would later pass for the loss of the job.
	if loss, err := e.headLoss(ctx, cluster, cluster.Status.Head.PodName); err != nil {
		return err
	} else if loss != "" {
		return waitFor("KubeRay to report a new head: %s", loss)
	}
	return a.save(ctx, e.Client, func(r *record) {
		r.HandedOver, r.Session, r.HeadPod = e.now(), session, cluster.Status.Head.PodName
		r.Dashboard, r.LogFolder = dashboardURL(cluster), logFolder(cluster)
	})
}

// tokenRefused handles a cluster that started with another token than the Secret holds now.
func (e *Executor) tokenRefused(ctx context.Context, a *attempt, cluster *rayv1.RayCluster) error {
	if a.ray = nil; a.borrowed() {
		return end(Error, "cluster %s refuses the token; rayshare reads it from the Secret that the cluster's authOptions or RAY_AUTH_TOKEN name", cluster.Name)
	}
	if err := e.pool.Retire(ctx, *a.Cluster, sharing.RetiredBroken); err != nil {
		return err
	}
	if cluster.CreationTimestamp.Time.Before(a.Created.Truncate(time.Second)) {
		return waitFor("a fresh cluster: %s refuses the token, which has changed since it started", cluster.Name)
	}
	return end(Error, "cluster %s refuses the token in the Secret %s; if its spec sets RAY_AUTH_TOKEN, remove that", cluster.Name, TokenSecret)
}
