package job

import (
	"context"
	"time"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/look"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/ray"
)

const (
	// faultInterval is how often the node agent is asked whether a job's processes can start.
	faultInterval  = 3 * time.Second
	dismissTimeout = 10 * time.Second
)

// NodeAgentOf returns the client for the attempt's cluster. It does not repeat a request.
func (m *Manager) NodeAgentOf(ctx context.Context, a *Attempt) (node.Client, error) {
	ray, err := m.Dashboard(ctx, a)
	if err != nil {
		return node.Client{}, err
	} else if a.node != nil {
		return *a.node, nil
	}
	cluster, err := m.Clusters.Get(ctx, *a.Cluster)
	if err != nil {
		return node.Client{}, err
	}
	agent, err := m.Clusters.NodeAgent(ctx, cluster, ray)
	if err == nil {
		a.node = &agent
	}
	return agent, err
}

// nodeStatus is empty if the node agent does not answer. Ray says what has become of the cluster.
func (m *Manager) nodeStatus(ctx context.Context, a *Attempt) (status node.Status) {
	if !a.NodeAgent {
		return status
	}
	ctx, cancel := context.WithTimeout(ctx, look.Timeout)
	defer cancel()
	if agent, err := m.NodeAgentOf(ctx, a); err == nil {
		status, _ = agent.Status(ctx, a.ObjectName())
	}
	return status
}

// NodeFault ends a step whose job gets no folder on some node. Ray would try to start its process there for ever.
func (m *Manager) NodeFault(ctx context.Context, a *Attempt) error {
	if now := m.Now(); now.Sub(a.Bound) < faultInterval || now.Sub(a.nodeAsked) < faultInterval {
		return nil
	}
	a.nodeAsked = m.Now()
	status := m.nodeStatus(ctx, a)
	if a.saving = status.Saving; status.Fault != "" {
		return result.EndAs(engine.Error, "%s", status.Fault)
	}
	return nil
}

// blameNode makes an Error of a job's failure that a node has caused. full is set if Ray's message tells of a full disk.
func (m *Manager) blameNode(ctx context.Context, a *Attempt, job ray.Job, verdict result.Verdict, full bool) result.Verdict {
	switch status := m.nodeStatus(ctx, a); {
	case status.Fault != "":
		verdict.Phase, verdict.Message = engine.Error, status.Fault
	case full && status.Full != "":
		verdict.Phase, verdict.Message = engine.Error, verdict.Message+", and found no room: "+status.Full
	case full && job.ExitCode == nil:
		verdict.Phase, verdict.Message = engine.Error, diskIsFull(a)
	}
	return verdict
}

// dismiss is called once the step has its verdict. If it fails, the node agent removes the folder by itself, but hours later.
func (m *Manager) dismiss(ctx context.Context, a *Attempt) {
	// A record that was made from a lock has no session, and does not know whether its cluster has a node agent.
	if a.dismissed || a.Cluster == nil || a.Bound.IsZero() && !a.admitted || !a.NodeAgent && a.Session != "" {
		return
	}
	a.dismissed = true
	ctx, cancel := context.WithTimeout(ctx, dismissTimeout)
	defer cancel()
	agent, err := m.NodeAgentOf(ctx, a)
	if err == nil {
		err = agent.Dismiss(ctx, a.ObjectName(), node.Dismissal{KeptUntil: a.Verdict.KeptUntil})
	}
	if err != nil {
		a.Logger(m.Log).Warn("could not have the job's folder removed", "error", err)
	}
}
