// Package raycluster builds, reads, checks and retires the RayClusters that steps run on. It knows no record and no job.
package raycluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/strict"
	"github.com/rayshare/rayshare/sharing"
	"github.com/rayshare/rayshare/sharing/pool"
)

// Managed selects the objects that rayshare has created.
var Managed = client.MatchingLabels{sharing.ManagedByLabel: sharing.ManagedBy}

// Manager works with the clusters of one process.
type Manager struct {
	*engine.Options
	Pool *pool.Pool
}

// NewManager fills in the defaults of options, and returns a manager that uses them.
func NewManager(options *engine.Options) *Manager {
	options.Cached = cmp.Or[client.Reader](options.Cached, options.Client)
	options.Clock = cmp.Or[clock.PassiveClock](options.Clock, clock.RealClock{})
	options.Log = cmp.Or(options.Log, slog.Default())
	options.LockLifetime = cmp.Or(options.LockLifetime, engine.DefaultLockLifetime)
	if options.Route == nil {
		options.Route = directly
	}
	return &Manager{Options: options, Pool: pool.New(options.Client, options.Cached, options.Clock, options.LockLifetime)}
}

// Get returns the cluster as the cache has it, or sharing.ErrGone.
func (m *Manager) Get(ctx context.Context, ref sharing.ClusterRef) (*rayv1.RayCluster, error) {
	if cluster, err := sharing.Read(ctx, m.Cached, ref); !errors.Is(err, sharing.ErrGone) {
		return cluster, err
	}
	// The cache may not have seen it yet.
	return sharing.Read(ctx, m.Client, ref)
}

// Ray returns the client for a cluster's dashboard.
func (m *Manager) Ray(ctx context.Context, cluster *rayv1.RayCluster) (dashboard ray.Client, err error) {
	dashboard.URL, dashboard.HTTP = m.Route(cluster, dashboardPort(cluster))
	dashboard.Token, err = ReadToken(ctx, m.Client, cluster)
	return dashboard, err
}

// Existing returns somebody's cluster. The watches do not cover it: they select rayshare's own.
func (m *Manager) Existing(ctx context.Context, namespace, name string) (*rayv1.RayCluster, error) {
	path, cluster := field.NewPath("cluster", "existing"), &rayv1.RayCluster{}
	err := m.Client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, cluster)
	if err == nil && sharing.Managed(cluster) {
		return nil, spec.Invalid("step",
			strict.FieldError(path, "%s is one of rayshare's own, and could be deleted under a job that has no lock; share it by labels", name))
	}
	if !apierrors.IsNotFound(err) {
		return cluster, err
	}
	// Only the names are read: somebody's cluster may be one that the Go type refuses.
	all := metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: rayv1.GroupVersion.String(), Kind: "RayClusterList"}}
	if err := m.Client.List(ctx, &all, client.InNamespace(namespace)); err != nil {
		return nil, err
	}
	var names []string
	for i := range all.Items {
		if other := &all.Items[i]; !sharing.Managed(&rayv1.RayCluster{ObjectMeta: other.ObjectMeta}) {
			names = append(names, other.Name)
		}
	}
	return nil, spec.Invalid("step",
		strict.FieldError(path, "namespace %s has no RayCluster %s; %s", namespace, name, strict.Suggest(name, names)))
}

// RetireIfBroken keeps later steps off a cluster that once worked and has not come back.
func (m *Manager) RetireIfBroken(ctx context.Context, ref sharing.ClusterRef) error {
	cluster, err := m.Get(ctx, ref)
	if err != nil || !sharing.Started(cluster) {
		return err
	}
	return m.Pool.Retire(ctx, ref, sharing.RetiredBroken, "")
}

// HeadLoss says what has become of a head pod that has taken its jobs with it, or returns "".
func (m *Manager) HeadLoss(ctx context.Context, cluster *rayv1.RayCluster, pod string) (string, error) {
	// With fault tolerance a job can outlive its head, and only Ray can tell.
	if pod == "" || FaultTolerant(cluster) {
		return "", nil
	}
	var head corev1.Pod
	err := m.Client.Get(ctx, client.ObjectKey{Namespace: cluster.Namespace, Name: pod}, &head)
	if !apierrors.IsNotFound(err) && (err != nil || head.DeletionTimestamp == nil && head.Status.Phase != corev1.PodFailed) {
		return "", err
	}
	loss := fmt.Sprintf("the head pod %s of cluster %s was deleted or evicted", pod, cluster.Name)
	if head.Status.Reason != "" {
		loss += " (" + reasonText(head.Status.Reason, head.Status.Message) + ")"
	}
	return loss, nil
}
