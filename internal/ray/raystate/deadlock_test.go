package raystate

import (
	"fmt"
	"strings"
	"testing"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"
)

func TestOnlyJobsThatWaitForEachOtherAreInADeadlock(t *testing.T) {
	each := func(format, drivers string) string {
		var items []string
		for driver := range strings.FieldsSeq(drivers) {
			items = append(items, "{"+strings.ReplaceAll(format, "$", driver)+fmt.Sprintf(", job_id: '%s'}", driver))
		}
		return "[" + strings.Join(items, ",") + "]"
	}
	const grows = "spec: {enableInTreeAutoscaling: true, workerGroupSpecs: [{maxReplicas: 2, rayStartParams: {num-cpus: '2'}, template: " +
		"{spec: {containers: [{}]}}}]}"
	const call, blocked = "task_id: c$, type: ACTOR_TASK", "task_id: p$, type: ACTOR_TASK"
	for name, c := range map[string]struct{ has, asks, waiting, running, cluster, borrower, victim string }{
		"CPUs":                       {has: "CPU: 1", asks: "CPU: 1", waiting: "03 04", borrower: "other", victim: "young"},
		"GPUs":                       {has: "GPU: 1", asks: "GPU: 1, CPU: 1", waiting: "03 04", victim: "young"},
		"actors that work meanwhile": {has: "CPU: 1", asks: "CPU: 1", waiting: "03 04", running: call, borrower: "other"},
		"actors that wait for tasks": {has: "GPU: 1", asks: "GPU: 1", waiting: "03 04", running: blocked, victim: "young"},
		"one does not wait":          {has: "GPU: 1", asks: "GPU: 1", waiting: "03"},
		"each would wait alone too":  {has: "GPU: 1", asks: "GPU: 2", waiting: "03 04"},
		"there is room":              {has: "CPU: 0.5", asks: "CPU: 1", waiting: "03 04"},
		"the cluster can grow":       {has: "CPU: 1", asks: "CPU: 1", waiting: "03 04", cluster: grows},
	} {
		ray := rayWith(t, map[string]string{
			"nodes":  "[{node_id: w, resources_total: {CPU: 2, GPU: 2}}]",
			"actors": each("actor_id: a$, class_name: Model, state: ALIVE, node_id: w, required_resources: {"+c.has+"}", "03 04"),
			"PENDING_NODE_ASSIGNMENT": each("task_id: t$, parent_task_id: p$, name: read, type: NORMAL_TASK, required_resources: {"+c.asks+"}",
				c.waiting),
			"RUNNING": each(c.running, map[bool]string{true: "03 04"}[c.running != ""]),
		})
		var cluster rayv1.RayCluster
		require.NoError(t, yaml.Unmarshal([]byte(c.cluster), &cluster))
		demand, err := ReadDemand(t.Context(), ray, Demand{})
		require.NoError(t, err)
		assert.Zero(t, demand.Deadlock(&cluster), "every task is pending for a moment")
		demand, err = ReadDemand(t.Context(), ray, demand)
		require.NoError(t, err)
		found := demand.Deadlock(&cluster)
		assert.Equal(t, [2]string{c.borrower, c.victim}, [2]string{found.Borrower, found.Victim}, name)
		if name == "GPUs" {
			assert.Equal(t, `its task "read" (1 CPU, 1 GPU) waits for GPU, which is held by the actor "Model" (1 GPU) of run busy`, found.Reason)
		}
	}
}
