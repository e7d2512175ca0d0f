package main

import (
	"context"
	"errors"
	"fmt"
	"path"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/spf13/cobra"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/sharing"
	"github.com/rayshare/rayshare/sharing/pool"
)

func newReleaseCommand() *cobra.Command {
	var (
		kubernetes kubeFlags
		force      bool
	)
	command := &cobra.Command{
		Use:   "release CLUSTER...",
		Short: "End a cluster's keep or idle time, so that it goes now",
		Example: `  kubectl get rayclusters -l rayshare.dev/keep=true
  rayshare release rayshare-3f9a1c07d2b64e58-0`,
		GroupID: peopleGroup,
		Args:    cobra.MinimumNArgs(1),
		ValidArgsFunction: completeNames(rayv1.GroupVersion.WithKind("RayClusterList"),
			client.MatchingLabels{sharing.ManagedByLabel: sharing.ManagedBy}),
		RunE: func(command *cobra.Command, names []string) error {
			t, err := kubernetes.connect()
			if err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(command.Context(), time.Minute)
			defer cancel()
			owner := pool.New(t.Client, t.Client, clock.RealClock{}, engine.DefaultLockLifetime)
			var problems []error
			for _, name := range names {
				// kubectl get -o name puts the kind in front.
				name = path.Base(name)
				switch err := owner.Discard(ctx, client.ObjectKey{Namespace: t.Namespace, Name: name}, force); {
				case errors.Is(err, pool.ErrInUse):
					problems = append(problems, fmt.Errorf("cluster %s: %w; --force deletes it anyway, and their jobs with it", name, err))
				case err != nil:
					problems = append(problems, fmt.Errorf("cluster %s: %w", name, err))
				default:
					_, err := fmt.Fprintf(command.OutOrStdout(), "cluster %s released\n", name)
					problems = append(problems, err)
				}
			}
			return errors.Join(problems...)
		},
	}
	kubernetes.addTo(command.Flags())
	command.Flags().BoolVar(&force, "force", false, "delete the cluster even if steps use it; their jobs are lost")
	return command
}
