package telemetry

import (
	"fmt"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rayshare/rayshare/sharing"
)

func TestUsageHasBoundedSeriesAndLosesNothing(t *testing.T) {
	registry, now := prometheus.NewRegistry(), time.Now()
	r := NewMetrics(registry).Reporter("team", nil, nil)
	cluster := &rayv1.RayCluster{Status: rayv1.RayClusterStatus{
		DesiredGPU: resource.MustParse("2"), Conditions: []metav1.Condition{{Type: string(rayv1.HeadPodReady), Status: metav1.ConditionTrue}},
	}}
	charge := func(sharedBy map[string]string) {
		r.charge(cluster, sharing.Description{Decision: sharing.Decision{State: sharing.StateBusy}, SharedBy: sharedBy, Profile: "gpu"}, now,
			5*time.Second)
	}
	byPool := func() map[string]float64 {
		families, err := registry.Gather()
		require.NoError(t, err)
		sums := map[string]float64{}
		for _, family := range families {
			for _, metric := range family.GetMetric() {
				if family.GetName() == "rayshare_resource_seconds_total" {
					sums[metric.GetLabel()[1].GetValue()] += metric.GetCounter().GetValue()
				}
			}
		}
		return sums
	}
	for i := range maxAccounts + 3 {
		charge(map[string]string{sharing.PoolLabel: fmt.Sprint("branch-", i)})
	}
	assert.Len(t, byPool(), maxAccounts+1)
	assert.Subset(t, byPool(), map[string]float64{"branch-0": 10, "(other)": 30})

	now = now.Add(accountLifetime)
	r.closeUnusedAccounts(now)
	charge(nil)
	charge(map[string]string{"team": "a", "project": "b"})
	assert.Equal(t, map[string]float64{"(none)": 10, "project=b,team=a": 10}, byPool())
}
