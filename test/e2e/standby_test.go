//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/sharing"
)

const warmUpJob = "rayshare-warm-up"

// reconfigure merges text into the namespace's configuration, until restore is called or the test ends.
func (s *scenario) reconfigure(text string) (restore func()) {
	configMap, before := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: "rayshare"}}, ""
	write := func(change func(string) string) {
		require.NoError(s, client.IgnoreNotFound(kube.Edit(s.Context(), api, configMap, func() bool {
			configMap.Data["config.yaml"] = change(configMap.Data["config.yaml"])
			return true
		})))
	}
	write(func(current string) string {
		before = current
		old, err := yaml.YAMLToJSON([]byte(current))
		require.NoError(s, err)
		patch, err := yaml.YAMLToJSON([]byte(s.expand(text)))
		require.NoError(s, err)
		merged, err := jsonpatch.MergePatch(old, patch)
		require.NoError(s, err)
		return string(merged)
	})
	restore = func() { write(func(string) string { return before }) }
	s.Cleanup(restore)
	return restore
}

func (s *scenario) standbys() []rayv1.RayCluster {
	return s.clusters(client.HasLabels{sharing.StandbyLabel})
}

// awaitStandby returns the one standby, once it has started and had its first job.
func (s *scenario) awaitStandby() (ref sharing.ClusterRef) {
	s.Helper()
	s.eventually("a standby is warm", func(c *assert.CollectT) {
		standbys := s.standbys()
		require.Len(c, standbys, 1)
		require.Equal(c, sharing.StateStandby, sharing.Describe(&standbys[0], time.Now()).State)
		ref = sharing.RefTo(&standbys[0])
		job, err := s.ray(ref).Job(s.Context(), warmUpJob)
		require.NoError(c, err)
		assert.Equal(c, ray.Succeeded, job.Status)
	})
	return ref
}

func (s *scenario) awaitNoStandby() {
	s.Helper()
	s.eventually("no standby is left", func(c *assert.CollectT) { assert.Empty(c, s.standbys()) })
}

func TestStandbyIsClaimedReplacedAccountedForAndRemoved(t *testing.T) {
	s := parallel(t).inNewNamespace()
	installed := s.install(chartInTheCheckout, `--set-json=config.standby=[{"schedule": "CRON_TZ=Asia/Tokyo * * * * *"}]`,
		`--set-json=config.profiles.default.cluster.workers=[]`)
	first := s.awaitStandby()
	assert.Regexp(t, first.Name+" .* standby ", s.run("rayshare", "status"))

	run := argoInline(s, s.pool, "entrypoint: "+untilOpened)
	require.Equal(t, first, s.awaitRunning(run).Cluster)
	s.eventually("its pods have the pool's label", func(c *assert.CollectT) {
		assert.Contains(c, s.run("kubectl", "get", "pods", "--selector", sharing.PoolLabel+"="+s.pool), first.Name+"-head")
	})
	second := s.awaitStandby()
	require.NotEqual(t, first, second)
	s.open(first)
	s.succeeds(run)
	s.eventually("the usage is there", func(c *assert.CollectT) {
		var pools []poolUsage
		require.NoError(c, json.Unmarshal([]byte(s.run("rayshare", "usage", "--output=json")), &pools))
		slices.SortFunc(pools, func(a, b poolUsage) int { return len(a.Runs) - len(b.Runs) })
		require.Len(c, pools, 2)
		require.Len(c, pools[1].Runs, 1)
		own := pools[1].Runs[0]
		assert.Equal(c, []any{"(standby)", s.pool, "workflow/" + run.GetName(), 1, 1},
			[]any{pools[0].Pool, own.Pool, own.Run, own.Steps, own.ColdStartsSaved})
		assert.Positive(c, min(pools[0].Idle.CPU, own.Busy.CPU, own.Idle.CPU))
	})
	t.Log(s.run("rayshare", "usage"))

	s.run("rayshare", "release", first.Name)
	s.checkNothingLeft()
	s.runs = nil
	assert.Contains(t, s.program("helm", "uninstall", "rayshare", "--namespace", installed.home), "deleted RayCluster "+second.Name)
	s.awaitNoStandby()
	assert.NotContains(t, s.run("kubectl", "get", "configmaps"), "rayshare")
}

func TestSoakStandbyYieldsItsQuotaAndStaysAwayWhileWorkWaits(t *testing.T) {
	s := parallel(t).inNewNamespace()
	s.install(chartInTheCheckout)
	s.createQueue("$POOL", "100m", "Never")
	s.reconfigure(`{standby: [{}], profiles: {default: {queue: {name: $POOL}, cluster: {workers: []}}}}`)
	first := s.awaitStandby()
	holder := tektonAction(s, "", "entrypoint: "+untilOpened, "sharing: {scope: step}")
	require.Equal(t, first, s.awaitRunning(holder).Cluster)
	s.awaitStandby()

	// This needs the room of both. A standby would fit in before it.
	large := argoInline(s, "", `entrypoint: "true"`, "cluster: {head: {resources: {requests: {cpu: 100m}}}}")
	s.awaitSaid(large, "insufficient unused quota")
	s.awaitNoStandby()
	assert.Never(t, func() bool { return len(s.standbys()) > 0 }, 25*time.Second, tick, "two sweeps pass")
	s.open(first)
	s.succeeds(large)
	last := s.awaitStandby()

	s.reconfigure(`profiles: {default: {cluster: {head: {env: [{name: CHANGED, value: "1"}]}}}}`)
	s.awaitGone(clusterStub(last))
	s.awaitStandby()
	s.reconfigure(fmt.Sprintf(`standby: [{schedule: "* %d * * *"}]`, time.Now().UTC().Add(12*time.Hour).Hour()))
	s.awaitNoStandby()
}

func TestSoakStandbyYieldsToAStepThatTheResourceQuotaRefuses(t *testing.T) {
	s := parallel(t).inNewNamespace()
	s.install(chartInTheCheckout)
	s.create(`{metadata: {name: $POOL}, spec: {hard: {requests.ephemeral-storage: 1Mi}}}`, &corev1.ResourceQuota{})
	restore := s.reconfigure(`{standby: [{}], profiles: {default: {cluster: {workers: [], head: {resources: {requests: {ephemeral-storage: 1Mi}}}}}}}`)
	first := s.awaitStandby()
	other := s.succeeds(argoInline(s, "", `entrypoint: "true"`, `cluster: {head: {env: [{name: OTHER, value: "1"}]}}`))
	assert.NotEqual(t, first, other.Cluster)
	s.awaitStandby()
	restore()
	s.awaitNoStandby()
}

// poolUsage is an entry of "rayshare usage --output=json".
type poolUsage struct {
	Pool, Run              string
	Steps, ColdStartsSaved int
	Busy, Idle             struct {
		CPU float64 `json:"cpuSeconds"`
	}
	Runs []poolUsage
}
