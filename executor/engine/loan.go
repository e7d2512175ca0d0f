package engine

import (
	"context"
	"encoding/json"
	"net"
)

// Dialer connects to one port of a cluster's head.
type Dialer func(ctx context.Context, _, _ string) (net.Conn, error)

// Loan is a cluster that a command may use.
type Loan struct {
	// Ray is the cluster's version, and Token what it asks for, if anything.
	Cluster, Ray, Token string
	// Dashboard leads to the Jobs API, and Client to Ray Client's server.
	Dashboard, Client Dialer
	// RuntimeEnv and Metadata have to be part of each job's own. They say whose it is.
	RuntimeEnv json.RawMessage
	Metadata   map[string]string
}
