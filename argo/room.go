package argo

import (
	"encoding/json"
	"math/bits"
	"strings"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
)

const (
	// objectLimit is what etcd takes by default, less a margin for the object's metadata.
	objectLimit = 1536<<10 - 8<<10
	// The rest of the room is left for entries that Argo has yet to add.
	progressBudget = 512 << 10
	finalBudget    = 256 << 10
	// statusOverhead is about what a node's ID and the names of the fields add to its status.
	statusOverhead  = 64
	shortestMessage = 32
)

// room is what a WorkflowTaskSet has left for our nodes' status. A write that did not fit would hold
// back every result, and with them the only thing that makes room.
type room struct {
	// message is the longest that a node which goes on may have, and 0 if it gets no status.
	message int
	// finals is the bytes of results that may wait for Argo. One result always may.
	finals int
}

func roomIn(taskSet *wfv1.WorkflowTaskSet) (room, error) {
	spec, err := json.Marshal(taskSet.Spec)
	free := max(objectLimit-len(spec), 0)
	r := room{finals: min(finalBudget, free/4)}
	if share := min(progressBudget, free/2)/max(len(taskSet.Spec.Tasks), 1) - statusOverhead; share >= shortestMessage {
		// A power of two, so that messages are not written anew whenever a node ends.
		r.message = 1 << (bits.Len(uint(share)) - 1)
	}
	return r, err
}

func (r room) fit(message string) string {
	if limit := max(r.message, shortestMessage); len(message) > limit {
		return strings.ToValidUTF8(message[:limit-3], "") + "..."
	}
	return message
}
