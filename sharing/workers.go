package sharing

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/lib/kube"
	"github.com/rayshare/rayshare/internal/lib/queueing"
)

const (
	droppedAnnotation = "rayshare.dev/dropped-workers"
	// droppedPath is that annotation in a JSON Patch.
	droppedPath    = "/metadata/annotations/rayshare.dev~1dropped-workers"
	droppedVersion = 1
)

// dropped is on a cluster from when it drops its workers until they are ready again. It is stored as JSON in an annotation.
type dropped struct {
	Version int `json:"version"`
	// Groups are the sizes to go back to, in the order of the worker groups.
	Groups []groupSize `json:"groups"`
	// Workers is how many were wanted.
	Workers int32 `json:"workers"`
	// Restored is set once the spec has those sizes again.
	Restored bool `json:"restored,omitempty"`
}

type groupSize struct {
	Replicas    int32 `json:"replicas"`
	MinReplicas int32 `json:"minReplicas"`
}

// droppedOf fails if somebody has changed the annotation or the groups.
func droppedOf(cluster *rayv1.RayCluster) (d dropped, found bool, err error) {
	text, found := cluster.Annotations[droppedAnnotation]
	if found && (json.Unmarshal([]byte(text), &d) != nil || d.Version != droppedVersion || len(d.Groups) != len(cluster.Spec.WorkerGroupSpecs)) {
		return dropped{}, true, fmt.Errorf("its annotation %s does not give the sizes of its worker groups", droppedAnnotation)
	}
	return d, found, nil
}

func autoscales(cluster *rayv1.RayCluster) bool {
	return ptr.Deref(cluster.Spec.EnableInTreeAutoscaling, false)
}

// WantedWorkers returns how many workers a job can count on, as KubeRay last worked that out.
func WantedWorkers(cluster *rayv1.RayCluster) int32 {
	if autoscales(cluster) {
		return cluster.Status.MinWorkerReplicas
	}
	return cluster.Status.DesiredWorkerReplicas
}

// WorkersAway reports whether the cluster has dropped its workers, and they are not all ready again.
func WorkersAway(cluster *rayv1.RayCluster) bool {
	d, found, _ := droppedOf(cluster)
	return found && (!d.Restored || cluster.Status.ReadyWorkerReplicas < d.Workers)
}

// Starting reports whether the cluster has yet to have its workers: its first ones, or those in place of dropped ones.
func Starting(cluster *rayv1.RayCluster) bool { return !Started(cluster) || WorkersAway(cluster) }

// workersUntil returns until when a released lock holds the cluster's workers.
func (l Lock) workersUntil() time.Time {
	seconds := l.IdleSeconds
	if l.WorkersSeconds > 0 {
		seconds = min(seconds, l.WorkersSeconds)
	}
	if until := l.Released.Add(time.Duration(seconds) * time.Second); until.Before(l.Expires) && (l.Kept && l.KeepsHeadOnly || !l.Kept && l.WorkersSeconds > 0) {
		return until
	}
	return l.Expires
}

// dropTime returns when an unused cluster drops its workers, or the zero time if it does not as things stand.
func dropTime(cluster *rayv1.RayCluster, now time.Time) (at time.Time) {
	// Kueue would suspend the whole cluster.
	if WorkersDropped(cluster) || WantedWorkers(cluster) == 0 || queueing.Queued(cluster) {
		return time.Time{}
	}
	locks, _ := Locks(cluster)
	takesSteps := TakesSteps(cluster, 0, now)
	for _, lock := range locks {
		until := lock.workersUntil()
		if !takesSteps && (!lock.Kept || lock.KeepsHeadOnly) {
			until = lock.Released
		}
		if !lock.Held() && until.After(at) {
			at = until
		}
	}
	return at
}

// tendWorkers drops the workers of a cluster that stays unused, and restores those of one in use.
func (s Sweeper) tendWorkers(ctx context.Context, cluster *rayv1.RayCluster, outcome Outcome) (Outcome, error) {
	now := s.Pool.clock.Now()
	switch {
	case s.DryRun:
		return outcome, nil
	case !outcome.idle && !outcome.kept:
		// A step does this itself, unless it is of an earlier release, or a prewarm that came too early.
		if _, err := s.Pool.RestoreWorkers(ctx, cluster); client.IgnoreNotFound(err) != nil && !errors.Is(err, ErrGone) {
			return outcome, fmt.Errorf("restoring its workers: %w", err)
		}
		return outcome, nil
	}
	at := dropTime(cluster, now)
	if !at.IsZero() && !at.After(now) {
		if held, err := s.holdForLeftovers(ctx, cluster); held != nil {
			return *held, err
		}
		objection, err := s.Auditor.Objection(ctx, cluster)
		if objection == "" && err == nil {
			err = s.Pool.dropWorkers(ctx, cluster)
		}
		if err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			return outcome, fmt.Errorf("dropping its workers: %w", err)
		}
		at = now.Add(time.Second)
	}
	if !at.IsZero() && !at.Equal(Forever) && (outcome.Recheck.IsZero() || at.Before(outcome.Recheck)) {
		outcome.Recheck = at
	}
	return outcome, nil
}

// dropWorkers loses to any lock that is newer than cluster.
func (p *Pool) dropWorkers(ctx context.Context, cluster *rayv1.RayCluster) error {
	d := dropped{Version: droppedVersion, Workers: WantedWorkers(cluster)}
	for _, group := range cluster.Spec.WorkerGroupSpecs {
		d.Groups = append(d.Groups, groupSize{ptr.Deref(group.Replicas, 0), ptr.Deref(group.MinReplicas, 0)})
	}
	return p.resize(ctx, cluster.DeepCopy(), d, make([]groupSize, len(d.Groups)))
}

// RestoreWorkers asks for the workers that a cluster has dropped, and returns the cluster as it is then. It does nothing until
// KubeRay has reported them gone: the status would else show dying workers as the new ones. It may retire the cluster.
func (p *Pool) RestoreWorkers(ctx context.Context, cluster *rayv1.RayCluster) (*rayv1.RayCluster, error) {
	due := func() bool {
		// An autoscaler may still want some.
		gone := WantedWorkers(cluster) == 0 && cluster.Status.ReadyWorkerReplicas <= cluster.Status.DesiredWorkerReplicas
		return WorkersDropped(cluster) && (gone || resizedByHand(cluster))
	}
	if !due() {
		return cluster, nil
	}
	ref := RefTo(cluster)
	err := kube.RetryOnConflict(func() (err error) {
		if cluster, err = Read(ctx, p.client, ref); err != nil {
			return err
		}
		if !due() || len(users(cluster, p.clock.Now())) == 0 {
			return nil
		}
		d, _, err := droppedOf(cluster)
		if err != nil {
			return p.RetireUnfit(ctx, ref, RetiredBroken, err.Error())
		}
		d.Restored = true
		return p.resize(ctx, cluster, d, d.Groups)
	})
	return cluster, err
}

// resizedByHand reports whether a cluster that has dropped its workers asks for some, as people may have a kept one do.
func resizedByHand(cluster *rayv1.RayCluster) bool {
	return slices.ContainsFunc(cluster.Spec.WorkerGroupSpecs, func(group rayv1.WorkerGroupSpec) bool {
		return ptr.Deref(group.MinReplicas, 0) > 0 || !autoscales(cluster) && ptr.Deref(group.Replicas, 0) > 0
	})
}

// WorkersDropped reports whether the cluster has dropped its workers, and has not asked for them again.
func WorkersDropped(cluster *rayv1.RayCluster) bool {
	d, found, _ := droppedOf(cluster)
	return found && !d.Restored
}

type patchOperation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}

// resize is a compare-and-swap. A merge patch would replace the groups, and lose the fields that their Go type lacks.
func (p *Pool) resize(ctx context.Context, cluster *rayv1.RayCluster, d dropped, sizes []groupSize) error {
	note, err := json.Marshal(d)
	if err != nil {
		return err
	}
	operations := []patchOperation{{"replace", "/metadata/resourceVersion", cluster.ResourceVersion}, {"add", droppedPath, string(note)}}
	for i, size := range sizes {
		group := fmt.Sprintf("/spec/workerGroupSpecs/%d/", i)
		if autoscales(cluster) {
			// Only the autoscaler may say which of its workers go.
			size.Replicas = max(ptr.Deref(cluster.Spec.WorkerGroupSpecs[i].Replicas, 0), size.MinReplicas)
		}
		operations = append(operations, patchOperation{"add", group + "minReplicas", size.MinReplicas}, patchOperation{"add", group + "replicas", size.Replicas})
	}
	patch, err := json.Marshal(operations)
	if err != nil {
		return err
	}
	return p.client.Patch(ctx, cluster, client.RawPatch(types.JSONPatchType, patch))
}
