package main

import (
	"encoding/json"
	"testing"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/cmd/rayshare/internal/cli"
	"github.com/rayshare/rayshare/cmd/rayshare/internal/usage"
	"github.com/rayshare/rayshare/internal/testenv"
)

func TestUsageAddsDaysUpByPoolAndRun(t *testing.T) {
	m := newTeam(t)
	ask := func(flags ...string) string {
		text, _, err := call(t, newUsageCommand(), "", append(flags, m.flags...)...)
		require.NoError(t, err)
		return text
	}
	assert.Contains(t, ask(), "has noted no usage in "+m.namespace)
	assert.JSONEq(t, "[]", ask("-o", "json"))
	ledger := &usage.Ledger{Client: testenv.API, Namespace: m.namespace}
	for _, daysAgo := range []int{20, 3, 0} {
		ledger.Add(usage.Entry{Pool: "ml", Run: "workflow/train", UID: "1", Busy: usage.Amounts{GPU: 3600}, Idle: usage.Amounts{GPU: 900},
			Steps: 3, ColdStartsSaved: 2})
		ledger.Add(usage.Entry{Pool: "ml", Run: "workflow/eval", UID: "2", Busy: usage.Amounts{CPU: 1}, Steps: 1})
		ledger.Add(usage.Entry{Pool: "(standby)", Idle: usage.Amounts{GPU: 1800}})
		require.NoError(t, ledger.Flush(t.Context(), time.Now().AddDate(0, 0, -daysAgo)))
	}
	assert.Regexp(t, `\nml +\(all\) +8 +4 +2.00 +0.50 +<0.01 .*\nml +workflow/train +6 +4 +2.00 .*\nml +\(1 more\) +2 .*\n\(standby\) +\(all\) +0 +0 +0 +1.00 `, ask("--runs=1"))
	var pools []cli.PoolUsage
	require.NoError(t, json.Unmarshal([]byte(ask("--days=31", "--runs=1", "-o", "json")), &pools))
	assert.Equal(t, []int{12, 2}, []int{pools[0].Steps, len(pools[0].Runs)})
	_, _, err := call(t, newUsageCommand(), "", append(m.flags, "--days=32")...)
	assert.ErrorContains(t, err, "--days must be from 1 to 31")
}

func TestControllerSplitsAClusterBetweenItsRuns(t *testing.T) {
	m := newTeam(t)
	wf := m.workflow()
	m.begin(wf, "shared", "entrypoint: x").run()
	m.begin(wf, "shared", "entrypoint: x").run()
	m.begin(nil, "shared", "entrypoint: x").run()
	m.begin(wf, "idle", "entrypoint: x").run().exit(0)
	startController(t, m.namespace, "--sweep-period=1s")
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		text, _, err := call(t, newUsageCommand(), "", append(m.flags, "-o", "json")...)
		require.NoError(c, err)
		var pools []cli.PoolUsage
		require.NoError(c, json.Unmarshal([]byte(text), &pools))
		byName := map[string]cli.PoolUsage{}
		for _, pool := range pools {
			byName[pool.Pool] = pool
		}
		shared, idle := byName["shared"], byName["idle"]
		require.Len(c, shared.Runs, 2)
		require.Len(c, idle.Runs, 1)
		assert.Equal(c, []string{"workflow/train", "workflow/train"}, []string{shared.Runs[0].Run, idle.Runs[0].Run})
		assert.InEpsilon(c, 2*shared.Runs[1].Busy.GPU, shared.Runs[0].Busy.GPU, 1e-6)
		assert.InEpsilon(c, shared.Busy.GPU, idle.Idle.GPU, 1e-6)
		assert.Zero(c, shared.Idle.GPU+idle.Busy.GPU)
	}, testenv.Patience, testenv.Tick)
}

func TestClusterThatWaitsForItsWorkersIsNeitherBusyNorIdle(t *testing.T) {
	m := newTeam(t)
	m.begin(nil, "cold", "entrypoint: x")
	var clusters rayv1.RayClusterList
	require.NoError(t, testenv.API.List(t.Context(), &clusters, client.InNamespace(m.namespace)))
	clusters.Items[0].Status.DesiredGPU = resource.MustParse("2")
	require.NoError(t, testenv.API.Status().Update(t.Context(), &clusters.Items[0]))
	testenv.SetConditions(t, &clusters.Items[0], metav1.Condition{Type: string(rayv1.HeadPodReady), Status: metav1.ConditionTrue})
	startController(t, m.namespace, "--sweep-period=1s")
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		text, _, err := call(t, newUsageCommand(), "", m.flags...)
		require.NoError(c, err)
		assert.Regexp(c, `GPU STARTING.*\n.*\ncold +terminal/\S+( +0){8} +<?0\.\d\d `, text)
	}, testenv.Patience, testenv.Tick)
}
