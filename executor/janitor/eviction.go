package janitor

import (
	"context"
	"errors"
	"slices"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/internal/kuberay"
	"github.com/rayshare/rayshare/sharing"
)

// protectHead gives a cluster a disruption budget for as long as a step holds it. Drains and node autoscalers honour that.
func (j *Janitor) protectHead(ctx context.Context, cluster *rayv1.RayCluster) error {
	locks, _ := sharing.Locks(cluster)
	// A head that has never been ready has no job to lose.
	wanted := cluster.DeletionTimestamp == nil && (sharing.HeadReady(cluster) || sharing.Provisioned(cluster)) &&
		slices.ContainsFunc(locks, func(lock sharing.Lock) bool { return lock.Held() && lock.Purpose == "" })
	budget := &policyv1.PodDisruptionBudget{}
	switch err := j.Cached.Get(ctx, client.ObjectKeyFromObject(cluster), budget); {
	case err == nil && !wanted && budget.Labels[sharing.ManagedByLabel] == sharing.ManagedBy:
		return client.IgnoreNotFound(j.Client.Delete(ctx, budget))
	case !apierrors.IsNotFound(err) || !wanted:
		return client.IgnoreNotFound(err)
	}
	return client.IgnoreAlreadyExists(j.Client.Create(ctx, &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: cluster.Namespace, Name: cluster.Name, Labels: map[string]string{sharing.ManagedByLabel: sharing.ManagedBy},
			OwnerReferences: []metav1.OwnerReference{kuberay.Controller(cluster.Name, cluster.UID)},
		},
		// maxUnavailable would need an owner that can be scaled.
		Spec: policyv1.PodDisruptionBudgetSpec{
			MinAvailable: new(intstr.FromInt32(1)),
			Selector:     &metav1.LabelSelector{MatchLabels: map[string]string{kuberay.NameLabel: cluster.Name, kuberay.NodeTypeLabel: "head"}},
		},
	}))
}

// UnprotectHeads deletes the disruption budgets that nobody would any more, and that would block drains of idle clusters.
func (j *Janitor) UnprotectHeads(ctx context.Context, namespace string) error {
	var budgets policyv1.PodDisruptionBudgetList
	err := j.Client.List(ctx, &budgets, client.InNamespace(namespace), raycluster.Managed)
	// With protectHeads off, the chart gives no right to them.
	if apierrors.IsForbidden(err) {
		return nil
	}
	for i := range budgets.Items {
		if owner := metav1.GetControllerOf(&budgets.Items[i]); owner != nil && owner.Kind == "RayCluster" {
			err = errors.Join(err, client.IgnoreNotFound(j.Client.Delete(ctx, &budgets.Items[i])))
		}
	}
	return err
}
