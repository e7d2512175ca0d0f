package raystate

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"

	"github.com/rayshare/rayshare/internal/kuberay"
	"github.com/rayshare/rayshare/internal/ray"
)

// shape is a kind of node that a cluster has or may get.
type shape struct {
	// offers returns an amount, which is infinite if only a running node could tell.
	offers func(resource string) float64
	count  float64
	// live is set for a node that runs, which may offer what its group does not show.
	live bool
}

// capacity is the most that a cluster can have. In doubt it is too large, since a step may be ended by it.
type capacity []shape

func capacityOf(cluster *rayv1.RayCluster, nodes []ray.Node) (c capacity) {
	autoscales, workers := kuberay.Autoscales(&cluster.Spec), int32(0)
	for _, node := range nodes {
		if !node.Head {
			workers++
		}
	}
	grows := autoscales || workers < cluster.Status.DesiredWorkerReplicas
	for _, node := range nodes {
		count := 1.0
		if grows && !node.Head {
			// Its group counts it.
			count = 0
		}
		c = append(c, shape{func(name string) float64 { return node.Resources[name] }, count, true})
	}
	for _, group := range cluster.Spec.WorkerGroupSpecs {
		if pods := kuberay.MostPods(group, autoscales); grows && pods > 0 && len(group.Template.Spec.Containers) > 0 {
			c = append(c, shape{func(name string) float64 { return mayOffer(group, name) }, pods, false})
		}
	}
	return c
}

// mayOffer is infinite where Ray could find more than the group shows: any device may be an accelerator that it knows.
func mayOffer(group rayv1.WorkerGroupSpec, name string) float64 {
	pod, known := group.Template.Spec.Containers[0].Resources, kuberay.Offers(group.Template.Spec, group.RayStartParams, nil)
	var devices float64
	for resource, amount := range pod.Limits {
		if strings.Contains(string(resource), "/") {
			devices += amount.AsApproximateFloat64()
		}
	}
	switch _, named := group.Resources[name]; {
	case named, len(group.Resources) > 0 && (name == "CPU" || name == "GPU"):
	case name == "CPU", name == "GPU" && group.RayStartParams["num-gpus"] != "":
		return known[kuberay.ResourceName(name)]
	case name == "GPU" && len(pod.Claims) == 0:
		return devices
	case name != "memory" && devices == 0 && len(pod.Claims) == 0 && !strings.Contains(group.RayStartParams["resources"], name):
		return 0
	}
	return math.Inf(1)
}

// lacks says why bundles can never be placed, and what to change, or returns "".
func (c capacity) lacks(bundles []ray.Resources) string {
	for _, bundle := range bundles {
		names := slices.Sorted(maps.Keys(bundle))
		for _, name := range names {
			var most float64
			for _, s := range c {
				most = max(most, s.offers(name))
			}
			if most == 0 {
				return fmt.Sprintf("the cluster has no %s; %s", name, cure(name))
			} else if most < bundle[name] {
				return fmt.Sprintf("no node has more than %s; %s", describe(ray.Resources{name: most}), cure(name))
			}
		}
		if !slices.ContainsFunc(c, func(s shape) bool {
			return !slices.ContainsFunc(names, func(name string) bool { return s.offers(name) < bundle[name] })
		}) {
			return "no node has all of that; give one group under cluster.workers these resources together"
		}
	}
	asked := sum(bundles...)
	for _, name := range slices.Sorted(maps.Keys(asked)) {
		if total := c.most(name); total+slack < asked[name] {
			return fmt.Sprintf("the cluster can have %s in all; raise replicas or maxReplicas under cluster.workers",
				describe(ray.Resources{name: total}))
		}
	}
	return ""
}

// most returns how much of a resource all nodes together can have.
func (c capacity) most(name string) float64 {
	var total, live float64
	for _, s := range c {
		if s.live {
			live += s.offers(name)
		}
		if s.count > 0 {
			total += s.count * s.offers(name)
		}
	}
	return max(total, live)
}

func cure(resource string) string {
	switch resource {
	case "CPU":
		return "ask for less, or raise cluster.workers[].resources.limits.cpu or its rayStartParams.num-cpus"
	case "GPU":
		return "ask for less, or add nvidia.com/gpu to cluster.workers[].resources.limits"
	case "memory":
		return "ask for less, or raise cluster.workers[].resources.limits.memory"
	}
	return "correct its name, or offer it in cluster.workers[].rayStartParams.resources"
}
