package kueue

import (
	"testing"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kueuev1 "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/pkg/controller/constants"

	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m, testenv.Kueue) }

// addWorkload returns the cluster that the new Workload stands for.
func addWorkload(t *testing.T, namespace, name string, status kueuev1.WorkloadStatus) *rayv1.RayCluster {
	workload := &kueuev1.Workload{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{constants.JobUIDLabel: name}},
		Spec: kueuev1.WorkloadSpec{QueueName: "q", PodSets: []kueuev1.PodSet{{
			Name: "head", Count: 1, Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "ray"}}}},
		}}},
	}
	require.NoError(t, testenv.API.Create(t.Context(), workload))
	workload.Status = status
	require.NoError(t, testenv.API.Status().Update(t.Context(), workload))
	return &rayv1.RayCluster{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(name), Labels: Labels("q", "")}}
}

func denied(condition, message string, at time.Time) kueuev1.WorkloadStatus {
	return kueuev1.WorkloadStatus{Conditions: []metav1.Condition{
		{Type: condition, Status: metav1.ConditionFalse, Reason: "Pending", Message: message, LastTransitionTime: metav1.NewTime(at)},
	}}
}

func TestPreemptionIsSeenAfterTheClusterIsAdmittedAgain(t *testing.T) {
	readmitted := time.Now()
	cluster := addWorkload(t, testenv.Namespace(t), "victim",
		denied(kueuev1.WorkloadEvicted, "Previously: Preempted to accommodate a workload", readmitted))
	eviction, err := Eviction(t.Context(), testenv.API, cluster, readmitted.Add(-time.Minute))
	require.NoError(t, err)
	assert.Contains(t, eviction, "preempted by Kueue")

	eviction, err = Eviction(t.Context(), testenv.API, cluster, readmitted.Add(time.Minute))
	require.NoError(t, err)
	assert.Empty(t, eviction, "a job that came afterwards was not hit")
}

func TestOtherPeoplesMalformedObjectsHideNothing(t *testing.T) {
	const needsCPU = "insufficient unused quota for cpu in flavor spot"
	namespace := testenv.Namespace(t)
	// The quantity fits the CRDs' pattern, and Go's type refuses it.
	for _, object := range testenv.Objects(t, `
{apiVersion: kueue.x-k8s.io/v1beta2, kind: Workload, metadata: {name: broken},
  spec: {podSets: [{count: 1, template: {spec: {containers: [{name: a, resources: {limits: {cpu: "1e1.5"}}}]}}}]}}
`) {
		object.SetNamespace(namespace)
		require.NoError(t, testenv.API.Create(t.Context(), object))
	}
	waiting := addWorkload(t, namespace, "waiting", denied(kueuev1.WorkloadQuotaReserved, needsCPU, time.Now()))

	changed := make(chan struct{}, 1)
	watched, err := kube.Watch(t.Context(), testenv.API, kube.Nudge(changed), kube.Source{Kind: &kueuev1.Workload{}, Trim: Trim})
	require.NoError(t, err)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		wait, err := Wait(t.Context(), watched, waiting)
		assert.NoError(c, err)
		assert.Contains(c, wait, needsCPU)
		assert.NotEmpty(c, changed, "the watch delivers events")
	}, testenv.Patience, testenv.Tick)
}
