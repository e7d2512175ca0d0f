package queueing

import (
	"testing"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/pkg/controller/constants"

	"github.com/rayshare/rayshare/internal/lib/kube"
	"github.com/rayshare/rayshare/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m, testenv.Kueue) }

// newQueue returns a namespace whose LocalQueue "q" draws on a ClusterQueue of the namespace's name.
func newQueue(t *testing.T, cohort string) string {
	namespace := testenv.Namespace(t)
	clusterQueue := &kueue.ClusterQueue{ObjectMeta: metav1.ObjectMeta{Name: namespace}, Spec: kueue.ClusterQueueSpec{CohortName: kueue.CohortReference(cohort)}}
	require.NoError(t, testenv.API.Create(t.Context(), clusterQueue))
	clusterQueue.Status.PendingWorkloads = 1
	require.NoError(t, testenv.API.Status().Update(t.Context(), clusterQueue))
	require.NoError(t, testenv.API.Create(t.Context(), &kueue.LocalQueue{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "q"}, Spec: kueue.LocalQueueSpec{ClusterQueue: kueue.ClusterQueueReference(namespace)},
	}))
	return namespace
}

// addWorkload returns the cluster that the new Workload stands for.
func addWorkload(t *testing.T, namespace, name string, status kueue.WorkloadStatus) *rayv1.RayCluster {
	workload := &kueue.Workload{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{constants.JobUIDLabel: name}},
		Spec: kueue.WorkloadSpec{QueueName: "q", PodSets: []kueue.PodSet{{
			Name: "head", Count: 1, Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "ray"}}}},
		}}},
	}
	require.NoError(t, testenv.API.Create(t.Context(), workload))
	workload.Status = status
	require.NoError(t, testenv.API.Status().Update(t.Context(), workload))
	return &rayv1.RayCluster{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(name), Labels: Labels("q", "")}}
}

func denied(condition, message string, at time.Time) kueue.WorkloadStatus {
	return kueue.WorkloadStatus{Conditions: []metav1.Condition{
		{Type: condition, Status: metav1.ConditionFalse, Reason: "Pending", Message: message, LastTransitionTime: metav1.NewTime(at)},
	}}
}

func TestRivalIsWorkThatOurQuotaWouldHelp(t *testing.T) {
	const needsCPU = "couldn't assign flavors to pod set head: insufficient unused quota for cpu in flavor spot, 1 more needed"
	for name, tc := range map[string]struct {
		ourCohort, theirCohort, message string
		pending                         bool
	}{
		"in the cohort":     {"a", "a", needsCPU, true},
		"in another cohort": {"b", "c", needsCPU, false},
		"in no cohort":      {"", "", needsCPU, false},
		"another resource":  {"d", "d", "insufficient unused quota for nvidia.com/gpu in flavor spot, 1 more needed", false},
		"another flavor":    {"e", "e", "insufficient unused quota for cpu in flavor reserved, 1 more needed", false},
		"never fits":        {"f", "f", "insufficient quota for cpu in flavor spot, current podset request (99) > maximum capacity (8)", false},
	} {
		t.Run(name, func(t *testing.T) {
			ours, theirs := newQueue(t, tc.ourCohort), newQueue(t, tc.theirCohort)
			cluster := addWorkload(t, ours, "idle", kueue.WorkloadStatus{Admission: &kueue.Admission{
				ClusterQueue: kueue.ClusterQueueReference(ours),
				PodSetAssignments: []kueue.PodSetAssignment{{
					Name: "head", Flavors: map[corev1.ResourceName]kueue.ResourceFlavorReference{"cpu": "spot"},
					ResourceUsage: corev1.ResourceList{"cpu": resource.MustParse("2")},
				}},
			}})
			addWorkload(t, theirs, "waiting", denied(kueue.WorkloadQuotaReserved, tc.message, time.Now()))
			pending, err := PendingWorkload(t.Context(), testenv.API, cluster)
			require.NoError(t, err)
			assert.Equal(t, tc.pending, pending != "", pending)
		})
	}
}

func TestPreemptionIsSeenAfterTheClusterIsAdmittedAgain(t *testing.T) {
	readmitted := time.Now()
	cluster := addWorkload(t, newQueue(t, ""), "victim", denied(kueue.WorkloadEvicted, "Previously: Preempted to accommodate a workload", readmitted))
	eviction, err := Eviction(t.Context(), testenv.API, cluster, readmitted.Add(-time.Minute))
	require.NoError(t, err)
	assert.Contains(t, eviction, "preempted by Kueue")

	eviction, err = Eviction(t.Context(), testenv.API, cluster, readmitted.Add(time.Minute))
	require.NoError(t, err)
	assert.Empty(t, eviction, "a job that came afterwards was not hit")
}

func TestOtherPeoplesMalformedObjectsHideNothing(t *testing.T) {
	const needsCPU = "insufficient unused quota for cpu in flavor spot"
	namespace := newQueue(t, "")
	// The quantity fits the CRDs' pattern, and Go's type refuses it.
	for _, object := range testenv.Objects(t, `
{apiVersion: kueue.x-k8s.io/v1beta2, kind: Workload, metadata: {name: broken},
  spec: {podSets: [{count: 1, template: {spec: {containers: [{name: a, resources: {limits: {cpu: "1e1.5"}}}]}}}]}}
---
{apiVersion: kueue.x-k8s.io/v1beta2, kind: ClusterQueue, metadata: {name: broken},
  spec: {resourceGroups: [{coveredResources: [cpu], flavors: [{name: spot, resources: [{name: cpu, nominalQuota: "1e1.5"}]}]}]}}`) {
		object.SetNamespace(namespace)
		require.NoError(t, testenv.API.Create(t.Context(), object))
	}
	idle := addWorkload(t, namespace, "idle", kueue.WorkloadStatus{Admission: &kueue.Admission{
		ClusterQueue: kueue.ClusterQueueReference(namespace),
		PodSetAssignments: []kueue.PodSetAssignment{{
			Name: "head", Flavors: map[corev1.ResourceName]kueue.ResourceFlavorReference{"cpu": "spot"},
			ResourceUsage: corev1.ResourceList{"cpu": resource.MustParse("2")},
		}},
	}})
	waiting := addWorkload(t, namespace, "waiting", denied(kueue.WorkloadQuotaReserved, needsCPU, time.Now()))
	pending, err := PendingWorkload(t.Context(), testenv.API, idle)
	assert.NoError(t, err)
	assert.Equal(t, "Workload "+namespace+"/waiting", pending)

	changed := make(chan struct{}, 1)
	watched, err := kube.Watch(t.Context(), testenv.API, namespace, map[client.Object]cache.ByObject{&kueue.Workload{}: {Transform: Trim}}, kube.Nudge(changed))
	require.NoError(t, err)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		wait, err := Wait(t.Context(), watched, waiting)
		assert.NoError(c, err)
		assert.Contains(c, wait, needsCPU)
		assert.NotEmpty(c, changed, "the watch delivers events")
	}, testenv.Patience, testenv.Tick)
}
