package executor

import (
	"cmp"
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/rayshare/rayshare/executor/config"
	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/executor/validate"
	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/internal/kuberay"
	"github.com/rayshare/rayshare/internal/strict"
	"github.com/rayshare/rayshare/sharing"
)

// open reads the attempt's record, or freezes the step in a new one. An invalid step creates nothing.
func (e *Executor) open(ctx context.Context, a *attempt, step engine.Step) error {
	if a.Record != nil {
		return nil
	}
	stored, err := record.Read(ctx, e.Client, e.run.Namespace, step.Holder)
	if stored != nil {
		if err = stored.RecoverIfReplaced(ctx, e.Client); err == nil {
			a.Record = stored
		}
	}
	if err != nil || stored != nil {
		return err
	}
	if err := cutOff(step, e.Now(), e.Now()); err != nil {
		return err
	}
	created, err := e.newRecord(ctx, step)
	if err != nil {
		return err
	}
	if e.run.Ownerless() {
		created.Heartbeat = created.Created
	}
	if err := created.RecoverFromLock(ctx, e.Cached); err != nil {
		return err
	}
	e.addFinalizer(ctx)
	if err := created.Create(ctx, e.Client); err != nil {
		return err
	}
	a.Record = created
	return nil
}

func (e *Executor) newRecord(ctx context.Context, step engine.Step) (*record.Record, error) {
	platform, err := config.Load(ctx, e.Client, e.run.Namespace)
	if err != nil {
		return nil, err
	}
	step.Source.AsksCRD = true
	effective, err := platform.Effective(step.Source)
	if err != nil {
		return nil, err
	}
	name, declared := cmp.Or(step.Identity.Name, step.Holder.Step), step.Source.Artifacts
	if effective.Files.HasCheckpoints(declared) && step.Source.HasStore {
		if declared, err = step.WithCheckpoints(ctx, record.KeyOf(e.run.UID, name)); err != nil {
			return nil, err
		} else if problem := declared.Checkpoints.Problem; problem != "" {
			return nil, spec.Invalid("step", strict.FieldError(field.NewPath("files", "checkpoints"), "%s", problem))
		}
	}
	artifacts := declared.Choose(effective.Files.ByReference)
	switch {
	case effective.Prewarm:
		artifacts = nil
	case effective.NeedsKubelet(), artifacts.NeedsStore():
		effective.Submitter.Mode = spec.SubmitFromPod
	case step.Foreground != nil:
		effective.Submitter = spec.SubmitterSpec{Mode: spec.SubmitInline, WaitForWorkers: effective.Submitter.WaitForWorkers}
	}
	r := &record.Record{Version: record.Version, State: record.Queued, Request: record.Request{
		Run: e.run, Holder: step.Holder, StepName: step.Name, Created: e.Now(), Step: effective, Artifacts: artifacts,
		SharedStorage: platform.SharedStorage, DashboardURL: platform.DashboardURL,
		RequiredOutputs: step.RequiredOutputs, SubmitterLabels: step.SubmitterLabels,
	}}
	if err := r.Identify(ctx, e.Client, name, step); err != nil {
		return nil, err
	}
	if step.Foreground != nil {
		r.SubmitterContainer = step.Foreground.Container
	}
	if artifacts.NeedsStore() {
		r.MoverMetadata = step.MoverMetadata
	}
	ignored, err := validate.ReadLocalFiles(&r.Step.RuntimeEnv)
	if err := cmp.Or(err, validate.Surroundings(&r.Step, r.SavedIn != "")); err != nil {
		return nil, err
	}
	r.LeftOut = validate.LeftOut(r.Step.Files, ignored)
	if r.OnExisting() {
		cluster, err := e.clusters.Existing(ctx, e.run.Namespace, effective.Cluster.Existing)
		if err != nil {
			return nil, err
		}
		return r, checkNodeAgent(r, cluster)
	}
	request, err := raycluster.Request(e.run.Namespace, effective, r.SharedStorage)
	if err != nil {
		return nil, err
	}
	if kuberay.Autoscales(&request.Spec) {
		// KubeRay wants all pods ready at one moment. An early job could ask for one that never starts.
		r.Step.Submitter.WaitForWorkers = nil
	}
	request.Run, request.RunLabels, request.StepID = e.run.UID, step.RunLabels, step.Holder.ID()
	if r.Key, err = sharing.NewKey(request); err != nil {
		return nil, spec.Invalid("step", strict.FieldError(field.NewPath("sharing", "labelKeys"), "%v", err))
	}
	if len(platform.Standby) > 0 {
		if r.Standby, err = sharing.StandbyKey(request); err != nil {
			return nil, err
		}
	}
	r.Elastic, err = e.clusters.CheckQueue(ctx, e.run.Namespace, r.ObjectName(), r.Step)
	return r, err
}

// addFinalizer only makes clean-up prompt: without the finalizer, the sweep does the same later.
func (e *Executor) addFinalizer(ctx context.Context) {
	e.finalizer.Lock()
	defer e.finalizer.Unlock()
	if e.finalizer.added || e.run.Ownerless() || e.Now().Before(e.finalizer.nextTry) {
		return
	}
	run := &metav1.PartialObjectMetadata{
		TypeMeta:   metav1.TypeMeta{APIVersion: e.run.APIVersion, Kind: e.run.Kind},
		ObjectMeta: metav1.ObjectMeta{Namespace: e.run.Namespace, Name: e.run.Name},
	}
	err := kube.Edit(ctx, e.Client, run, func() bool {
		return run.UID == e.run.UID && run.DeletionTimestamp == nil && controllerutil.AddFinalizer(run, engine.Finalizer)
	})
	if e.finalizer.added = err == nil; err != nil {
		e.finalizer.nextTry = e.Now().Add(record.StopTimeout / 2)
		e.Log.Warn("could not add the finalizer, so clean-up may wait for the sweep", "run", e.run.Name, "error", err)
	}
}
