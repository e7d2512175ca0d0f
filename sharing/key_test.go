package sharing

import (
	"fmt"
	"slices"
	"testing"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"pgregory.net/rapid"
)

func podWith(memory resource.Quantity) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{
		Name: "ray", Image: "rayproject/ray:2.54.0",
		Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{corev1.ResourceMemory: memory}},
	}}}}
}

func sampleRequest() Request {
	pod := podWith(resource.MustParse("1Gi"))
	group := func(name string) rayv1.WorkerGroupSpec {
		return rayv1.WorkerGroupSpec{GroupName: name, Replicas: new(int32(1)), Template: *pod.DeepCopy()}
	}
	return Request{
		Namespace: "research", Run: "run-1", Scope: ScopeLabels,
		RunLabels: map[string]string{PoolLabel: "nightly", "team": "vision", "project": "cats"},
		Spec: rayv1.RayClusterSpec{
			HeadGroupSpec: rayv1.HeadGroupSpec{Template: pod}, WorkerGroupSpecs: []rayv1.WorkerGroupSpec{group("cpu"), group("gpu")},
		},
	}
}

func hashOf(t require.TestingT, changes ...func(*Request)) string {
	request := sampleRequest()
	for _, change := range changes {
		change(&request)
	}
	key, err := NewKey(request)
	require.NoError(t, err)
	return key.Hash
}

// If this changes, steps stop sharing with the clusters that the previous release started.
func TestKeyHashIsPinned(t *testing.T) {
	assert.Equal(t, "a02ffe862b7de3b36979c8415fee6c6d7614a9d14d5d9a7fa0b44ff0b6d27c36", hashOf(t))
}

func TestKeyDecidesWhoShares(t *testing.T) {
	otherRun := func(r *Request) { r.Run = "run-2" }
	nothing := func(*Request) {}
	byTeam := func(r *Request) { r.LabelKeys = []string{"team", "project"} }
	for name, tc := range map[string]struct {
		both, second func(*Request)
		shared       bool
	}{
		"another run in the pool":     {nothing, otherRun, true},
		"a label that is not listed":  {nothing, func(r *Request) { r.RunLabels["team"] = "speech" }, true},
		"the pool, if it is not used": {byTeam, func(r *Request) { delete(r.RunLabels, PoolLabel) }, true},
		"the order of label keys":     {byTeam, func(r *Request) { r.LabelKeys = []string{"project", "team"} }, true},
		"the order of worker groups":  {nothing, func(r *Request) { slices.Reverse(r.Spec.WorkerGroupSpecs) }, true},
		"empty start parameters":      {nothing, func(r *Request) { r.Spec.HeadGroupSpec.RayStartParams = map[string]string{} }, true},
		"another step":                {nothing, func(r *Request) { r.StepID = "other" }, true},
		"another dedicated step":      {func(r *Request) { r.Scope = ScopeStep }, func(r *Request) { r.StepID = "other" }, false},
		"another maxJobs":             {nothing, func(r *Request) { r.MaxJobs = 2 }, false},
		"another queue":               {nothing, func(r *Request) { r.Queue = "research" }, false},
		"another priority":            {nothing, func(r *Request) { r.PriorityClass = "high" }, false},
		"another namespace":           {nothing, func(r *Request) { r.Namespace = "prod" }, false},
		"another pool":                {nothing, func(r *Request) { r.RunLabels[PoolLabel] = "daily" }, false},
		"another value of a label":    {byTeam, func(r *Request) { r.RunLabels["project"] = "dogs" }, false},
		"another image":               {nothing, func(r *Request) { r.Spec.HeadGroupSpec.Template.Spec.Containers[0].Image += "-gpu" }, false},
		"another size":                {nothing, func(r *Request) { r.Spec.WorkerGroupSpecs[1].Replicas = new(int32(2)) }, false},
		"another run without a pool":  {func(r *Request) { delete(r.RunLabels, PoolLabel) }, otherRun, false},
		"another run, empty pool":     {func(r *Request) { r.RunLabels[PoolLabel] = "" }, otherRun, false},
		"another run in scope run":    {func(r *Request) { r.Scope = ScopeRun }, otherRun, false},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, tc.shared, hashOf(t, tc.both) == hashOf(t, tc.both, tc.second))
		})
	}
}

func TestKeyRefusesAMissingLabel(t *testing.T) {
	request := sampleRequest()
	request.LabelKeys = []string{"team", "owner"}
	_, err := NewKey(request)
	assert.ErrorContains(t, err, `the run has no label "owner"`)
}

func TestKeyDependsOnAnAmountAndNotOnItsSpelling(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		spell := func(mebibytes int64) func(*Request) {
			text := rapid.SampledFrom([]string{
				fmt.Sprint(mebibytes, "Mi"), fmt.Sprint(mebibytes<<10, "Ki"), fmt.Sprint(mebibytes << 20), fmt.Sprint(mebibytes<<20, "000m"),
			}).Draw(t, "spelling")
			return func(r *Request) { r.Spec.WorkerGroupSpecs[0].Template = podWith(resource.MustParse(text)) }
		}
		a := rapid.Int64Range(1, 1<<20).Draw(t, "amount")
		b := a + rapid.Int64Range(0, 1).Draw(t, "difference")
		assert.Equal(t, a == b, hashOf(t, spell(a)) == hashOf(t, spell(b)))
	})
}
