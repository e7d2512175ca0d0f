//go:build e2e

package e2e

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// submit starts a workflow in a pool. Its manifest needs neither an account nor the entrypoint "main".
func (s *scenario) submit(pool, manifest string) *wfv1.Workflow {
	s.Helper()
	wf := &wfv1.Workflow{}
	s.decode(manifest, wf)
	wf.Spec.ServiceAccountName = "workflow"
	if wf.Spec.WorkflowTemplateRef == nil {
		wf.Spec.Entrypoint = cmp.Or(wf.Spec.Entrypoint, "main")
	}
	s.start(wf, pool)
	if _, timed := s.TB.(*testing.B); !timed {
		s.lint(wf)
	}
	return wf
}

// lint checks that Argo accepts a workflow if rayshare validate does.
func (s *scenario) lint(wf *wfv1.Workflow) {
	s.Helper()
	text, err := json.Marshal(&wfv1.Workflow{TypeMeta: metav1.TypeMeta{APIVersion: "argoproj.io/v1alpha1", Kind: "Workflow"},
		ObjectMeta: wf.ObjectMeta, Spec: wf.Spec})
	require.NoError(s, err)
	lint, validate := s.command("argo", "lint", "-"), exec.CommandContext(s.Context(), "rayshare", "validate", "-")
	lint.Stdin, validate.Stdin = bytes.NewReader(text), bytes.NewReader(text)
	if said, err := lint.CombinedOutput(); err != nil {
		assert.Error(s, validate.Run(), "rayshare validate accepts what argo lint does not: %s", said)
	}
}

// oneStep returns a workflow whose only template is a step with these lines.
func oneStep(lines ...string) string {
	return "spec:\n  templates:\n  - name: main\n    plugin:\n      rayshare:\n" + indent(8, lines...)
}

func indent(spaces int, lines ...string) string {
	margin := strings.Repeat(" ", spaces)
	return margin + strings.ReplaceAll(strings.Join(lines, "\n"), "\n", "\n"+margin) + "\n"
}

func (s *scenario) awaitWorkflow(wf *wfv1.Workflow, what string, check func(c *assert.CollectT, current *wfv1.Workflow)) {
	s.Helper()
	s.eventually("workflow "+wf.Name+" "+what, func(c *assert.CollectT) {
		current := &wfv1.Workflow{}
		require.NoError(c, api.Get(s.Context(), s.key(wf.Name), current))
		*wf = *current
		check(c, current)
	})
}

// awaitEnd waits until wf has ended in phase, and returns its plugin nodes in the order of their names.
func (s *scenario) awaitEnd(wf *wfv1.Workflow, phase wfv1.WorkflowPhase) []wfv1.NodeStatus {
	s.Helper()
	s.awaitWorkflow(wf, "ends", func(c *assert.CollectT, current *wfv1.Workflow) {
		assert.True(c, current.Status.Phase.Completed(), summary(current))
	})
	require.Equal(s, phase, wf.Status.Phase, summary(wf))
	return pluginNodes(wf)
}

// awaitMessage waits until one of wf's steps says text.
func (s *scenario) awaitMessage(wf *wfv1.Workflow, text string) {
	s.Helper()
	s.awaitWorkflow(wf, "says "+text, func(c *assert.CollectT, current *wfv1.Workflow) { assert.Contains(c, summary(current), text) })
}

// resume waits until wf has reached a suspend template, since resuming it any earlier does nothing.
func (s *scenario) resume(wf *wfv1.Workflow) {
	s.Helper()
	s.awaitWorkflow(wf, "is suspended", func(c *assert.CollectT, current *wfv1.Workflow) {
		assert.True(c, current.Status.AnyActiveSuspendNode())
	})
	s.run("argo", "resume", wf.Name)
}

func pluginNodes(wf *wfv1.Workflow) []wfv1.NodeStatus {
	var nodes []wfv1.NodeStatus
	for _, node := range wf.Status.Nodes {
		if node.Type == wfv1.NodeTypePlugin {
			nodes = append(nodes, node)
		}
	}
	slices.SortFunc(nodes, func(a, b wfv1.NodeStatus) int { return cmp.Compare(a.Name, b.Name) })
	return nodes
}

func summary(wf *wfv1.Workflow) string {
	lines := []string{fmt.Sprintf("%s %s", wf.Status.Phase, wf.Status.Message)}
	for _, node := range pluginNodes(wf) {
		lines = append(lines, fmt.Sprintf("%s: %s %s", node.DisplayName, node.Phase, node.Message))
	}
	return strings.Join(lines, "\n")
}
