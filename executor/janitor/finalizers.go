package janitor

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/internal/kube"
)

// RemoveFinalizers takes the finalizer off every run and record in a namespace, without cleaning up after them.
// It is for when no controller will: the namespace is being deleted, or rayshare is. It returns what it has let go.
func (j *Janitor) RemoveFinalizers(ctx context.Context, namespace string) ([]Swept, error) {
	var report []Swept
	var problems []error
	letGo := func(kind client.Object, options ...client.ListOption) {
		objects, err := j.finalized(ctx, kind, append(options, client.InNamespace(namespace)))
		for _, object := range objects {
			kind := object.Kind
			err := client.IgnoreNotFound(kube.Edit(ctx, j.Client, object, func() bool {
				return controllerutil.RemoveFinalizer(object, engine.Finalizer)
			}))
			report, problems = append(report, swept(kind, object, ActionLetGo, "no controller will clean up after it", err)), append(problems, err)
		}
		problems = append(problems, err)
	}
	for _, engine := range j.engines {
		for _, kind := range engine.Kinds() {
			letGo(kind.Run)
		}
	}
	letGo(&corev1.ConfigMap{}, client.MatchingLabels{record.StateLabel: record.Open})
	return report, errors.Join(problems...)
}

// finalized returns stubs of the objects that have the finalizer. A kind that is not installed has none.
func (j *Janitor) finalized(ctx context.Context, kind client.Object, options []client.ListOption) ([]*metav1.PartialObjectMetadata, error) {
	gvk, err := j.Client.GroupVersionKindFor(kind)
	if err != nil {
		return nil, err
	}
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(gvk.GroupVersion().WithKind(gvk.Kind + "List"))
	if err := j.Client.List(ctx, list, options...); err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("listing %ss: %w", gvk.Kind, err)
	}
	var stubs []*metav1.PartialObjectMetadata
	for i := range list.Items {
		if item := &list.Items[i]; controllerutil.ContainsFinalizer(item, engine.Finalizer) {
			stub := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: item.Namespace, Name: item.Name}}
			stub.SetGroupVersionKind(gvk)
			stubs = append(stubs, stub)
		}
	}
	return stubs, nil
}
