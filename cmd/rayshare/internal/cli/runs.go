package cli

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/engine/registry"
	"github.com/rayshare/rayshare/executor/inspect"
)

// run is the object that somebody has named: a Workflow, a PipelineRun or a TaskRun.
type run struct {
	client.Object
	kind engine.RunKind
	// records selects those of the outermost run, which for a pipeline's TaskRun has the other tasks' too.
	records labels.Selector
}

// findRuns returns the objects with this name that can be read, of any engine's kinds.
func findRuns(ctx context.Context, c client.Client, key client.ObjectKey) []run {
	var runs []run
	for _, known := range registry.Engines() {
		kinds := known.Kinds()
		for _, kind := range kinds {
			object := kind.Run.DeepCopyObject().(client.Object)
			if c.Get(ctx, key, object) != nil {
				continue
			}
			uid := object.GetUID()
			if owner := metav1.GetControllerOf(object); owner != nil && owner.Kind != kindOf(c, kind) &&
				slices.ContainsFunc(kinds, func(parent engine.RunKind) bool { return parent.Steps != nil && owner.Kind == kindOf(c, parent) }) {
				uid = owner.UID
			}
			runs = append(runs, run{Object: object, kind: kind, records: inspect.RecordsOf(uid)})
		}
	}
	return runs
}

func kindOf(c client.Client, kind engine.RunKind) string {
	// The client knows the engines' kinds.
	gvk, _ := c.GroupVersionKindFor(kind.Run)
	return gvk.Kind
}

func (r run) has(step inspect.StoredStep) bool {
	return step.Run.UID == r.GetUID() || step.Holder.UID == r.GetUID()
}

func (r run) finished() bool { return !r.kind.Ended(r.Object).IsZero() }

// ended reads the run again. An API server that does not answer ends nothing.
func (r run) ended(ctx context.Context, reader client.Reader) bool {
	current := r.kind.Run.DeepCopyObject().(client.Object)
	if err := reader.Get(ctx, client.ObjectKeyFromObject(r), current); err != nil {
		return apierrors.IsNotFound(err)
	}
	return current.GetUID() != r.GetUID() || !r.kind.Ended(current).IsZero()
}

// storedSteps returns the steps of the runs. A run without an object is found by its name, and one without records by its locks.
func storedSteps(ctx context.Context, reader client.Reader, key client.ObjectKey, runs []run) (steps []inspect.StoredStep, err error) {
	if len(runs) == 0 {
		if steps, err = inspect.StoredSteps(ctx, reader, key.Namespace, key.Name); err != nil {
			return nil, err
		}
	}
	for _, r := range runs {
		found, err := inspect.ListSteps(ctx, reader, key.Namespace, r.records)
		if err != nil {
			return nil, err
		}
		steps = append(steps, slices.DeleteFunc(found, func(step inspect.StoredStep) bool { return !r.has(step) })...)
	}
	if len(steps) > 0 {
		return steps, nil
	}
	steps, err = inspect.LockedSteps(ctx, reader, key.Namespace, key.Name)
	// A run that has an object has nothing to do with an earlier one of its name.
	return slices.DeleteFunc(steps, func(step inspect.StoredStep) bool {
		return len(runs) > 0 && !slices.ContainsFunc(runs, func(r run) bool { return r.has(step) })
	}), err
}

// stepWatch finds a run's steps as they begin. It watches only the records' metadata, and reads each record once.
type stepWatch struct {
	run     run
	records toolscache.Store
	read    sets.Set[string]
}

// watchSteps returns a watch that runs until ctx ends, and that passes over the steps with these jobs.
func (r run) watchSteps(ctx context.Context, config *rest.Config, known sets.Set[string]) (stepWatch, error) {
	c, err := metadata.NewForConfig(config)
	if err != nil {
		return stepWatch{}, err
	}
	informer := metadatainformer.NewFilteredMetadataInformer(c, corev1.SchemeGroupVersion.WithResource("configmaps"), r.GetNamespace(), 0, nil,
		func(options *metav1.ListOptions) { options.LabelSelector = r.records.String() }).Informer()
	go informer.RunWithContext(ctx)
	return stepWatch{run: r, records: informer.GetStore(), read: known}, nil
}

// next returns the steps that have begun since the last call. A record that cannot be fetched is left for the next.
func (w stepWatch) next(ctx context.Context, reader client.Reader) []inspect.StoredStep {
	var steps []inspect.StoredStep
	for _, item := range w.records.List() {
		key, record := client.ObjectKeyFromObject(item.(client.Object)), &corev1.ConfigMap{}
		if w.read.Has(key.Name) || reader.Get(ctx, key, record) != nil {
			continue
		}
		w.read.Insert(key.Name)
		if step, err := inspect.ReadStep(record); err == nil && w.run.has(step) {
			steps = append(steps, step)
		}
	}
	return steps
}
