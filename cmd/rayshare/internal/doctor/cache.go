package doctor

import (
	"context"
	"fmt"
	"strings"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/sharing"
)

// checkCache lists what the controller lists, and so finds what stops its cache or its sweep. The
// remaining cause, a missing permission, has a check of its own.
func (e *exam) checkCache(ctx context.Context) {
	const title = "controller's cache"
	var unasked error
	before := len(e.Results)
	note := func(kind string, err error) {
		switch {
		case err == nil, apierrors.IsNotFound(err):
		case apierrors.IsForbidden(err):
			unasked = err
		default:
			e.Problem(title, fmt.Sprintf("the API server cannot list the %ss, so the controller does not see them change: %v", kind, err),
				fmt.Sprintf("repair what that names, often the webhook of the kind's own project, until this works: kubectl -n %s get %ss",
					e.Namespace, strings.ToLower(kind)))
		}
	}
	for _, kind := range []string{"RayCluster", "RayJob"} {
		gvk := rayv1.GroupVersion.WithKind(kind)
		_, err := kube.Select(ctx, e.Client, kube.Projection{Kind: gvk}.NewList(), func(object *unstructured.Unstructured) bool {
			typed, err := e.Scheme().New(gvk)
			if err == nil {
				err = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, typed)
			}
			if err != nil {
				e.Problem(title, fmt.Sprintf("%s %s cannot be decoded, so the controller cannot list the others: %v", kind, object.GetName(), err),
					fmt.Sprintf("kubectl -n %s edit %s %s", e.Namespace, strings.ToLower(kind), object.GetName()))
			}
			return false
		}, client.InNamespace(e.Namespace), client.MatchingLabels{sharing.ManagedByLabel: sharing.ManagedBy})
		note(kind, err)
	}
	listed := map[schema.GroupVersionKind]bool{}
	for _, engine := range e.enabled {
		for _, kind := range engine.Engine.Kinds() {
			for _, watched := range []client.Object{kind.Run, kind.Steps} {
				if gvk := e.kindOf(watched); !gvk.Empty() && !listed[gvk] {
					list := &metav1.PartialObjectMetadataList{}
					list.SetGroupVersionKind(gvk.GroupVersion().WithKind(gvk.Kind + "List"))
					note(gvk.Kind, kube.Each(ctx, e.Client, list, func(client.Object) error { return nil }, client.InNamespace(e.Namespace)))
					listed[gvk] = true
				}
			}
		}
	}
	switch {
	case len(e.Results) > before:
	case unasked != nil:
		e.Unknown(title, unasked)
	default:
		e.OK(title, "all that it watches can be listed and decoded")
	}
}
