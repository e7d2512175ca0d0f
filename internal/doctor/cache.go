package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/lib/kube"
	"github.com/rayshare/rayshare/sharing"
)

// engineKinds are those that the controller watches for each engine.
var engineKinds = []struct{ engine, apiVersion, kind string }{
	{"argo", "argoproj.io/v1alpha1", "Workflow"}, {"argo", "argoproj.io/v1alpha1", "WorkflowTaskSet"},
	{"tekton", "tekton.dev/v1", "PipelineRun"}, {"tekton", "tekton.dev/v1", "TaskRun"},
}

// checkCache lists what the controller lists, and so finds what stops its cache or its sweep. The
// remaining cause, a missing permission, has a check of its own.
func (e *exam) checkCache(ctx context.Context) {
	const check = "controller's cache"
	var unasked error
	before := len(e.results)
	note := func(kind string, err error) {
		switch {
		case err == nil, apierrors.IsNotFound(err):
		case apierrors.IsForbidden(err):
			unasked = err
		default:
			e.problem(check, fmt.Sprintf("the API server cannot list the %ss, so the controller does not see them change: %v", kind, err),
				fmt.Sprintf("repair what that names, often the webhook of the kind's own project, until this works: kubectl -n %s get %ss", e.Namespace, strings.ToLower(kind)))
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
				e.problem(check, fmt.Sprintf("%s %s cannot be decoded, so the controller cannot list the others: %v", kind, object.GetName(), err),
					fmt.Sprintf("kubectl -n %s edit %s %s", e.Namespace, strings.ToLower(kind), object.GetName()))
			}
			return false
		}, client.InNamespace(e.Namespace), client.MatchingLabels{sharing.ManagedByLabel: sharing.ManagedBy})
		note(kind, err)
	}
	for _, watched := range engineKinds {
		if e.engines == nil || slices.Contains(e.engines, watched.engine) {
			list := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: watched.apiVersion, Kind: watched.kind + "List"}}
			_, err := kube.Select(ctx, e.Client, list, func(*metav1.PartialObjectMetadata) bool { return false }, client.InNamespace(e.Namespace))
			note(watched.kind, err)
		}
	}
	switch {
	case len(e.results) > before:
	case unasked != nil:
		e.unknown(check, unasked)
	default:
		e.ok(check, "all that it watches can be listed and decoded")
	}
}
