package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/sharing"
)

// edit is one change to a cluster's labels and annotations. A change that fails must have changed nothing.
type edit struct {
	change func(*rayv1.RayCluster) error
	// called is closed once the edit is done, or once it is its caller's turn to write.
	called  chan struct{}
	done    bool
	cluster *rayv1.RayCluster
	err     error
}

// edit applies change to the current cluster, as a compare-and-swap. Changes that come during a write
// share the next one: each write costs the API server and every watcher all of the cluster's locks.
func (p *Pool) edit(ctx context.Context, ref sharing.ClusterRef, change func(*rayv1.RayCluster) error) (*rayv1.RayCluster, error) {
	mine := &edit{change: change, called: make(chan struct{})}
	p.mu.Lock()
	waiting, writing := p.edits[ref]
	p.edits[ref] = append(waiting, mine)
	p.mu.Unlock()
	if writing {
		<-mine.called
	}
	if !mine.done {
		p.writeWaiting(ctx, ref)
	}
	return mine.cluster.DeepCopy(), mine.err
}

// writeWaiting is called for the first of a cluster's edits, and then hands the turn on.
func (p *Pool) writeWaiting(ctx context.Context, ref sharing.ClusterRef) {
	p.mu.Lock()
	batch := p.edits[ref]
	p.edits[ref] = nil
	p.mu.Unlock()

	cluster, err := p.write(ctx, ref, batch)

	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil && ctx.Err() != nil {
		// The others have time of their own.
		batch, p.edits[ref] = batch[:1], slices.Concat(batch[1:], p.edits[ref])
	}
	for i, e := range batch {
		if e.done, e.cluster, e.err = true, cluster, cmp.Or(err, e.err); i > 0 {
			close(e.called)
		}
	}
	if next := p.edits[ref]; len(next) > 0 {
		close(next[0].called)
	} else {
		delete(p.edits, ref)
	}
}

func (p *Pool) write(ctx context.Context, ref sharing.ClusterRef, batch []*edit) (*rayv1.RayCluster, error) {
	var cluster *rayv1.RayCluster
	err := kube.RetryOnConflict(func() (err error) {
		if cluster, err = sharing.Read(ctx, p.client, ref); err != nil {
			return err
		}
		if !sharing.Managed(cluster) {
			return fmt.Errorf("RayCluster %s is not managed by rayshare", ref.Name)
		}
		// They repeat the name of every lock, and a patch has no use for them.
		cluster.ManagedFields = nil
		before := cluster.DeepCopy()
		for _, e := range batch {
			e.err = e.change(cluster)
		}
		if !slices.ContainsFunc(batch, func(e *edit) bool { return e.err == nil }) {
			return nil
		}
		sharing.Tidy(cluster, p.clock.Now())
		if maps.Equal(before.Annotations, cluster.Annotations) && maps.Equal(before.Labels, cluster.Labels) {
			return nil
		}
		return p.client.Patch(ctx, cluster, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
	})
	if apierrors.IsNotFound(err) {
		return nil, sharing.ErrGone
	}
	return cluster, err
}

func (p *Pool) editIfPresent(ctx context.Context, ref sharing.ClusterRef, change func(*rayv1.RayCluster)) error {
	_, err := p.edit(ctx, ref, func(cluster *rayv1.RayCluster) error {
		change(cluster)
		return nil
	})
	if errors.Is(err, sharing.ErrGone) {
		return nil
	}
	return err
}
