package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/inspect"
	"github.com/rayshare/rayshare/sharing"
)

const (
	// leftoversTimeout keeps a dashboard that hangs from holding up the rest of the status.
	leftoversTimeout = 5 * time.Second
	clustersAtOnce   = 16
)

// addLeftovers asks the Ray of each cluster that has a head.
func (found inventory) addLeftovers(ctx context.Context, options engine.Options, statuses []ClusterStatus) {
	ctx, cancel := context.WithTimeout(ctx, leftoversTimeout)
	defer cancel()
	byKey := map[client.ObjectKey]*ClusterStatus{}
	for i, status := range statuses {
		byKey[client.ObjectKey{Namespace: status.Namespace, Name: status.Name}] = &statuses[i]
	}
	var asking errgroup.Group
	asking.SetLimit(clustersAtOnce)
	for _, cluster := range found.clusters {
		if status := byKey[client.ObjectKeyFromObject(cluster)]; status != nil && sharing.HeadReady(cluster) &&
			status.State != sharing.StateDeleting {
			asking.Go(func() (err error) {
				status.Leftovers, err = inspect.Leftovers(ctx, options, cluster)
				status.LeftoversUnknown = err != nil
				return nil
			})
		}
	}
	_ = asking.Wait()
}

func (c ClusterStatus) describeLeftovers() (lines []string) {
	for _, leftover := range c.Leftovers {
		lines = append(lines, fmt.Sprintf("%s: %s has left the %s", c.Name, cmp.Or(leftover.Run, leftover.Job), leftover.What))
	}
	if c.Retired != "" {
		lines = append(lines, fmt.Sprintf("%s takes no new steps: %s", c.Name, c.Retired))
	}
	return lines
}
