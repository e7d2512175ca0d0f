// Package inspect tells people and metrics about steps that it does not drive: how far they are, and what they wait for.
package inspect

import (
	"cmp"
	"context"
	"slices"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/sharing"
)

// StoredStep is an attempt of a step that has a record.
type StoredStep struct {
	Run    engine.Run
	Holder sharing.Holder
	Name   string
	// Job is the ID of its job on Ray.
	Job     string
	Created time.Time
	Phase   engine.Phase
	// Message is set once the phase is final, and Cancelled if somebody ended the step.
	Message   string
	Cancelled bool
	// LastLines goes after the message of a failure whose cause is not known.
	LastLines string
	// KeyHash is empty for a step on an existing cluster, and Cluster while the step has none.
	KeyHash string
	Cluster sharing.ClusterRef
	// Pool names the labels that the step shares by.
	Pool string
	// ColdStart is set if the cluster had not started when the step locked it.
	ColdStart bool
	// Waited is set once the phase is final.
	Waited Waits

	progress progress
}

// Waits splits the time before a step's job ran.
type Waits struct {
	// Slot is for sharing.maxJobs, and Quota for Kueue.
	Slot, Quota time.Duration
	// Cluster is for Ray's pods.
	Cluster time.Duration
	// Job is for the submitter, and the time that Ray calls PENDING.
	Job time.Duration
}

// ReadStep reads a record.
func ReadStep(configMap *corev1.ConfigMap) (StoredStep, error) {
	r, err := record.Decode(configMap)
	if err != nil {
		return StoredStep{}, err
	}
	step := StoredStep{
		Run: r.Run, Holder: r.Holder, Name: r.StepName, Job: r.ObjectName(), Created: r.Created, Phase: engine.Pending, KeyHash: r.Key.Hash,
		ColdStart: r.ColdStart,
		Pool:      sharing.PoolName(r.Key.Labels),
	}
	if step.progress = progressOf(r); r.Cluster != nil {
		step.Cluster = *r.Cluster
	}
	if r.Verdict != nil {
		step.Phase, step.Message, step.Cancelled, step.Waited = r.Verdict.Phase, r.Verdict.Message, r.Verdict.Cancelled, waitsOf(r)
		if r.Verdict.LastLines != "" {
			step.LastLines = engine.LogHeading + r.Verdict.LastLines
		}
	} else if !r.Started.IsZero() {
		step.Phase = engine.Running
	}
	return step, nil
}

func waitsOf(r *record.Record) Waits {
	handedOver := cmp.Or(r.Bound, r.Verdict.At)
	queued, slot := r.QueuedUntil(handedOver), r.QueuedForSlot
	if r.Cluster == nil {
		slot = queued
	}
	started := cmp.Or(r.Started, r.Verdict.At)
	return Waits{
		Slot: time.Duration(slot), Quota: time.Duration(max(queued-slot, 0)),
		Cluster: max(handedOver.Sub(r.Created)-time.Duration(queued), 0), Job: max(started.Sub(handedOver), 0),
	}
}

// RecordsOf selects the records of the run with this UID.
func RecordsOf(run types.UID) labels.Selector {
	return record.With(labels.Set{sharing.RunLabel: string(run)})
}

// ListSteps returns the steps whose records are selected and can be read, oldest first. It holds only
// a page of records at a time, so reader must not be a cache.
func ListSteps(ctx context.Context, reader client.Reader, namespace string, selector labels.Selector) ([]StoredStep, error) {
	steps := []StoredStep{}
	err := record.Each(ctx, reader, namespace, selector, func(configMap *corev1.ConfigMap) error {
		if step, err := ReadStep(configMap); err == nil {
			steps = append(steps, step)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(steps, func(a, b StoredStep) int { return a.Created.Compare(b.Created) })
	return steps, nil
}

// StoredSteps returns the steps of the run, or of the holder, with this name, oldest first. reader must not be a cache.
func StoredSteps(ctx context.Context, reader client.Reader, namespace, name string) (steps []StoredStep, err error) {
	// The label spares reading every record, but only runs have one.
	selectors := []labels.Selector{record.With(labels.Set{record.RunNameLabel: name}), record.With(nil)}
	if len(validation.IsValidLabelValue(name)) > 0 {
		selectors = selectors[1:]
	}
	for _, selector := range selectors {
		steps, err = ListSteps(ctx, reader, namespace, selector)
		steps = slices.DeleteFunc(steps, func(step StoredStep) bool { return step.Run.Name != name && step.Holder.Name != name })
		if len(steps) > 0 || err != nil {
			break
		}
	}
	return steps, err
}

// LockedSteps returns the steps of the holder with this name that still have a lock on a cluster, oldest
// first. A lock that keeps a cluster outlasts the record, which goes with its run. The steps have no phase.
func LockedSteps(ctx context.Context, reader client.Reader, namespace, name string) ([]StoredStep, error) {
	var steps []StoredStep
	_, err := kube.Select(ctx, reader, &rayv1.RayClusterList{}, func(cluster *rayv1.RayCluster) bool {
		locks, _ := sharing.Locks(cluster)
		for _, lock := range locks {
			if holder := lock.Holder; holder.Name == name && lock.Purpose == "" {
				steps = append(steps, StoredStep{
					Run: engine.Run{Kind: holder.Kind, Namespace: namespace, Name: name, UID: lock.Run}, Holder: holder, Name: holder.Step,
					Job: record.NameOf(holder), Created: lock.Acquired, Cluster: sharing.RefTo(cluster),
				})
			}
		}
		return false
	}, client.InNamespace(namespace), raycluster.Managed)
	slices.SortFunc(steps, func(a, b StoredStep) int { return a.Created.Compare(b.Created) })
	return steps, client.IgnoreNotFound(err)
}

// OwnerlessLabel is on the records of runs from a terminal.
const OwnerlessLabel = record.OwnerlessLabel

// Records selects the ConfigMaps that are records: of the steps that have ended, or of the others.
func Records(ended bool) labels.Selector { return record.Selector(ended) }
