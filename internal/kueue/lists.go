package kueue

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	kueuev1 "sigs.k8s.io/kueue/apis/kueue/v1beta2"

	"github.com/rayshare/rayshare/internal/kube"
)

// A Workload's pods are read without their quantities, which the CRD accepts in forms that Go's type refuses.
var (
	ownWorkloads = kube.Projection{Kind: kueuev1.GroupVersion.WithKind("Workload"), Fields: kube.Fields{
		"status": {"conditions": nil, "admission": nil, "admissionChecks": nil},
	}}
	otherWorkloads = kube.Projection{Kind: ownWorkloads.Kind, Fields: kube.Fields{
		"spec": {
			"queueName": nil, "active": nil,
			"podSets": {"name": nil, "count": nil, "template": {"spec": {"nodeSelector": nil, "tolerations": nil}}},
		},
		"status": {"conditions": nil, "resourceRequests": nil},
	}}
	clusterQueues = kube.Projection{Kind: kueuev1.GroupVersion.WithKind("ClusterQueue"), Fields: kube.Fields{
		"spec": {"cohortName": nil, "resourceGroups": nil, "preemption": nil}, "status": {"pendingWorkloads": nil, "conditions": nil,
			"flavorsReservation": nil},
	}}
	cohorts = kube.Projection{Kind: kueuev1.GroupVersion.WithKind("Cohort"),
		Fields: kube.Fields{"spec": {"parentName": nil, "resourceGroups": nil}}}
	resourceFlavors = kube.Projection{Kind: kueuev1.GroupVersion.WithKind("ResourceFlavor"), Fields: kube.Fields{"spec": nil}}
	localQueues     = kube.Projection{Kind: kueuev1.GroupVersion.WithKind("LocalQueue"), Fields: kube.Fields{"spec": {"clusterQueue": nil}}}
	priorityClasses = kube.Projection{Kind: kueuev1.GroupVersion.WithKind("WorkloadPriorityClass"), Fields: kube.Fields{}}
)

// Trim drops what is not read of a Workload, above all its pod templates.
func Trim(workload client.Object) { ownWorkloads.Trim(workload) }

// list returns the projected objects of a kind, without those that Kueue could not decode either. It pages, so reader must not be a cache.
func list[T any, P interface {
	*T
	client.Object
}](ctx context.Context, reader client.Reader, projection kube.Projection, options ...client.ListOption) ([]T, error) {
	objects, err := kube.Select(ctx, reader, projection.NewList(), func(object *unstructured.Unstructured) bool {
		projection.Trim(object)
		return true
	}, options...)
	var items []T
	for _, object := range objects {
		if item := new(T); projection.Decode(object, P(item)) == nil {
			items = append(items, *item)
		}
	}
	return items, err
}
