package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/cmd/rayshare/internal/usage"
	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/engine/registry"
	"github.com/rayshare/rayshare/executor/inspect"
	"github.com/rayshare/rayshare/executor/janitor"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/sharing"
	"github.com/rayshare/rayshare/sharing/pool"
)

// CleanUp does for a namespace what no controller will any more, and says what remains. It leaves the
// clusters that are in use or kept: only a person can know that their work may be lost.
func CleanUp(ctx context.Context, out io.Writer, c client.Client, namespace string) error {
	janitor := janitor.New(engine.Options{Client: c}, registry.Engines()...)
	released, err := janitor.RemoveFinalizers(ctx, namespace)
	problems := []error{err, janitor.UnprotectHeads(ctx, namespace), deleteOwnerless(ctx, c, namespace)}
	say := func(format string, args ...any) {
		_, err := fmt.Fprintf(out, "%s: %s\n", namespace, fmt.Sprintf(format, args...))
		problems = append(problems, err)
	}
	for _, line := range released {
		if line.Problem == "" {
			say("took the finalizer off %s %s", line.Kind, line.Name)
		}
	}
	if len(released) > 0 {
		say("nothing reports or stops those runs' jobs any more, also on existing clusters; delete the runs, and their records go with them")
	}
	clusters, err := Status(ctx, c, namespace, time.Now())
	if err != nil && !apierrors.IsNotFound(err) {
		return errors.Join(append(problems, err)...)
	}
	owner, remaining := pool.New(c, c, clock.RealClock{}, engine.DefaultLockLifetime), 0
	for _, cluster := range clusters {
		why := cluster.Reason
		if cluster.State != sharing.StateKept {
			err := client.IgnoreNotFound(owner.Discard(ctx, client.ObjectKey{Namespace: namespace, Name: cluster.Name}, false))
			if err == nil {
				say("deleted RayCluster %s, which nobody used", cluster.Name)
				continue
			}
			if why = err.Error(); !errors.Is(err, pool.ErrInUse) {
				problems = append(problems, fmt.Errorf("deleting RayCluster %s: %w", cluster.Name, err))
			}
		}
		remaining++
		say("RayCluster %s REMAINS, with its RayJobs: %s", cluster.Name, why)
	}
	if remaining > 0 {
		say("nothing will delete what remains; when you are done with it, run: "+
			"kubectl delete rayclusters -n %s -l %s=%s && kubectl delete secret -n %[1]s --ignore-not-found %[4]s",
			namespace, sharing.ManagedByLabel, sharing.ManagedBy, spec.TokenSecret)
	} else {
		problems = append(problems,
			client.IgnoreNotFound(c.Delete(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: spec.TokenSecret}})))
		say("no cluster of rayshare's remains")
	}
	return errors.Join(problems...)
}

// deleteOwnerless deletes the ConfigMaps that no garbage collector would: the records of runs from a terminal, and the usage.
func deleteOwnerless(ctx context.Context, c client.Client, namespace string) error {
	return errors.Join(
		c.DeleteAllOf(ctx, &corev1.ConfigMap{}, client.InNamespace(namespace), client.MatchingLabels{inspect.OwnerlessLabel: "true"}),
		c.DeleteAllOf(ctx, &corev1.ConfigMap{}, client.InNamespace(namespace), client.HasLabels{usage.DayLabel}),
	)
}
