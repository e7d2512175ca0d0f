package spec

import (
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/rayshare/rayshare/internal/kuberay"
	"github.com/rayshare/rayshare/sharing"
)

// Needs are amounts of Ray's resources, by name.
type Needs map[string]resource.Quantity

// Amounts leaves out those that are 0, as a step may say to be rid of its profile's.
func (n Needs) Amounts() (amounts sharing.Amounts) {
	for name, amount := range n {
		if amount.Sign() > 0 {
			amounts = amounts.Plus(sharing.Amounts{kuberay.ResourceName(name): amount.AsApproximateFloat64()})
		}
	}
	return amounts
}

// TakesTurns reports whether the step may have to wait for others to end.
func (s SharingSpec) TakesTurns() bool { return s.MaxJobs != nil || len(s.Needs.Amounts()) > 0 }

// Capacity returns the most that the cluster can have. An amount is infinite if only a running node could tell.
func (c ClusterSpec) Capacity() sharing.Amounts {
	// Validation reports a spec that cannot be read.
	cluster, _ := c.RayClusterSpec()
	total := kuberay.Offers(cluster.HeadGroupSpec.Template.Spec, cluster.HeadGroupSpec.RayStartParams, cluster.HeadGroupSpec.Resources)
	for _, group := range cluster.WorkerGroupSpecs {
		pods := kuberay.MostPods(group, kuberay.Autoscales(&cluster))
		for name, amount := range kuberay.Offers(group.Template.Spec, group.RayStartParams, group.Resources) {
			if pods > 0 {
				total[name] += pods * amount
			}
		}
	}
	return total
}
