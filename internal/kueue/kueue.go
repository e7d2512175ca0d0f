// Package kueue asks Kueue about queues, and about the Workloads of clusters. It writes nothing.
package kueue

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	kueuev1 "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/pkg/controller/constants"

	"github.com/rayshare/rayshare/internal/kube"
)

const (
	// DefaultQueue is the LocalQueue that Kueue puts clusters into that name none, if it exists.
	DefaultQueue = string(constants.DefaultLocalQueueName)
	// ElasticGate is the feature gate without which Kueue refuses clusters that scale.
	ElasticGate       = "ElasticJobsViaWorkloadSlices"
	elasticAnnotation = "kueue.x-k8s.io/elastic-job"
)

// Labels returns the labels that put a cluster into a queue. Either argument may be empty.
func Labels(queue, priorityClass string) map[string]string {
	labels := map[string]string{}
	if queue != "" {
		labels[constants.QueueLabel] = queue
	}
	if priorityClass != "" {
		labels[constants.WorkloadPriorityClassLabel] = priorityClass
	}
	return labels
}

// QueueOf returns the name of cluster's LocalQueue, or "".
func QueueOf(cluster *rayv1.RayCluster) string { return cluster.Labels[constants.QueueLabel] }

// Queued reports whether Kueue manages cluster.
func Queued(cluster *rayv1.RayCluster) bool { return QueueOf(cluster) != "" }

// MakeElastic tells Kueue that cluster changes its size. It is only for a queued cluster: Kueue
// would gate the pods of any other, and never let them go.
func MakeElastic(cluster *rayv1.RayCluster) {
	metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, elasticAnnotation, "true")
}

// MissingError means that a queue or a priority class does not exist. Kueue itself would let a
// cluster wait for it for ever.
type MissingError struct{ text string }

func (e *MissingError) Error() string { return e.text }

// CheckQueue returns a *MissingError if the LocalQueue does not exist.
func CheckQueue(ctx context.Context, reader client.Reader, namespace, name string) error {
	return check(ctx, reader, client.ObjectKey{Namespace: namespace, Name: name}, localQueues, "LocalQueue "+name+" in namespace "+namespace)
}

// CheckPriorityClass returns a *MissingError if the WorkloadPriorityClass does not exist.
func CheckPriorityClass(ctx context.Context, reader client.Reader, name string) error {
	return check(ctx, reader, client.ObjectKey{Name: name}, priorityClasses, "WorkloadPriorityClass "+name)
}

func check(ctx context.Context, reader client.Reader, key client.ObjectKey, kind kube.Projection, what string) error {
	if err := reader.Get(ctx, key, kind.New()); !apierrors.IsNotFound(err) {
		return err
	}
	existing := kind.NewList()
	// A list is not found only if the API server lacks the whole resource.
	if err := reader.List(ctx, existing, client.InNamespace(key.Namespace)); apierrors.IsNotFound(err) {
		return &MissingError{"needs Kueue, whose API " + kueuev1.GroupVersion.String() +
			" is not installed; install Kueue 0.15 or later, or remove the field"}
	} else if err != nil {
		return err
	}
	var names []string
	for _, item := range existing.Items {
		names = append(names, item.GetName())
	}
	return &MissingError{fmt.Sprintf("there is no %s; those that exist: %s", what, cmp.Or(strings.Join(names, ", "), "none"))}
}

// workloadsOf returns the cluster's Workloads, newest first. An elastic cluster has one for each size.
func workloadsOf(ctx context.Context, reader client.Reader, cluster *rayv1.RayCluster) ([]kueuev1.Workload, error) {
	if !Queued(cluster) {
		return nil, nil
	}
	found := ownWorkloads.NewList()
	if err := reader.List(ctx, found, client.InNamespace(cluster.Namespace),
		client.MatchingLabels{constants.JobUIDLabel: string(cluster.UID)}); err != nil {
		return nil, err
	}
	workloads := make([]kueuev1.Workload, len(found.Items))
	for i := range workloads {
		if err := ownWorkloads.Decode(&found.Items[i], &workloads[i]); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(workloads, func(a, b kueuev1.Workload) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	return workloads, nil
}

// Wait says what a suspended cluster waits for, with Kueue's own reason.
func Wait(ctx context.Context, reader client.Reader, cluster *rayv1.RayCluster) (string, error) {
	wait := fmt.Sprintf("Kueue to admit cluster %s from queue %s", cluster.Name, cluster.Labels[constants.QueueLabel])
	workloads, err := workloadsOf(ctx, reader, cluster)
	if err != nil || len(workloads) == 0 {
		return wait, err
	}
	status := workloads[0].Status
	if quota := meta.FindStatusCondition(status.Conditions, kueuev1.WorkloadQuotaReserved); quota != nil &&
		quota.Status == metav1.ConditionFalse {
		return wait + ": " + quota.Message, nil
	}
	for _, check := range status.AdmissionChecks {
		if check.State != kueuev1.CheckStateReady {
			return fmt.Sprintf("%s: admission check %s is %s. %s", wait, check.Name, check.State, check.Message), nil
		}
	}
	return wait, nil
}

// Eviction says how Kueue has taken the cluster's quota away since the given time, or returns "".
func Eviction(ctx context.Context, reader client.Reader, cluster *rayv1.RayCluster, since time.Time) (string, error) {
	workloads, err := workloadsOf(ctx, reader, cluster)
	for _, workload := range workloads {
		// A condition that has turned false again has changed twice since, or came before.
		evicted := meta.FindStatusCondition(workload.Status.Conditions, kueuev1.WorkloadEvicted)
		// It stays true for good on an elastic cluster's replaced Workload.
		if evicted == nil || (evicted.Status != metav1.ConditionTrue || finished(&workload)) && !evicted.LastTransitionTime.After(since) {
			continue
		}
		if evicted.Reason == kueuev1.WorkloadEvictedByPreemption || strings.Contains(evicted.Message, "Preempted") {
			return "preempted by Kueue: " + evicted.Message, nil
		}
		return "evicted by Kueue: " + evicted.Message, nil
	}
	return "", err
}
