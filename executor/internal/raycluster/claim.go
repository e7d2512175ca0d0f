package raycluster

import (
	"cmp"
	"context"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"k8s.io/utils/ptr"

	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/kueue"
	"github.com/rayshare/rayshare/sharing"
	"github.com/rayshare/rayshare/sharing/pool"
)

// Request returns the part of a sharing key that follows from the step alone.
func Request(namespace string, step spec.Spec, storage spec.SharedStorage) (sharing.Request, error) {
	cluster, specErr := step.Cluster.RayClusterSpec()
	patch, err := step.Cluster.Patch()
	return sharing.Request{
		Namespace: namespace, Scope: step.Sharing.Scope, LabelKeys: step.Sharing.LabelKeys,
		MaxJobs: int(ptr.Deref(step.Sharing.MaxJobs, 0)), MaxClusters: int(ptr.Deref(step.Sharing.MaxClusters, 1)),
		Removes: step.Sharing.Leftovers == spec.LeftoversRemove, KeepPaths: step.Sharing.KeepPaths,
		Queue: step.Queue.Name, PriorityClass: step.Queue.WorkloadPriorityClass, Spec: cluster,
		Patch: patch, Labels: step.Cluster.Metadata.Labels, Annotations: step.Cluster.Metadata.Annotations, Storage: storageText(storage),
	}, cmp.Or(specErr, err)
}

// Obtain calls get with a claim that has all it takes to create the step's cluster, and once more if the installed CRD needs another.
func (m *Manager) Obtain(namespace string, step spec.Spec, storage spec.SharedStorage, elastic bool,
	get func(pool.Claim) (*rayv1.RayCluster, error)) (*rayv1.RayCluster, error) {
	template, err := Template(namespace, step)
	if err != nil {
		return nil, err
	}
	if addSharedVolume(template, storage); elastic {
		kueue.MakeElastic(template)
	}
	claim := pool.Claim{Template: template, MaxAge: step.Sharing.Age()}
	if claim.Patch, err = step.Cluster.Patch(); err != nil {
		return nil, err
	}
	claim.BeforeCreate = func(ctx context.Context) error { return m.supplyNodeAgent(ctx, template) }
	cluster, err := get(claim)
	if lacksAuthOptions, invalid := CRDRefusal(step.Cluster, err); invalid != nil {
		return nil, invalid
	} else if lacksAuthOptions {
		PassTokenInVariables(template)
		return get(claim)
	}
	return cluster, err
}
