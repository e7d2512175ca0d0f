package executor

import (
	"context"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/lib/strict"
	"github.com/rayshare/rayshare/sharing"
)

// existing returns somebody's cluster. The watches do not cover it: they select rayshare's own.
func (e *Executor) existing(ctx context.Context, name string) (*rayv1.RayCluster, error) {
	path, cluster := field.NewPath("cluster", "existing"), &rayv1.RayCluster{}
	err := e.Client.Get(ctx, client.ObjectKey{Namespace: e.run.Namespace, Name: name}, cluster)
	if err == nil && sharing.Managed(cluster) {
		return nil, invalid("step", strict.Mistake(path, "%s is one of rayshare's own, and could be deleted under a job that has no lock; share it by labels", name))
	}
	if !apierrors.IsNotFound(err) {
		return cluster, err
	}
	// Only the names are read: somebody's cluster may be one that the Go type refuses.
	all := metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: rayv1.GroupVersion.String(), Kind: "RayClusterList"}}
	if err := e.Client.List(ctx, &all, client.InNamespace(e.run.Namespace)); err != nil {
		return nil, err
	}
	var names []string
	for i := range all.Items {
		if other := &all.Items[i]; !sharing.Managed(&rayv1.RayCluster{ObjectMeta: other.ObjectMeta}) {
			names = append(names, other.Name)
		}
	}
	return nil, invalid("step", strict.Mistake(path, "namespace %s has no RayCluster %s; %s", e.run.Namespace, name, strict.Suggest(name, names)))
}

// borrow binds the attempt to somebody's cluster, and writes nothing to that.
func (e *Executor) borrow(ctx context.Context, a *attempt) (*rayv1.RayCluster, error) {
	cluster, err := e.existing(ctx, a.Step.Cluster.Existing)
	if is[*InvalidError](err) {
		return nil, end(Error, "cluster %s was deleted before the job could start", a.Step.Cluster.Existing)
	} else if err != nil {
		return nil, err
	}
	if ref := sharing.RefTo(cluster); a.Cluster == nil || *a.Cluster != ref {
		err = a.save(ctx, e.Client, func(r *record) { r.Cluster = &ref })
	}
	return cluster, err
}
