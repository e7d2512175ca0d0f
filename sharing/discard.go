package sharing

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/lib/kube"
)

// ErrInUse means that a step or a run depends on the cluster.
var ErrInUse = errors.New("it is in use")

// Discard deletes a cluster now, however long it was to be kept or to idle. A cluster that is in use
// is refused with ErrInUse, unless force is set. One that rayshare did not create is always refused.
func (p *Pool) Discard(ctx context.Context, key client.ObjectKey, force bool) error {
	return kube.RetryOnConflict(func() error {
		cluster := &rayv1.RayCluster{}
		if err := p.client.Get(ctx, key, cluster); err != nil {
			return err
		}
		if !Managed(cluster) {
			return errors.New("rayshare did not create it")
		}
		if users := users(cluster, p.clock.Now()); len(users) > 0 && !force {
			return fmt.Errorf("%w by %s", ErrInUse, strings.Join(users, ", "))
		}
		return client.IgnoreNotFound(p.delete(ctx, cluster))
	})
}

func users(cluster *rayv1.RayCluster, now time.Time) []string {
	var users []string
	locks, unreadable := Locks(cluster)
	for _, lock := range locks {
		if lock.InUse(now) {
			users = append(users, lock.Holder.Kind+" "+lock.Holder.Name)
		}
	}
	if len(unreadable) > 0 {
		users = append(users, "the holder of a lock that cannot be read")
	}
	slices.Sort(users)
	return slices.Compact(users)
}

// delete has preconditions, so that it loses to any newer lock. In the foreground it keeps the name
// taken until the pods are gone; otherwise a successor would adopt the dying head.
func (p *Pool) delete(ctx context.Context, cluster *rayv1.RayCluster) error {
	return p.client.Delete(ctx, cluster,
		client.Preconditions{UID: &cluster.UID, ResourceVersion: &cluster.ResourceVersion},
		client.PropagationPolicy(metav1.DeletePropagationForeground))
}
