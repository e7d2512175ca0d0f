package argo

import (
	"cmp"
	"context"
	"regexp"
	"strconv"
	"strings"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"

	"github.com/rayshare/rayshare/argo/artifacts"
	"github.com/rayshare/rayshare/argo/workflows"
	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/internal/artifact"
)

// nodeTimeout is how long a step waits for its node, which Argo stores just after the entry in the WorkflowTaskSet.
const nodeTimeout = 10 * time.Second

// attemptSuffix is what a retryStrategy adds to a node's name. An item of a loop has a colon after its number.
var attemptSuffix = regexp.MustCompile(`\((\d+)\)`)

// identityOf returns none if the workflow does not list the node. retried is set if "argo retry" may have been called.
func identityOf(wf *wfv1.Workflow, nodeID string, retried bool) engine.Identity {
	name := wf.Status.Nodes[nodeID].Name
	identity := engine.Identity{Name: attemptSuffix.ReplaceAllString(name, "")}
	if attempts := attemptSuffix.FindAllStringSubmatch(name, -1); len(attempts) > 0 && strings.HasSuffix(name, attempts[len(attempts)-1][0]) {
		identity.Attempt, _ = strconv.Atoi(attempts[len(attempts)-1][1])
	}
	// A DAG or the steps around it may have been retried.
	identity.Recount = retried || strings.Count(name, "(0)") != len(attemptSuffix.FindAllString(name, -1))
	return identity
}

// startedLate reports whether the workflow has waited for its start, or has been retried.
func startedLate(wf *wfv1.Workflow) bool {
	return wf.Status.StartedAt.Sub(wf.CreationTimestamp.Time) > time.Second
}

// awaitsNode reports whether a new entry has to wait for its node.
func (s *session) awaitsNode(wf *wfv1.Workflow, id string, now time.Time) bool {
	// Without any, they are in Argo's database.
	if workflows.Unpack(wf) != nil || len(wf.Status.Nodes) == 0 || wf.Status.Nodes.Has(id) {
		delete(s.unlisted, id)
		return false
	}
	s.unlisted[id] = cmp.Or(s.unlisted[id], now)
	return now.Sub(s.unlisted[id]) < nodeTimeout
}

// withCheckpoints returns a Step.WithCheckpoints. That runs beside the session, so it has one of its own.
func (s *session) withCheckpoints(wf wfv1.Workflow, id string, template wfv1.Template, named bool) func(context.Context,
	string) (*artifact.Set, error) {
	wf.Status.Nodes = nil
	return func(ctx context.Context, name string) (*artifact.Set, error) {
		own := newSession(s.Plugin, nil)
		set, _, err := own.artifactsOf(ctx, artifacts.Node{Workflow: &wf, ID: id, Template: &template, Checkpoints: name},
			func() (map[string]artifacts.Stored, error) { return own.storedLocations(ctx) })
		if err == nil && !named && template.RetryStrategy != nil {
			set.Checkpoints.Problem = "a retry would not find them, since the workflow's nodes are in Argo's database; use a smaller workflow"
		}
		return set, err
	}
}
