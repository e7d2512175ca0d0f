package pool

import (
	"context"
	"errors"
	"fmt"
	"strings"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/sharing"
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
		if !sharing.Managed(cluster) {
			return errors.New("rayshare did not create it")
		}
		if users := sharing.Users(cluster, p.clock.Now()); len(users) > 0 && !force {
			return fmt.Errorf("%w by %s", ErrInUse, strings.Join(users, ", "))
		}
		return client.IgnoreNotFound(p.delete(ctx, cluster))
	})
}

// delete has preconditions, so that it loses to any newer lock. In the foreground it keeps the name
// taken until the pods are gone; otherwise a successor would adopt the dying head.
func (p *Pool) delete(ctx context.Context, cluster *rayv1.RayCluster) error {
	return p.client.Delete(ctx, cluster,
		client.Preconditions{UID: &cluster.UID, ResourceVersion: &cluster.ResourceVersion},
		client.PropagationPolicy(metav1.DeletePropagationForeground))
}
