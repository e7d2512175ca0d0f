package controller

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
	rbacv1client "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// CheckNotServed fails while rayshare is installed for a namespace.
func CheckNotServed(ctx context.Context, config *rest.Config, namespace string) error {
	rbac, err := rbacv1client.NewForConfig(config)
	if err != nil {
		return err
	}
	// An empty name, which elsewhere stands for all namespaces, is refused here.
	if _, err = rbac.Roles(namespace).Get(ctx, Name, metav1.GetOptions{}); err == nil {
		return fmt.Errorf("rayshare is still installed for namespace %s; uninstall it first, or use `rayshare sweep`", namespace)
	}
	return client.IgnoreNotFound(err)
}

// DeleteLease deletes the one that an uninstalled controller has left.
func DeleteLease(ctx context.Context, config *rest.Config, namespace string) error {
	coordination, err := coordinationv1client.NewForConfig(config)
	if err != nil {
		return err
	}
	return client.IgnoreNotFound(coordination.Leases(namespace).Delete(ctx, Name, metav1.DeleteOptions{}))
}
