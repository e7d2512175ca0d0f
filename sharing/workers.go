package sharing

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"k8s.io/utils/ptr"

	"github.com/rayshare/rayshare/internal/kuberay"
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
	if found && (json.Unmarshal([]byte(text), &d) != nil || d.Version != droppedVersion ||
		len(d.Groups) != len(cluster.Spec.WorkerGroupSpecs)) {
		return dropped{}, true, fmt.Errorf("its annotation %s does not give the sizes of its worker groups", droppedAnnotation)
	}
	return d, found, nil
}

// WantedWorkers returns how many workers a job can count on, as KubeRay last worked that out.
func WantedWorkers(cluster *rayv1.RayCluster) int32 {
	if kuberay.Autoscales(&cluster.Spec) {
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
	if until := l.Released.Add(time.Duration(seconds) * time.Second); until.Before(l.Expires) &&
		(l.Kept && l.KeepsHeadOnly || !l.Kept && l.WorkersSeconds > 0) {
		return until
	}
	return l.Expires
}

// DropPatch returns the JSON Patch that drops the cluster's workers. It loses to any newer lock.
func DropPatch(cluster *rayv1.RayCluster) ([]byte, error) {
	d := dropped{Version: droppedVersion, Workers: WantedWorkers(cluster)}
	for _, group := range cluster.Spec.WorkerGroupSpecs {
		d.Groups = append(d.Groups, groupSize{ptr.Deref(group.Replicas, 0), ptr.Deref(group.MinReplicas, 0)})
	}
	return resize(cluster, d, make([]groupSize, len(d.Groups)))
}

// RestorePatch returns the one that asks for them again. It fails if somebody has changed the annotation or the groups.
func RestorePatch(cluster *rayv1.RayCluster) ([]byte, error) {
	d, _, err := droppedOf(cluster)
	if d.Restored = true; err != nil {
		return nil, err
	}
	return resize(cluster, d, d.Groups)
}

// MayRestore reports whether KubeRay has reported the dropped workers gone. Until then, the status would show them as the new ones.
func MayRestore(cluster *rayv1.RayCluster) bool {
	// An autoscaler may still want some.
	gone := WantedWorkers(cluster) == 0 && cluster.Status.ReadyWorkerReplicas <= cluster.Status.DesiredWorkerReplicas
	return WorkersDropped(cluster) && (gone || resizedByHand(cluster))
}

// resizedByHand reports whether a cluster that has dropped its workers asks for some, as people may have a kept one do.
func resizedByHand(cluster *rayv1.RayCluster) bool {
	return slices.ContainsFunc(cluster.Spec.WorkerGroupSpecs, func(group rayv1.WorkerGroupSpec) bool {
		return ptr.Deref(group.MinReplicas, 0) > 0 || !kuberay.Autoscales(&cluster.Spec) && ptr.Deref(group.Replicas, 0) > 0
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
func resize(cluster *rayv1.RayCluster, d dropped, sizes []groupSize) ([]byte, error) {
	note, err := json.Marshal(d)
	if err != nil {
		return nil, err
	}
	operations := []patchOperation{{"replace", "/metadata/resourceVersion", cluster.ResourceVersion}, {"add", droppedPath, string(note)}}
	for i, size := range sizes {
		group := fmt.Sprintf("/spec/workerGroupSpecs/%d/", i)
		if kuberay.Autoscales(&cluster.Spec) {
			// Only the autoscaler may say which of its workers go.
			size.Replicas = max(ptr.Deref(cluster.Spec.WorkerGroupSpecs[i].Replicas, 0), size.MinReplicas)
		}
		operations = append(operations, patchOperation{"add", group + "minReplicas", size.MinReplicas},
			patchOperation{"add", group + "replicas", size.Replicas})
	}
	return json.Marshal(operations)
}
