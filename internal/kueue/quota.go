package kueue

import (
	"context"
	"maps"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	kueuev1 "sigs.k8s.io/kueue/apis/kueue/v1beta2"
)

// quota is what the ClusterQueues of one tree of cohorts have and use. Kueue has no field that tells a Workload
// which waits for room from one that can never fit, so that is worked out from these.
type quota struct {
	queues  map[kueuev1.ClusterQueueReference]*kueuev1.ClusterQueue
	cohorts []kueuev1.Cohort
	flavors map[kueuev1.ResourceFlavorReference]kueuev1.ResourceFlavorSpec
}

// share is one resource in one flavor.
type share struct {
	flavor   kueuev1.ResourceFlavorReference
	resource corev1.ResourceName
}

// readQuota returns the tree that a ClusterQueue belongs to, or nil if none of its queues matters.
func readQuota(ctx context.Context, reader client.Reader, name kueuev1.ClusterQueueReference,
	matters func(*kueuev1.ClusterQueue) bool) (*quota, error) {
	queues, err := list[kueuev1.ClusterQueue](ctx, reader, clusterQueues)
	own := slices.IndexFunc(queues, func(queue kueuev1.ClusterQueue) bool { return queue.Name == string(name) })
	if err != nil || own < 0 {
		return nil, err
	}
	q := &quota{queues: map[kueuev1.ClusterQueueReference]*kueuev1.ClusterQueue{name: &queues[own]},
		flavors: map[kueuev1.ResourceFlavorReference]kueuev1.ResourceFlavorSpec{}}
	if cohort := queues[own].Spec.CohortName; cohort != "" {
		all, err := list[kueuev1.Cohort](ctx, reader, cohorts)
		if err != nil {
			return nil, err
		}
		root := rootOf(cohort, all)
		for i := range queues {
			if rootOf(queues[i].Spec.CohortName, all) == root {
				q.queues[kueuev1.ClusterQueueReference(queues[i].Name)] = &queues[i]
			}
		}
		q.cohorts = slices.DeleteFunc(slices.Clone(all), func(other kueuev1.Cohort) bool {
			return rootOf(kueuev1.CohortReference(other.Name), all) != root
		})
	}
	if !slices.ContainsFunc(slices.Collect(maps.Values(q.queues)), matters) {
		return nil, nil
	}
	flavors, err := list[kueuev1.ResourceFlavor](ctx, reader, resourceFlavors)
	for _, flavor := range flavors {
		q.flavors[kueuev1.ResourceFlavorReference(flavor.Name)] = flavor.Spec
	}
	return q, err
}

// rootOf ends after as many steps as there are cohorts, since Kueue stores a cycle too.
func rootOf(name kueuev1.CohortReference, all []kueuev1.Cohort) kueuev1.CohortReference {
	for range all {
		if i := slices.IndexFunc(all, func(cohort kueuev1.Cohort) bool { return cohort.Name == string(name) }); i >= 0 &&
			all[i].Spec.ParentName != "" {
			name = all[i].Spec.ParentName
		}
	}
	return name
}

// amount is in thousandths, which keeps sums of CPUs exact, and is a float so that no quota overflows it.
func amount(quantity resource.Quantity) float64 {
	return math.Round(quantity.AsApproximateFloat64() * 1000)
}

// quotasIn returns the quota of each share in groups.
func quotasIn(groups []kueuev1.ResourceGroup) map[share]kueuev1.ResourceQuota {
	quotas := map[share]kueuev1.ResourceQuota{}
	for _, group := range groups {
		for _, flavor := range group.Flavors {
			for _, one := range flavor.Resources {
				quotas[share{flavor.Name, one.Name}] = one
			}
		}
	}
	return quotas
}

func reserved(queue *kueuev1.ClusterQueue, s share) (total float64) {
	for _, flavor := range queue.Status.FlavorsReservation {
		for _, usage := range flavor.Resources {
			if (share{flavor.Name, usage.Name}) == s {
				total += amount(usage.Total)
			}
		}
	}
	return total
}

// room returns how much of a share queue could get, if each queue used what used says. It ignores the limits of cohorts.
func (q *quota) room(queue *kueuev1.ClusterQueue, s share, used func(*kueuev1.ClusterQueue) float64) float64 {
	own := quotasIn(queue.Spec.ResourceGroups)[s]
	unused, lent := amount(own.NominalQuota)-used(queue), 0.0
	for _, cohort := range q.cohorts {
		lent += amount(quotasIn(cohort.Spec.ResourceGroups)[s].NominalQuota)
	}
	for _, other := range q.queues {
		if other == queue {
			continue
		}
		theirs := quotasIn(other.Spec.ResourceGroups)[s]
		spare := amount(theirs.NominalQuota) - used(other)
		if theirs.LendingLimit != nil {
			spare = min(spare, amount(*theirs.LendingLimit))
		}
		lent += spare
	}
	if own.BorrowingLimit != nil {
		lent = min(lent, amount(*own.BorrowingLimit))
	}
	return unused + lent
}

// suits reports whether pods may get a flavor. It ignores their affinity.
func (q *quota) suits(name kueuev1.ResourceFlavorReference, pod corev1.PodSpec) bool {
	flavor := q.flavors[name]
	for key, value := range flavor.NodeLabels {
		if wanted, found := pod.NodeSelector[key]; found && wanted != value {
			return false
		}
	}
	_, repels := scheduling.FindMatchingUntoleratedTaint(klog.Background(), flavor.NodeTaints,
		slices.Concat(pod.Tolerations, flavor.Tolerations),
		func(taint *corev1.Taint) bool { return taint.Effect != corev1.TaintEffectPreferNoSchedule }, false)
	return !repels
}

// demand returns what workload asks of each share that it could get, or nil if it would not fit even into idle queues.
func (q *quota) demand(queue *kueuev1.ClusterQueue, workload *kueuev1.Workload) map[share]float64 {
	quotas, demand := quotasIn(queue.Spec.ResourceGroups), map[share]float64{}
	// total is for each resource what is asked, less all that the suitable flavors have.
	total := map[corev1.ResourceName]float64{}
	for _, pods := range workload.Spec.PodSets {
		for name, asked := range requestsOf(workload, pods) {
			covered, fits := false, false
			for s := range quotas {
				if s.resource != name {
					continue
				}
				capacity := q.room(queue, s, func(*kueuev1.ClusterQueue) float64 { return 0 })
				if covered = true; asked > capacity || !q.suits(s.flavor, pods.Template.Spec) {
					continue
				}
				if demand[s] == 0 {
					total[name] -= capacity
				}
				fits, demand[s] = true, demand[s]+asked
			}
			// Kueue counts pods only where a queue covers them.
			if !covered && name == corev1.ResourcePods {
				continue
			} else if !fits {
				return nil
			}
			total[name] += asked
		}
	}
	if slices.ContainsFunc(slices.Collect(maps.Values(total)), func(excess float64) bool { return excess > 0 }) {
		return nil
	}
	return demand
}

// requestsOf returns the sums that Kueue notes in a Workload which it has turned down.
func requestsOf(workload *kueuev1.Workload, pods kueuev1.PodSet) map[corev1.ResourceName]float64 {
	requests := map[corev1.ResourceName]float64{corev1.ResourcePods: float64(pods.Count) * 1000}
	for _, request := range workload.Status.ResourceRequests {
		for name, quantity := range request.Resources {
			if request.Name == pods.Name {
				requests[name] = amount(quantity)
			}
		}
	}
	maps.DeleteFunc(requests, func(_ corev1.ResourceName, asked float64) bool { return asked == 0 })
	return requests
}

// wouldHelp reports whether workload lacks something of which it would have more without held.
func (q *quota) wouldHelp(held *kueuev1.Admission, queue *kueuev1.ClusterQueue, workload *kueuev1.Workload) bool {
	for s, asked := range q.demand(queue, workload) {
		now := q.room(queue, s, func(other *kueuev1.ClusterQueue) float64 { return reserved(other, s) })
		without := q.room(queue, s, func(other *kueuev1.ClusterQueue) float64 {
			used := reserved(other, s)
			for _, pods := range held.PodSetAssignments {
				if other.Name == string(held.ClusterQueue) && pods.Flavors[s.resource] == s.flavor {
					used -= amount(pods.ResourceUsage[s.resource])
				}
			}
			return used
		})
		if now < asked && without > now {
			return true
		}
	}
	return false
}
