package argo

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	wakeAnnotation = "rayshare.dev/wake"
	firstWakeDelay = 200 * time.Millisecond
	maxWakes       = 6
	// wakesAfterTaken is how often Argo is woken once it has the results. It may have nothing to do
	// that we could see, or only pods to start.
	wakesAfterTaken = 3
	// A wake makes Argo walk and store all of a workflow's nodes. In a fan-out, its own tick will do
	// until few steps are left.
	wakeGapPerNode = 100 * time.Millisecond
	argoTick       = 10 * time.Second
)

// waker spares each step up to two of Argo's ten-second ticks. Argo reconciles at once when the
// Workflow changes, and it needs one pass to take a result and another to act on it. This is only
// for speed: a patch that fails changes no verdict.
type waker struct {
	client client.Client
	// results are the nodes whose results Argo has not taken yet.
	results    []string
	sent, left int
	next, last time.Time
}

// owe notes that Argo has something new to look at.
func (w *waker) owe(ids []string, now time.Time) {
	if len(ids) > 0 {
		w.results, w.sent, w.left, w.next = append(w.results, ids...), 0, maxWakes, now
	}
}

// sawProgress notes that Argo has started another step.
func (w *waker) sawProgress() {
	if len(w.results) == 0 {
		w.left = 0
	}
}

// wake patches the workflow if that is due. It returns when the next patch is, or the zero time.
func (w *waker) wake(ctx context.Context, wf *wfv1.Workflow, taskSet *wfv1.WorkflowTaskSet, now time.Time) time.Time {
	if len(w.results) > 0 {
		w.results = slices.DeleteFunc(w.results, func(id string) bool {
			_, listed := taskSet.Spec.Tasks[id]
			return !listed
		})
		if len(w.results) == 0 {
			w.sent, w.left, w.next = 1, wakesAfterTaken, now.Add(firstWakeDelay/2)
		}
	}
	due := w.next
	if paced := w.last.Add(min(time.Duration(len(taskSet.Spec.Tasks)-len(w.results))*wakeGapPerNode, argoTick)); paced.After(due) {
		due = paced
	}
	if w.left > 0 && !now.Before(due) {
		w.last, w.next = now, now.Add(firstWakeDelay<<w.sent)
		due = w.next
		w.sent, w.left = w.sent+1, w.left-1
		// Asking for metadata spares both sides the workflow's nodes.
		target := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: wf.Namespace, Name: wf.Name}}
		target.SetGroupVersionKind(wfv1.WorkflowSchemaGroupVersionKind)
		// The resourceVersion keeps the patch off a workflow that has ended since, where it would conflict with "argo retry".
		patch := fmt.Appendf(nil, `{"metadata": {"resourceVersion": %q, "annotations": {%q: %q}}}`, wf.ResourceVersion, wakeAnnotation,
			now.UTC().Format(time.RFC3339Nano))
		// A conflict means that the workflow has changed, which wakes Argo too.
		if err := w.client.Patch(ctx, target, client.RawPatch(types.MergePatchType, patch)); client.IgnoreNotFound(err) != nil &&
			!apierrors.IsConflict(err) {
			slog.Warn("could not wake Argo, which will notice on its next tick", "run", wf.Name, "error", err)
		}
	}
	if w.left == 0 {
		return time.Time{}
	}
	return due
}
