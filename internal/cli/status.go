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

	"github.com/rayshare/rayshare/executor"
	"github.com/rayshare/rayshare/internal/queueing"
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
}

var ourClusters = client.MatchingLabels{sharing.ManagedByLabel: sharing.ManagedBy}

// Status describes rayshare's clusters in a namespace, or with "" in all.
func Status(ctx context.Context, reader client.Reader, namespace string, now time.Time) ([]ClusterStatus, error) {
	var clusters rayv1.RayClusterList
	if err := reader.List(ctx, &clusters, client.InNamespace(namespace), ourClusters); err != nil {
		return nil, fmt.Errorf("listing RayClusters: %w", err)
	}
	var records corev1.ConfigMapList
	if err := reader.List(ctx, &records, client.InNamespace(namespace), client.MatchingLabelsSelector{Selector: executor.Records(false)}); err != nil {
		return nil, fmt.Errorf("listing steps' records: %w", err)
	}
	byKey := map[string][]executor.StoredStep{}
	for i := range records.Items {
		// A step whose record cannot be read is shown by its lock.
		if step, err := executor.ReadStep(&records.Items[i]); err == nil {
			byKey[step.KeyHash] = append(byKey[step.KeyHash], step)
		}
	}
	statuses := []ClusterStatus{}
	for i := range clusters.Items {
		cluster := &clusters.Items[i]
		if !sharing.Managed(cluster) {
			continue
		}
		d, status := sharing.Describe(cluster, now), cluster.Status
		statuses = append(statuses, ClusterStatus{
			Namespace: cluster.Namespace, Name: cluster.Name, Labels: d.Labels, State: d.State, Queue: queueing.QueueOf(cluster),
			Created: cluster.CreationTimestamp.UTC(), Users: usersOf(cluster, d.State, byKey[d.KeyHash], now), Deletion: d.Goes.UTC(), Reason: d.Reason,
			Size: Size{
				Workers: status.DesiredWorkerReplicas, ReadyWorkers: status.ReadyWorkerReplicas,
				CPU: status.DesiredCPU.String(), Memory: status.DesiredMemory.String(), GPU: status.DesiredGPU.String(),
			},
		})
	}
	slices.SortFunc(statuses, func(a, b ClusterStatus) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), a.Created.Compare(b.Created), cmp.Compare(a.Name, b.Name))
	})
	return statuses, nil
}

// usersOf takes names and progress from the records of the cluster's key. Locks add what has no record.
func usersOf(cluster *rayv1.RayCluster, state sharing.State, steps []executor.StoredStep, now time.Time) []User {
	users, listed := []User{}, map[sharing.Holder]bool{}
	for _, step := range steps {
		_, inLine := sharing.LockOf(cluster, sharing.Lock{Holder: step.Holder}.For(sharing.ForWaiting).Holder)
		user := User{Kind: step.Run.Kind, Run: step.Run.Name, Step: step.Name, Job: step.Job, Doing: "starting", Since: step.Created}
		switch {
		case step.Cluster.UID == "" && inLine:
			user.Doing = "waiting for a slot"
		case step.Cluster.UID != cluster.UID:
			continue
		case step.Phase == executor.Running:
			user.Doing = "running"
		case state == sharing.StateQueued:
			user.Doing = "waiting for quota"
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
		case lock.Purpose == sharing.ForPrewarm:
			user.Doing = "prewarming"
		}
		users = append(users, user)
	}
	slices.SortFunc(users, func(a, b User) int { return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Job, b.Job)) })
	return users
}
