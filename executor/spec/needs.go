package spec

import (
	"cmp"
	"encoding/json"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/rayshare/rayshare/internal/lib/strict"
	"github.com/rayshare/rayshare/sharing"
)

// Needs are amounts of Ray's resources, by name.
type Needs map[string]resource.Quantity

// Amounts leaves out those that are 0, as a step may say to be rid of its profile's.
func (n Needs) Amounts() (amounts sharing.Amounts) {
	for name, amount := range n {
		if amount.Sign() > 0 {
			amounts = amounts.Plus(sharing.Amounts{ownName(name): amount.AsApproximateFloat64()})
		}
	}
	return amounts
}

var builtInResources = []string{"cpu", "gpu", "memory"}

// ownName takes Ray's CPU and GPU too.
func ownName(name string) string {
	if lower := strings.ToLower(name); slices.Contains(builtInResources, lower) {
		return lower
	}
	return name
}

// TakesTurns reports whether the step may have to wait for others to end.
func (s SharingSpec) TakesTurns() bool { return s.MaxJobs != nil || len(s.Needs.Amounts()) > 0 }

// Capacity returns the most that the cluster can have. An amount is infinite if only a running node could tell.
func (c ClusterSpec) Capacity() sharing.Amounts {
	// Validation reports a spec that cannot be read.
	cluster, _ := c.RayClusterSpec()
	total := offers(cluster.HeadGroupSpec.Template.Spec, cluster.HeadGroupSpec.RayStartParams, cluster.HeadGroupSpec.Resources)
	for _, group := range cluster.WorkerGroupSpecs {
		pods := podsOf(group, ptr.Deref(cluster.EnableInTreeAutoscaling, false))
		for name, amount := range offers(group.Template.Spec, group.RayStartParams, group.Resources) {
			if pods > 0 {
				total[name] += pods * amount
			}
		}
	}
	return total
}

func podsOf(group rayv1.WorkerGroupSpec, autoscales bool) float64 {
	replicas := max(ptr.Deref(group.Replicas, 0), ptr.Deref(group.MinReplicas, 0))
	if autoscales {
		replicas = ptr.Deref(group.MaxReplicas, math.MaxInt32)
	}
	return float64(replicas) * float64(max(group.NumOfHosts, 1))
}

// kubeRaysGPU matches the limits that KubeRay counts as GPUs.
var kubeRaysGPU = regexp.MustCompile(`gpu$|^nvidia\.com/mig-\d+g\.\d+gb$`)

// offers follows how KubeRay starts a pod's Ray.
func offers(pod corev1.PodSpec, startParams, named map[string]string) sharing.Amounts {
	var own corev1.ResourceRequirements
	if len(pod.Containers) > 0 {
		own = pod.Containers[0].Resources
	}
	amounts := sharing.Amounts{}
	// KubeRay pastes it into a shell line, so it is quoted.
	_ = json.Unmarshal([]byte(strings.ReplaceAll(strings.Trim(startParams["resources"], `"'`), `\"`, `"`)), &amounts)
	amounts["cpu"] = cmp.Or(math.Ceil(own.Limits.Cpu().AsApproximateFloat64()), math.Ceil(own.Requests.Cpu().AsApproximateFloat64()), math.Inf(1))
	amounts["memory"] = cmp.Or(own.Limits.Memory().AsApproximateFloat64(), math.Inf(1))
	for name, amount := range own.Limits {
		if kubeRaysGPU.MatchString(string(name)) {
			amounts["gpu"] += amount.AsApproximateFloat64()
		}
	}
	for name, parameter := range map[string]string{"cpu": "num-cpus", "gpu": "num-gpus", "memory": "memory"} {
		if given, err := strconv.ParseFloat(startParams[parameter], 64); err == nil {
			amounts[name] = given
		}
	}
	for name, text := range named {
		if given, err := resource.ParseQuantity(text); err == nil {
			amounts[ownName(name)] = given.AsApproximateFloat64()
		}
	}
	return amounts
}

// ValidateNeeds refuses a step that would wait for ever, or for nothing.
func (s *Spec) ValidateNeeds() field.ErrorList {
	if len(s.Sharing.Needs) == 0 || s.Cluster.Existing != "" {
		return nil
	}
	var errs Errors
	capacity := s.Cluster.Capacity()
	for _, written := range slices.Sorted(maps.Keys(s.Sharing.Needs)) {
		at, name, amount := field.NewPath("sharing", "needs").Key(written), ownName(written), s.Sharing.Needs[written]
		switch has := capacity[name]; {
		case amount.Sign() <= 0:
			errs.AddIf(amount.Sign() < 0, at, "must not be negative")
		case math.IsInf(has, 1):
			errs.AddIf(true, at, "cannot be counted, since a pod does not say how much it has; set resources.limits.%s for the head and each group of workers", name)
		case has == 0 && !slices.Contains(builtInResources, name):
			errs.AddIf(true, at, "the cluster has none; offer it in rayStartParams.resources, or correct its name: %s",
				strict.Suggest(name, append(slices.Collect(maps.Keys(capacity)), "gpu")))
		default:
			errs.AddIf(!sharing.Amounts{name: amount.AsApproximateFloat64()}.Within(capacity), at, "is more than the cluster can ever have, which is %s; ask for less, or add workers",
				sharing.Amounts{name: has})
		}
	}
	return field.ErrorList(errs)
}
