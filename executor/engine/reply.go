package engine

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Reply is the answer to template.execute, in the form that Argo defines. A node without a phase
// claims the call and says nothing about the step.
type Reply struct {
	Node    *Node            `json:"node,omitempty"`
	Requeue *metav1.Duration `json:"requeue,omitempty"`
}

// Node is the status of a step in a Reply.
type Node struct {
	Phase   Phase        `json:"phase,omitempty"`
	Message string       `json:"message,omitempty"`
	Outputs *NodeOutputs `json:"outputs,omitempty"`
}

// NodeOutputs are a step's outputs in a Reply.
type NodeOutputs struct {
	Parameters []Parameter `json:"parameters,omitempty"`
	// Result is the job's JSON object, as text.
	Result string `json:"result"`
}

// Parameter is one output.
type Parameter struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Reply returns the status as the answer to a caller that polls.
func (s Status) Reply() Reply {
	node := &Node{Phase: s.Phase, Message: s.Message}
	if !s.Phase.Final() {
		// Callers sleep in whole seconds.
		return Reply{Node: node, Requeue: &metav1.Duration{Duration: max(s.Requeue.Round(time.Second), time.Second)}}
	}
	node.Outputs = &NodeOutputs{Result: s.Outputs.JSON()}
	for _, name := range s.Outputs.Names() {
		value, _ := s.Outputs.Lookup(name)
		node.Outputs.Parameters = append(node.Outputs.Parameters, Parameter{Name: name, Value: value})
	}
	return Reply{Node: node}
}
