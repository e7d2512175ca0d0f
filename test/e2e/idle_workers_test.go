//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/sharing"
)

// countsNodes looks at once, so it misses a worker that comes late.
const countsNodes = `entrypoint: python -c 'import ray; ray.init(); print("nodes", sum(node["Alive"] for node in ray.nodes()))'`

func (s *scenario) awaitNoWorkers(cluster sharing.ClusterRef) {
	s.Helper()
	s.eventually(cluster.Name+" has only its head", func(c *assert.CollectT) {
		var pods corev1.PodList
		require.NoError(c, api.List(s.Context(), &pods, client.InNamespace(s.namespace), client.MatchingLabels{"ray.io/cluster": cluster.Name}))
		require.Len(c, pods.Items, 1)
		assert.Equal(c, "head", pods.Items[0].Labels["ray.io/node-type"])
	})
}

func TestIdleClusterDropsItsWorkersAndGetsThemBack(t *testing.T) {
	for name, autoscaling := range map[string]bool{"fixed": false, "autoscaling": true} {
		t.Run(name, func(t *testing.T) {
			s := parallel(t)
			step := []string{
				countsNodes, "sharing: {idleTimeout: 1h, workersIdleTimeout: 2s}",
				fmt.Sprintf("cluster: {autoscaling: %t, workers: [{name: cpu, minReplicas: 1%s}]}", autoscaling,
					map[bool]string{true: ", maxReplicas: 2"}[autoscaling]),
			}
			first := s.succeeds(argoInline(s, s.pool, step...))
			s.awaitNoWorkers(first.Cluster)
			assert.Contains(t, s.run("rayshare", "status", "-o", "json"), "it has dropped its workers")
			second := s.succeeds(argoPod(s, s.pool, step...))
			assert.Equal(t, first.Cluster, second.Cluster)
			assert.Contains(t, second.Log, "nodes 2")
			s.awaitNoWorkers(first.Cluster)
			s.run("rayshare", "release", first.Cluster.Name)
		})
	}
}

func TestSoakKeptHeadShowsItsJobWithoutWorkers(t *testing.T) {
	s := parallel(t)
	run := tektonAction(s, "", countsNodes, "sharing: {scope: step, keep: always, keepWorkers: false}")
	kept := s.succeeds(run)
	assert.Contains(t, kept.Log, "nodes 2")
	s.awaitNoWorkers(kept.Cluster)
	assert.True(t, s.job(kept).Status.Ended())
	s.run("rayshare", "release", kept.Cluster.Name)
}
