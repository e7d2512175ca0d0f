package argo

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/artifact"
	"github.com/rayshare/rayshare/sharing"
)

const (
	// rewriteDelay covers the moment between Argo's removal of an ended node's status and of its entry.
	rewriteDelay = 2 * time.Second
	// progressInterval spaces out the batches that end no step.
	progressInterval = time.Second
	// Each write costs the API server, and every watcher, the whole WorkflowTaskSet. So batches grow
	// with the number of nodes that go on.
	intervalPerNode = 20 * time.Millisecond
	maxInterval     = 5 * time.Second
)

// statusWriter is the only writer of our nodes' status.
type statusWriter struct {
	client client.Client
	// replaced is the resourceVersion that the last write replaced. While the cache has it, the cache is behind.
	replaced  string
	lastWrite time.Time
	// room is as it was measured for this version of the entries.
	room    room
	roomFor specVersion
}

type specVersion struct {
	uid        types.UID
	generation int64
}

type statusPatch struct {
	Metadata struct {
		ResourceVersion string `json:"resourceVersion"`
	} `json:"metadata"`
	Status struct {
		// A nil result removes the node's status.
		Nodes map[string]*wfv1.NodeResult `json:"nodes"`
	} `json:"status"`
}

// write sends one batch. It returns the IDs of the nodes that the batch ended, and when to call it
// again for what it has put off.
func (w *statusWriter) write(ctx context.Context, wf *wfv1.Workflow, taskSet *wfv1.WorkflowTaskSet, nodes map[sharing.Holder]*node,
	now time.Time) ([]string, time.Time, error) {
	if taskSet.ResourceVersion == w.replaced {
		return nil, time.Time{}, nil
	}
	if version := (specVersion{taskSet.UID, taskSet.Generation}); version != w.roomFor {
		room, err := roomIn(taskSet)
		if err != nil {
			return nil, time.Time{}, err
		}
		w.room, w.roomFor = room, version
	}
	batch := planBatch(taskSet, nodes, w.room, now)
	if len(batch.results) == 0 {
		return nil, batch.later, nil
	}
	interval := min(time.Duration(len(taskSet.Spec.Tasks)-len(batch.ended))*intervalPerNode, maxInterval)
	if !batch.urgent {
		interval = max(interval, progressInterval)
	}
	if due := w.lastWrite.Add(interval); now.Before(due) {
		return nil, earliest(batch.later, due), nil
	}
	// These come first, so that the steps after a node find them.
	stored := map[string][]artifact.Artifact{}
	for _, n := range batch.reported {
		stored[n.step.Holder.Step] = n.status.Outputs.Artifacts
	}
	early, err := exportOutputs(ctx, w.client, wf, batch.results, stored)
	if err != nil {
		return nil, time.Time{}, err
	}
	if batch.putOff(early, taskSet, now); len(batch.results) == 0 {
		return nil, batch.later, nil
	}
	// Argo copies a status onto its node even if that has ended, and an unknown node blocks all
	// others. The resourceVersion makes sure that each entry is still as we saw it.
	var patch statusPatch
	patch.Metadata.ResourceVersion, patch.Status.Nodes = taskSet.ResourceVersion, batch.results
	body, err := json.Marshal(patch)
	if err != nil {
		return nil, time.Time{}, err
	}
	patched := &wfv1.WorkflowTaskSet{ObjectMeta: *taskSet.ObjectMeta.DeepCopy()}
	if err := w.client.Status().Patch(ctx, patched, client.RawPatch(types.MergePatchType, body)); apierrors.IsConflict(err) {
		return nil, now.Add(progressInterval), nil
	} else if err != nil {
		return nil, time.Time{}, err
	}
	if w.lastWrite = now; patched.ResourceVersion != taskSet.ResourceVersion {
		w.replaced = taskSet.ResourceVersion
	}
	for _, n := range batch.reported {
		n.written, n.missingSince = n.status.Phase, time.Time{}
	}
	return batch.ended, batch.later, nil
}

type batch struct {
	results  map[string]*wfv1.NodeResult
	reported []*node
	// ended lists the nodes that Argo should look at now.
	ended  []string
	urgent bool
	later  time.Time
}

// putOff takes the verdicts of some nodes out of the batch. Argo writes a workflow in each pass only while a node has a status.
func (b *batch) putOff(ids []string, taskSet *wfv1.WorkflowTaskSet, now time.Time) {
	b.reported = slices.DeleteFunc(b.reported, func(n *node) bool {
		id := n.step.Holder.Step
		if n.muted || !slices.Contains(ids, id) {
			return false
		}
		b.later = earliest(b.later, now.Add(progressInterval))
		b.results[id] = &wfv1.NodeResult{Phase: wfv1.NodeRunning, Message: "listing its artifacts for artifact GC"}
		if _, present := taskSet.Status.Nodes[id]; present {
			delete(b.results, id)
			b.ended = slices.DeleteFunc(b.ended, func(ended string) bool { return ended == id })
		}
		return true
	})
}

func planBatch(taskSet *wfv1.WorkflowTaskSet, nodes map[sharing.Holder]*node, room room, now time.Time) batch {
	b := batch{results: map[string]*wfv1.NodeResult{}}
	waiting := 0
	for _, result := range taskSet.Status.Nodes {
		if result.Phase.Completed() {
			waiting += result.Size() + statusOverhead
		}
	}
	for holder, n := range nodes {
		id, final := holder.Step, n.status.Phase.Final()
		current, present := taskSet.Status.Nodes[id]
		_, inSet := taskSet.Spec.Tasks[id]
		status := n.status
		if !final {
			status.Message = room.fit(status.Message)
		}
		switch {
		case present && (!inSet || n.listed && n.muted && !final):
			b.results[id], b.ended, b.urgent = nil, append(b.ended, id), true
			continue
		case !n.listed, n.status.Phase == "", n.muted && !final, !present && !final && room.message == 0:
			continue
		case present && final && current.Phase.Completed():
			continue
		case present && !final && string(current.Phase) == string(status.Phase) && current.Message == status.Message:
			continue
		case !present && n.written != "" && (!final || n.written.Final()):
			if n.missingSince.IsZero() {
				n.missingSince = now
			}
			if due := n.missingSince.Add(rewriteDelay); now.Before(due) {
				b.later = earliest(b.later, due)
				continue
			}
		}
		if final && waiting > room.finals {
			// Argo's removal of the earlier ones brings the next batch.
			continue
		}
		b.results[id], b.reported = cmp.Or(n.reused, resultOf(status, n.outputs)), append(b.reported, n)
		if final {
			waiting += b.results[id].Size() + statusOverhead
			b.ended, b.urgent = append(b.ended, id), true
		}
	}
	return b
}
