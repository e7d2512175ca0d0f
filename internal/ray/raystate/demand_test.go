package raystate

import (
	"net/http"
	"net/http/httptest"
	"path"
	"testing"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/rayshare/rayshare/internal/ray"
)

const twoCPUs = "[{is_head_node: true}, {resources_total: {CPU: 2, memory: 1073741824}}]"

// rayWith answers the state API from lists in YAML, by kind or by the state of tasks.
// Driver 01 is the step's, 02 has ended, and the others run.
func rayWith(t *testing.T, lists map[string]string) ray.Client {
	jobs := map[string]string{
		"01": "{submission_id: own, status: RUNNING}",
		"02": "{submission_id: old, status: SUCCEEDED, metadata: {rayshare.dev/run: early}}",
		"03": "{submission_id: other, status: RUNNING, metadata: {rayshare.dev/run: busy}}",
		"04": "{submission_id: young, status: RUNNING, start_time: 1, metadata: {rayshare.dev/run: late}}",
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		kind := path.Base(request.URL.Path)
		if kind == "tasks" {
			kind = request.URL.Query().Get("filter_values")
		}
		answer, isJob := jobs[kind]
		if !isJob {
			answer = "{data: {result: {result: " + lists[kind] + "}}}"
		}
		text, err := yaml.YAMLToJSON([]byte(answer))
		assert.NoError(t, err)
		_, _ = w.Write(text)
	}))
	t.Cleanup(server.Close)
	return ray.Client{URL: server.URL}
}

func stallOf(t *testing.T, cluster string, lists map[string]string) (first, second Stall) {
	var object rayv1.RayCluster
	require.NoError(t, yaml.Unmarshal([]byte(cluster), &object))
	lists["nodes"] = twoCPUs
	dashboard, job := rayWith(t, lists), ray.Job{ID: "own", DriverID: "01"}
	demand, err := ReadDemand(t.Context(), dashboard, Demand{})
	require.NoError(t, err)
	first = demand.StallOf(job, &object)
	demand, err = ReadDemand(t.Context(), dashboard, demand)
	require.NoError(t, err)
	return first, demand.StallOf(job, &object)
}

func task(driver, resources string) string {
	return "[{task_id: t" + driver + ", name: fit, type: NORMAL_TASK, job_id: '" + driver + "', required_resources: " + resources + "}]"
}

func TestOnlyWhatNoNodeCanEverOfferIsHopeless(t *testing.T) {
	growing := func(group string) string {
		return "spec: {enableInTreeAutoscaling: true, workerGroupSpecs: [{maxReplicas: 2, " + group + "}]}"
	}
	const pod = "template: {spec: {containers: [{resources: {limits: {cpu: 4, nvidia.com/gpu: 1}}}]}}"
	const plain = "template: {spec: {containers: [{resources: {limits: {cpu: 4}}}]}}"
	for _, c := range []struct{ cluster, asks, lack string }{
		{"", "{GPU: 1}", "the cluster has no GPU; ask for less, or add nvidia.com/gpu"},
		{"", "{CPU: 3}", "no node has more than 2 CPU"},
		{"", "{memory: 4294967296}", "no node has more than 1 GiB of memory"},
		{"", "{CPU: 2}", ""},
		{"", "{GPU_group_ab: 1}", ""},
		{"", "{'node:__internal_implicit_resource_app:D': 0.5}", ""},
		{growing("rayStartParams: {num-cpus: '0'}, " + plain), "{CPU: 2}", ""},
		{growing(pod), "{GPU: 1, CPU: 4, 'accelerator_type:A100': 0.001}", ""},
		{growing(pod), "{GPU: 2}", "no node has more than 1 GPU"},
		{growing("rayStartParams: {num-gpus: '2'}, " + pod), "{GPU: 2}", ""},
		{growing(plain), "{licence: 1}", "the cluster has no licence"},
		{growing(`rayStartParams: {resources: '"{\"licence\": 1}"'}, ` + plain), "{licence: 1}", ""},
		{"{status: {desiredWorkerReplicas: 2}, spec: {workerGroupSpecs: [{replicas: 1, " + pod + "}]}}", "{GPU: 1}", ""},
	} {
		stall, _ := stallOf(t, c.cluster, map[string]string{"PENDING_NODE_ASSIGNMENT": task("01", c.asks)})
		assert.Equal(t, c.lack != "", stall.Hopeless, c)
		assert.Contains(t, stall.Reason, c.lack, c)
	}
	stall, _ := stallOf(t, "",
		map[string]string{"placement_groups": "[{state: PENDING, creator_job_id: '01', bundles: [{unit_resources: {CPU: 2}}, {unit_resources: " +
			"{CPU: 1}}]}]"})
	assert.Contains(t, stall.Reason, "its placement group (3 CPU) can never be placed: the cluster can have 2 CPU in all")
	stall, _ = stallOf(t, "", map[string]string{"PENDING_NODE_ASSIGNMENT": task("03", "{GPU: 1}")})
	assert.Zero(t, stall, "it is another job's")
}

func TestWaitNamesWhoHoldsTheResources(t *testing.T) {
	actor := func(driver string) string {
		return "[{state: ALIVE, name: model, is_detached: true, job_id: '" + driver + "', required_resources: {CPU: 2}}]"
	}
	for holder, lists := range map[string]map[string]string{
		`detached actor "model" (2 CPU), which run early has left`: {"actors": actor("02")},
		"job other of run busy":                  {"RUNNING": task("03", "{CPU: 2}")},
		`its own detached actor "model" (2 CPU)`: {"actors": actor("01")},
		"":                                       {"RUNNING": task("01", "{CPU: 2}")},
	} {
		lists["PENDING_NODE_ASSIGNMENT"] = task("01", "{CPU: 1}")
		first, second := stallOf(t, "", lists)
		assert.Zero(t, first, "every task is pending for a moment")
		if holder != "" {
			holder = `its task "fit" (1 CPU) waits: the cluster has 2 CPU, held by ` + holder
		}
		assert.Equal(t, Stall{Reason: holder, Waits: true}, second)
	}
}

func TestActorsThatRaysLibrariesShareAreNoLeftovers(t *testing.T) {
	inventory, err := ReadInventory(t.Context(), rayWith(t, map[string]string{"actors": `[
		{name: model, ray_namespace: app, is_detached: true}, {name: own, ray_namespace: app},
		{name: datasets_stats_actor, ray_namespace: _dataset_stats_actor, is_detached: true},
		{name: a, ray_namespace: AutoscalingRequester, is_detached: true},
		{name: SERVE_CONTROLLER_ACTOR, ray_namespace: serve, is_detached: true},
		{name: "SERVE_REPLICA::hello#D#1", ray_namespace: serve, required_resources: {CPU: 1}}, {name: "SERVE_REPLICA::hello#D#2", ray_namespace: serve, required_resources: {CPU: 1}}]`}), "")
	require.NoError(t, err)
	var names []string
	for _, thing := range inventory.Detached() {
		names = append(names, thing.String())
	}
	assert.Equal(t, []string{`Serve application "hello" (2 CPU)`, `detached actor "model"`}, names)
}
