package rayjobs

import (
	"context"
	"net/http"
)

// Node is a node of Ray's, and so a pod.
type Node struct {
	ID      string `json:"node_id"`
	Address string `json:"node_ip"`
}

// Nodes returns the nodes that are alive.
func (c Client) Nodes(ctx context.Context) ([]Node, error) {
	var reply stateReply[struct {
		Result []Node `json:"result"`
	}]
	err := c.call(ctx, callTimeout, http.MethodGet, "/api/v0/nodes?limit=10000&filter_keys=state&filter_predicates=%3D&filter_values=ALIVE", nil, &reply)
	return reply.Data.Result.Result, err
}
