package queueing

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"

	"github.com/rayshare/rayshare/internal/lib/kube"
)

// Only a cluster's own Workloads are read with quantities, which the CRDs accept in forms that Go's type refuses.
var (
	ownWorkloads = kube.Projection{Kind: kueue.GroupVersion.WithKind("Workload"), Fields: kube.Fields{
		"status": {"conditions": nil, "admission": nil, "admissionChecks": nil},
	}}
	otherWorkloads = kube.Projection{Kind: ownWorkloads.Kind, Fields: kube.Fields{
		"spec": {"queueName": nil, "active": nil}, "status": {"conditions": nil},
	}}
	clusterQueues = kube.Projection{Kind: kueue.GroupVersion.WithKind("ClusterQueue"), Fields: kube.Fields{
		"spec": {"cohortName": nil}, "status": {"pendingWorkloads": nil},
	}}
	localQueues     = kube.Projection{Kind: kueue.GroupVersion.WithKind("LocalQueue"), Fields: kube.Fields{"spec": {"clusterQueue": nil}}}
	priorityClasses = kube.Projection{Kind: kueue.GroupVersion.WithKind("WorkloadPriorityClass"), Fields: kube.Fields{}}
)

// Trim is a cache transform that drops what is not read of a Workload, above all its pod templates.
func Trim(item any) (any, error) {
	if workload, ok := item.(client.Object); ok {
		workload.SetManagedFields(nil)
		ownWorkloads.Trim(workload)
	}
	return item, nil
}

// list returns the projected objects of a kind. It pages, so reader must not be a cache.
func list[T any, P interface {
	*T
	client.Object
}](ctx context.Context, reader client.Reader, projection kube.Projection, options ...client.ListOption) ([]T, error) {
	objects, err := kube.Select(ctx, reader, projection.NewList(), func(object *unstructured.Unstructured) bool {
		projection.Trim(object)
		return true
	}, options...)
	items := make([]T, len(objects))
	for i := 0; i < len(objects) && err == nil; i++ {
		err = projection.Decode(objects[i], P(&items[i]))
	}
	return items, err
}
