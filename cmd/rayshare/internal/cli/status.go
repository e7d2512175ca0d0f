package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/engine/registry"
	"github.com/rayshare/rayshare/executor/inspect"
	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/internal/kueue"
	"github.com/rayshare/rayshare/sharing"
)

// ClusterStatus is one item of `rayshare status -o json`.
type ClusterStatus struct {
	Namespace string            `json:"namespace"`
	Name      string            `json:"name"`
	Labels    map[string]string `json:"labels"`
	State     sharing.State     `json:"state"`
	Size      Size              `json:"size"`
	Queue     string            `json:"queue,omitempty"`
	Created   time.Time         `json:"created"`
	Users     []User            `json:"users"`
	// Deletion is when the cluster goes unless a step comes, and Reason why it goes or stays.
	Deletion time.Time `json:"deletion,omitzero"`
	Reason   string    `json:"reason"`
	// Retired says why the cluster was found unfit for further steps.
	Retired string `json:"retired,omitempty"`
	// LeftoversUnknown is set if Ray has not said what its Leftovers are.
	Leftovers        []inspect.Leftover `json:"leftovers,omitempty"`
	LeftoversUnknown bool               `json:"leftoversUnknown,omitempty"`
}

// Size is a cluster's, as KubeRay reports it.
type Size struct {
	Workers      int32  `json:"workers"`
	ReadyWorkers int32  `json:"readyWorkers"`
	CPU          string `json:"cpu"`
	Memory       string `json:"memory"`
	GPU          string `json:"gpu"`
}

// User is a step that holds a cluster or waits for it, or a run that has prewarmed it.
type User struct {
	Kind  string    `json:"kind"`
	Run   string    `json:"run"`
	Step  string    `json:"step,omitempty"`
	Job   string    `json:"job,omitempty"`
	Doing string    `json:"doing"`
	Since time.Time `json:"since"`
	// Message says what a step whose job has not started waits for.
	Message string `json:"message,omitempty"`
}

var ourClusters = client.MatchingLabels{sharing.ManagedByLabel: sharing.ManagedBy}

// Status describes rayshare's clusters in a namespace, or with "" in all, without the reasons for waits.
// reader must not be a cache.
func Status(ctx context.Context, reader client.Reader, namespace string, now time.Time) ([]ClusterStatus, error) {
	found, err := listInPages(ctx, reader, namespace)
	return found.describe(ctx, nil, now), err
}

// inventory is rayshare's clusters, and the steps that have not ended. A step whose record cannot be read is shown by its lock.
type inventory struct {
	clusters []*rayv1.RayCluster
	steps    []inspect.StoredStep
}

type lister func(ctx context.Context, reader client.Reader, namespace string) (inventory, error)

func listInPages(ctx context.Context, reader client.Reader, namespace string) (found inventory, err error) {
	if found.clusters, err = kube.Select(ctx, reader, &rayv1.RayClusterList{}, kube.All[*rayv1.RayCluster], client.InNamespace(namespace),
		ourClusters); err != nil {
		return inventory{}, fmt.Errorf("listing RayClusters: %w", err)
	}
	if found.steps, err = inspect.ListSteps(ctx, reader, namespace, inspect.Records(false)); err != nil {
		return inventory{}, fmt.Errorf("listing steps' records: %w", err)
	}
	return found, nil
}

func listFromCache(ctx context.Context, reader client.Reader, namespace string) (found inventory, err error) {
	var clusters rayv1.RayClusterList
	if err := reader.List(ctx, &clusters, client.InNamespace(namespace), ourClusters); err != nil {
		return found, fmt.Errorf("listing RayClusters: %w", err)
	}
	var records corev1.ConfigMapList
	if err := reader.List(ctx, &records, client.InNamespace(namespace),
		client.MatchingLabelsSelector{Selector: inspect.Records(false)}); err != nil {
		return found, fmt.Errorf("listing steps' records: %w", err)
	}
	for i := range clusters.Items {
		found.clusters = append(found.clusters, &clusters.Items[i])
	}
	for i := range records.Items {
		if step, err := inspect.ReadStep(&records.Items[i]); err == nil {
			found.steps = append(found.steps, step)
		}
	}
	return found, nil
}

// describe leaves out the reasons for waits if reasons is nil.
func (found inventory) describe(ctx context.Context, reasons *inspect.WaitReasons, now time.Time) []ClusterStatus {
	byKey := map[string][]inspect.StoredStep{}
	for _, step := range found.steps {
		byKey[step.KeyHash] = append(byKey[step.KeyHash], step)
	}
	statuses := []ClusterStatus{}
	for _, cluster := range found.clusters {
		if !sharing.Managed(cluster) {
			continue
		}
		d, status := sharing.Describe(cluster, now), cluster.Status
		statuses = append(statuses, ClusterStatus{
			Namespace: cluster.Namespace, Name: cluster.Name, Labels: d.Labels, State: d.State, Queue: kueue.QueueOf(cluster),
			Created: cluster.CreationTimestamp.UTC(), Users: usersOf(ctx, cluster, d.State, byKey[d.KeyHash], reasons, now),
			Deletion: d.Goes.UTC(), Reason: d.Reason, Retired: d.Unfit,
			Size: Size{
				Workers: status.DesiredWorkerReplicas, ReadyWorkers: status.ReadyWorkerReplicas,
				CPU: status.DesiredCPU.String(), Memory: status.DesiredMemory.String(), GPU: status.DesiredGPU.String(),
			},
		})
	}
	slices.SortFunc(statuses, func(a, b ClusterStatus) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), a.Created.Compare(b.Created), cmp.Compare(a.Name, b.Name))
	})
	return statuses
}

// usersOf takes names and progress from the records of the cluster's key. Locks add what has no record.
func usersOf(ctx context.Context, cluster *rayv1.RayCluster, state sharing.State, steps []inspect.StoredStep,
	reasons *inspect.WaitReasons, now time.Time) []User {
	users, listed := []User{}, map[sharing.Holder]bool{}
	for _, step := range steps {
		_, inLine := sharing.LockOf(cluster, sharing.Lock{Holder: step.Holder}.For(sharing.ForWaiting).Holder)
		user := User{Kind: step.Run.Kind, Run: step.Run.Name, Step: registry.StepName(step), Job: step.Job, Doing: "starting",
			Since: step.Created}
		switch {
		case step.Cluster.UID == "" && inLine:
			user.Doing = "waiting for a slot"
		case step.Cluster.UID != cluster.UID:
			continue
		case step.Phase == engine.Running:
			user.Doing = "running"
		case state == sharing.StateQueued:
			user.Doing = "waiting for quota"
		}
		if reasons != nil && step.Cluster.UID != "" && step.Phase == engine.Pending {
			user.Message = reasons.OfStep(ctx, step)
		}
		users, listed[step.Holder] = append(users, user), true
	}
	locks, _ := sharing.Locks(cluster)
	for _, lock := range locks {
		user := User{Kind: lock.Holder.Kind, Run: lock.Holder.Name, Doing: "holding", Since: lock.Acquired}
		switch {
		case lock.Keeps(now):
			user.Doing = "keeping"
		case !lock.InUse(now), listed[lock.Holder], lock.Purpose == sharing.ForWaiting:
			continue
		case lock.Purpose == sharing.ForLeftovers:
			user.Doing = "holding what it has left"
		case lock.Purpose == sharing.ForPrewarm:
			if user.Doing = "prewarming"; reasons != nil && (state == sharing.StateQueued || state == sharing.StateStarting) {
				user.Message = reasons.OfCluster(ctx, sharing.RefTo(cluster))
			}
		}
		users = append(users, user)
	}
	slices.SortFunc(users, func(a, b User) int { return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Job, b.Job)) })
	return users
}
