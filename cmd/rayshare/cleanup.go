package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
	rbacv1client "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/cli"
	"github.com/rayshare/rayshare/internal/controller"
	"github.com/rayshare/rayshare/internal/engines"
)

func newCleanupCommand() *cobra.Command {
	var (
		kubernetes          kubeFlags
		controllerNamespace string
	)
	command := &cobra.Command{
		Use:   "cleanup [NAMESPACE...]",
		Short: "Clean up namespaces that rayshare no longer serves",
		Long: "Cleanup takes rayshare's finalizers off, deletes the clusters that nobody uses or keeps, and says what remains.\n" +
			"helm uninstall runs it. Run it yourself after deleting the plain YAML, or taking a namespace out of the chart's values.",
		Example: "  rayshare cleanup research --controller-namespace rayshare-system",
		GroupID: peopleGroup,
		RunE: func(command *cobra.Command, namespaces []string) error {
			if len(namespaces) == 0 && *kubernetes.Namespace == "" && controllerNamespace == "" {
				return errors.New("name the namespaces to clean up")
			} else if *kubernetes.Namespace != "" {
				namespaces = append(namespaces, *kubernetes.Namespace)
			}
			t, err := kubernetes.connect()
			if err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(command.Context(), 4*time.Minute)
			defer cancel()
			for _, namespace := range namespaces {
				if served := checkNotServed(ctx, t, namespace); served != nil {
					return errors.Join(err, served)
				}
				err = errors.Join(err, cli.CleanUp(ctx, command.OutOrStdout(), t.Client, namespace))
			}
			if controllerNamespace != "" {
				err = errors.Join(err, deleteLease(ctx, t, controllerNamespace))
			}
			return err
		},
	}
	kubernetes.addTo(command.Flags())
	command.Flags().StringVar(&controllerNamespace, "controller-namespace", "", "where the controller ran, to delete its Lease")
	return command
}

func checkNotServed(ctx context.Context, t engines.Host, namespace string) error {
	rbac, err := rbacv1client.NewForConfig(t.Config)
	if err != nil {
		return err
	}
	// An empty name, which elsewhere stands for all namespaces, is refused here.
	if _, err = rbac.Roles(namespace).Get(ctx, controller.Name, metav1.GetOptions{}); err == nil {
		return fmt.Errorf("rayshare is still installed for namespace %s; uninstall it first, or use `rayshare sweep`", namespace)
	}
	return client.IgnoreNotFound(err)
}

func deleteLease(ctx context.Context, t engines.Host, namespace string) error {
	coordination, err := coordinationv1client.NewForConfig(t.Config)
	if err != nil {
		return err
	}
	return client.IgnoreNotFound(coordination.Leases(namespace).Delete(ctx, controller.Name, metav1.DeleteOptions{}))
}
