//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/ray/raytest"
	"github.com/rayshare/rayshare/internal/testenv/figures"
	"github.com/rayshare/rayshare/sharing"
)

const (
	etcdLimit = 1536 << 10
	// stalled is how long a fan-out may go without a job, or without ending after its last.
	stalled = 2 * time.Minute
)

// simulatedCluster makes a cluster that KubeRay leaves alone, and whose jobs succeed at once.
func (s *scenario) simulatedCluster() *raytest.Ray {
	ray := raytest.New()
	ray.SucceedAtOnce()
	port := s.serve(ray)
	s.create("metadata: {name: simulated}\nspec:\n  managedBy: kueue.x-k8s.io/multikueue\n"+indent(2, baselineCluster), &rayv1.RayCluster{})
	ready := `{"status": "True", "reason": "Simulated", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z", "type": `
	s.run("kubectl", "patch", "raycluster/simulated", "--subresource=status", "--type=merge",
		`--patch={"status": {"conditions": [`+ready+`"RayClusterProvisioned"}, `+ready+`"HeadPodReady"}]}}`)
	s.apply(fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: simulated-head-svc}, spec: {ports: [{port: 8265}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: simulated, labels: {kubernetes.io/service-name: simulated-head-svc}},
  addressType: IPv4, ports: [{name: "", port: %d}], endpoints: [{addresses: [%s]}]}`, port, nodeAddress))
	return ray
}

// tryFanOut returns what became of a fan-out, and the size of one of its entries if there were any.
func (s *scenario) tryFanOut(ray *raytest.Ray, steps int) (works bool, outcome string, entryBytes float64) {
	began, before := time.Now(), len(ray.Accepted())
	wf := s.submit("", fanOut(steps, "entrypoint: python shard.py, cluster: {existing: simulated}, submitter: {mode: inline}"))
	for jobs, moved := 0, began; !wf.Status.Phase.Completed() &&
		time.Since(moved) < stalled; time.Sleep(min(time.Duration(steps)*time.Millisecond, 5*time.Second)) {
		current, taskSet := &wfv1.Workflow{}, &wfv1.WorkflowTaskSet{}
		require.NoError(s, api.Get(s.Context(), s.key(wf.Name), current))
		if *wf = *current; len(ray.Accepted())-before > jobs {
			jobs, moved = len(ray.Accepted())-before, time.Now()
		}
		if entryBytes == 0 && api.Get(s.Context(), s.key(wf.Name), taskSet) == nil && len(taskSet.Spec.Tasks) > 0 {
			entries, err := json.Marshal(taskSet.Spec.Tasks)
			require.NoError(s, err)
			entryBytes = float64(len(entries)) / float64(len(taskSet.Spec.Tasks))
		}
	}
	jobs := len(ray.Accepted()) - before
	outcome = fmt.Sprintf("%d steps: %s %.200q after %s, with %d jobs.", steps, wf.Status.Phase, wf.Status.Message,
		time.Since(began).Round(time.Second), jobs)
	s.Log(outcome)
	// The garbage collector would take minutes over the records, and the agent pod would slow the next try meanwhile.
	assert.NoError(s, api.Delete(s.Context(), wf))
	s.awaitGone(wf)
	s.destroy(podOf(wf))
	// Thousands take longer than the API server gives one request.
	s.eventually("the records are deleted", func(c *assert.CollectT) {
		assert.NoError(c, api.DeleteAllOf(s.Context(), &corev1.ConfigMap{}, client.InNamespace(s.namespace),
			client.MatchingLabels{sharing.RunLabel: string(wf.UID)}))
	})
	return wf.Status.Phase == wfv1.WorkflowSucceeded && jobs == steps, outcome, entryBytes
}

// BenchmarkLargestFanOut has real Argo, and a simulated Ray. It begins just past what etcd should take.
// Its file sorts last, since the garbage that it leaves in etcd would slow the other rows.
func BenchmarkLargestFanOut(b *testing.B) {
	s := benchScenario(b)
	ray := s.simulatedCluster()
	works, outcome, entryBytes := s.tryFanOut(ray, 100)
	require.True(b, works, outcome)
	outcomes := []string{fmt.Sprintf("An entry has %.0f bytes.", entryBytes)}
	for _, share := range []float64{1.03, 0.97, 0.75, 0.5, 0.25} {
		steps := int(share*etcdLimit/entryBytes) / 100 * 100
		works, outcome, _ := s.tryFanOut(ray, steps)
		if outcomes = append(outcomes, outcome); works {
			figures.Report(b, figures.Figure{Name: "Largest fan-out", Unit: "steps", Ours: figures.Of([]float64{float64(steps)}),
				Note: strings.Join(outcomes, " ")})
			return
		}
	}
	b.Fatal(outcomes)
}
