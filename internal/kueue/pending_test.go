package kueue

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"testing"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rayshare/rayshare/internal/testenv"
)

// store creates Kueue's objects with their status. $N stands for the namespace, which keeps the names of tests apart.
func store(t *testing.T, namespace string, manifests ...string) {
	for _, manifest := range manifests {
		object := testenv.Objects(t, "{apiVersion: kueue.x-k8s.io/v1beta2, "+strings.ReplaceAll(manifest, "$N", namespace)+"}")[0]
		object.SetNamespace(namespace)
		status := object.Object["status"]
		require.NoError(t, testenv.API.Create(t.Context(), object))
		if object.Object["status"] = status; status != nil {
			require.NoError(t, testenv.API.Status().Update(t.Context(), object))
		}
	}
}

func quotaOf(cpu string) string {
	return "resourceGroups: [{coveredResources: [cpu, gpu], flavors: [{name: $N, resources: [{name: cpu, " + cpu +
		"}, {name: gpu, nominalQuota: 1}]}]}]"
}

func clusterQueue(name, cohort, cpu string, usedCPU, usedGPU int) string {
	if cohort != "" {
		cohort = "cohortName: $N-" + cohort + ", "
	}
	return fmt.Sprintf(`kind: ClusterQueue, metadata: {name: $N-%s}, spec: {%s%s},
  status: {pendingWorkloads: 1, flavorsReservation: [{name: $N, resources: [{name: cpu, total: %d}, {name: gpu, total: %d}]}]}`, name, cohort, quotaOf(cpu), usedCPU, usedGPU)
}

// Our cluster holds two CPUs in the queue "ours". No message says anything.
func TestRivalIsWorkThatOurQuotaWouldHelp(t *testing.T) {
	full, empty := clusterQueue("ours", "a", "nominalQuota: 4", 4, 1), clusterQueue("theirs", "a", "nominalQuota: 0", 0, 1)
	for name, tc := range map[string]struct {
		objects              []string
		queue, requests, pod string
		flavor               string
		pending, contends    bool
	}{
		"in our queue":      {objects: []string{clusterQueue("ours", "", "nominalQuota: 4", 4, 0)}, queue: "ours", pending: true},
		"in the cohort":     {objects: []string{full, empty}, pending: true},
		"in another cohort": {objects: []string{full, clusterQueue("theirs", "b", "nominalQuota: 1", 1, 0)}},
		"in no cohort": {objects: []string{clusterQueue("ours", "", "nominalQuota: 4", 4, 0),
			clusterQueue("theirs", "", "nominalQuota: 1", 1, 0)}},
		"has room": {contends: true, objects: []string{clusterQueue("ours", "a", "nominalQuota: 4", 2, 0), empty}},
		"lacks only GPUs": {contends: true, objects: []string{clusterQueue("ours", "a", "nominalQuota: 4", 2, 1), empty},
			requests: "cpu: 1, gpu: 1"},
		"never fits":           {objects: []string{full, empty}, requests: "cpu: 5"},
		"never gets its GPUs":  {objects: []string{full, empty}, requests: "cpu: 1, gpu: 3"},
		"asks for the unknown": {objects: []string{full, empty}, requests: "cpu: 1, tpu: 1"},
		"may not borrow": {contends: true,
			objects: []string{full, clusterQueue("theirs", "a", "nominalQuota: 1, borrowingLimit: 0", 1, 0)}},
		"we may not lend": {contends: true, objects: []string{clusterQueue("ours", "a", "nominalQuota: 4, lendingLimit: 0", 4, 0),
			clusterQueue("theirs", "a", "nominalQuota: 1", 1, 0)}},
		"we have borrowed": {objects: []string{clusterQueue("ours", "a", "nominalQuota: 0", 2, 0),
			clusterQueue("theirs", "a", "nominalQuota: 2, borrowingLimit: 0", 0, 0)}, pending: true},
		"wants other nodes": {objects: []string{full, empty}, flavor: "nodeLabels: {kind: spot}", pod: "nodeSelector: {kind: reserved}"},
		"minds the taint":   {objects: []string{full, empty}, flavor: "nodeTaints: [{key: spot, effect: NoSchedule}]"},
		"tolerates the taint": {objects: []string{full, empty}, flavor: "nodeTaints: [{key: spot, effect: NoSchedule}]",
			pod: "tolerations: [{operator: Exists}]", pending: true},
		"beside a broken queue": {objects: []string{full, empty, `kind: ClusterQueue, metadata: {name: $N}, spec: {` +
			quotaOf(`nominalQuota: "1e1.5"`) + "}"}, pending: true},
		"under a parent that has the quota": {pending: true, objects: []string{
			clusterQueue("ours", "a", "nominalQuota: 0", 2, 0), clusterQueue("theirs", "b", "nominalQuota: 0", 0, 0),
			"kind: Cohort, metadata: {name: $N-a}, spec: {parentName: $N-root}", "kind: Cohort, metadata: {name: $N-b}, spec: {parentName: $N-root}",
			"kind: Cohort, metadata: {name: $N-root}, spec: {" + quotaOf("nominalQuota: 2") + "}",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			namespace := testenv.Namespace(t)
			store(t, namespace, append(tc.objects,
				"kind: ResourceFlavor, metadata: {name: $N}, spec: {"+tc.flavor+"}",
				"kind: LocalQueue, metadata: {name: q}, spec: {clusterQueue: $N-"+cmp.Or(tc.queue, "theirs")+"}",
				`kind: Workload, metadata: {name: idle, labels: {kueue.x-k8s.io/job-uid: idle}}, spec: {podSets: [{name: a, count: 1, template: {}}]},
  status: {admission: {clusterQueue: $N-ours, podSetAssignments: [{name: a, flavors: {cpu: $N}, resourceUsage: {cpu: 2}}]}}`,
				// The quantity fits the CRD's pattern, and Go's type refuses it.
				`kind: Workload, metadata: {name: broken}, spec: {podSets: [{count: 1, template: {spec: {containers: [{name: a, resources: {limits: {cpu: "1e1.5"}}}]}}}]}`,
				`kind: Workload, metadata: {name: waiting}, spec: {queueName: q, podSets: [{name: a, count: 1, template: {spec: {containers: [], `+tc.pod+`}}}]},
  status: {resourceRequests: [{name: a, resources: {`+cmp.Or(tc.requests, "cpu: 1")+`}}],
    conditions: [{type: QuotaReserved, status: "False", reason: Any, message: "", lastTransitionTime: "2026-01-01T00:00:00Z"}]}`)...)
			cluster := &rayv1.RayCluster{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, UID: "idle", Labels: Labels("q", "")}}
			all, none := func(context.Context, metav1.Object) bool { return true }, func(context.Context, metav1.Object) bool { return false }
			spared, err := PendingWorkload(t.Context(), testenv.API, cluster, all)
			require.NoError(t, err)
			assert.Empty(t, spared)
			store(t, namespace, "kind: LocalQueue, metadata: {name: default}, spec: {clusterQueue: $N-ours}")
			standby := headWith(namespace, "1")
			standby.Spec.HeadGroupSpec.Template.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
			room, _, err := SpareRoom(t.Context(), testenv.API, standby, none)
			require.NoError(t, err)
			assert.Equal(t, tc.pending || tc.contends, room == 0, "a standby stays away")
			pending, err := PendingWorkload(t.Context(), testenv.API, cluster, none)
			require.NoError(t, err)
			assert.Equal(t, map[bool]string{true: "Workload " + namespace + "/waiting"}[tc.pending], pending)
		})
	}
}

func headWith(namespace, cpu string) *rayv1.RayCluster {
	cluster := &rayv1.RayCluster{ObjectMeta: metav1.ObjectMeta{Namespace: namespace}}
	cluster.Spec.HeadGroupSpec.Template.Spec.Containers =
		[]corev1.Container{{Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{"cpu": resource.MustParse(cpu)}}}}
	return cluster
}

// The other queue has borrowed three of our eight CPUs.
func TestSpareRoomMakesKueuePreemptNothing(t *testing.T) {
	namespace := testenv.Namespace(t)
	store(t, namespace, "kind: LocalQueue, metadata: {name: default}, spec: {clusterQueue: $N-ours}",
		clusterQueue("theirs", "a", "nominalQuota: 0", 3, 0),
		strings.Replace(clusterQueue("ours", "a", "nominalQuota: 8", 0, 0), "spec: {", "spec: {preemption: {reclaimWithinCohort: Any}, ", 1))
	for cpu, want := range map[string]int{"2": 2, "5": 1, "6": 0} {
		room, why, err := SpareRoom(t.Context(), testenv.API, headWith(namespace, cpu), nil)
		require.NoError(t, err)
		assert.Equal(t, []any{want, want == 0}, []any{room, strings.Contains(why, "would preempt")}, cpu)
	}
	misspelled := headWith(namespace, "1")
	misspelled.Labels = Labels("absent", "")
	_, _, err := SpareRoom(t.Context(), testenv.API, misspelled, nil)
	assert.ErrorContains(t, err, "there is no LocalQueue absent")
}
