package executor

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/sharing"
)

// StoredStep is an attempt of a step that has a record.
type StoredStep struct {
	Run    Run
	Holder sharing.Holder
	Name   string
	// Job is the ID of its job on Ray.
	Job     string
	Created time.Time
	Phase   Phase
	// Message is set once the phase is final, and Cancelled if somebody ended the step.
	Message   string
	Cancelled bool
	// KeyHash is empty for a step on an existing cluster, and Cluster while the step has none.
	KeyHash string
	Cluster sharing.ClusterRef
	// ColdStart is set if the cluster had not started when the step locked it.
	ColdStart bool
	// Waited is set once the phase is final.
	Waited Waits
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

// Records selects the ConfigMaps that are records: of the steps that have ended, or of the others.
func Records(ended bool) labels.Selector {
	state := recordOpen
	if ended {
		state = recordClosed
	}
	return labels.SelectorFromSet(labels.Set{recordLabel: state})
}

// ReadStep reads a record.
func ReadStep(configMap *corev1.ConfigMap) (StoredStep, error) {
	r, err := decodeRecord(configMap)
	if err != nil {
		return StoredStep{}, err
	}
	step := StoredStep{
		Run: r.Run, Holder: r.Holder, Name: r.StepName, Job: r.name(), Created: r.Created, Phase: Pending, KeyHash: r.Key.Hash, ColdStart: r.ColdStart,
	}
	if r.Cluster != nil {
		step.Cluster = *r.Cluster
	}
	if r.Verdict != nil {
		step.Phase, step.Message, step.Cancelled, step.Waited = r.Verdict.Phase, r.Verdict.Message, r.Verdict.Cancelled, r.waits()
	} else if !r.Started.IsZero() {
		step.Phase = Running
	}
	return step, nil
}

// queuedUntil returns all of the step's time in queues. It is never negative, which would make the
// record unreadable: a predecessor's clock may have been ahead.
func (r *record) queuedUntil(now time.Time) Duration {
	return r.QueuedFor + Duration(max(now.Sub(cmp.Or(r.QueuedSince, now)), 0))
}

func (r *record) waits() Waits {
	handedOver := cmp.Or(r.HandedOver, r.Verdict.At)
	queued, slot := r.queuedUntil(handedOver), r.QueuedForSlot
	if r.Cluster == nil {
		slot = queued
	}
	started := cmp.Or(r.Started, r.Verdict.At)
	return Waits{
		Slot: time.Duration(slot), Quota: time.Duration(max(queued-slot, 0)),
		Cluster: max(handedOver.Sub(r.Created)-time.Duration(queued), 0), Job: max(started.Sub(handedOver), 0),
	}
}

// StoredSteps returns the steps of the run, or of the holder, with this name, oldest first.
func StoredSteps(ctx context.Context, reader client.Reader, namespace, name string) ([]StoredStep, error) {
	steps := []StoredStep{}
	// The label spares reading every record, but only runs have one.
	selectors := []client.ListOption{client.MatchingLabels{runNameLabel: name}, client.HasLabels{recordLabel}}
	if len(validation.IsValidLabelValue(name)) > 0 {
		selectors = selectors[1:]
	}
	for _, selector := range selectors {
		var list corev1.ConfigMapList
		if err := reader.List(ctx, &list, client.InNamespace(namespace), selector); err != nil {
			return nil, err
		}
		for i := range list.Items {
			if step, err := ReadStep(&list.Items[i]); err == nil && (step.Run.Name == name || step.Holder.Name == name) {
				steps = append(steps, step)
			}
		}
		if len(steps) > 0 {
			break
		}
	}
	slices.SortFunc(steps, func(a, b StoredStep) int { return a.Created.Compare(b.Created) })
	return steps, nil
}
