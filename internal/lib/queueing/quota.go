package queueing

import (
	"context"
	"maps"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
)

// quota is what the ClusterQueues of one tree of cohorts have and use. Kueue has no field that tells a Workload
// which waits for room from one that can never fit, so that is worked out from these.
type quota struct {
	queues  map[kueue.ClusterQueueReference]*kueue.ClusterQueue
	cohorts []kueue.Cohort
	flavors map[kueue.ResourceFlavorReference]kueue.ResourceFlavorSpec
}

// share is one resource in one flavor.
type share struct {
	flavor   kueue.ResourceFlavorReference
	resource corev1.ResourceName
}

// readQuota returns the tree that a ClusterQueue belongs to, or nil if none of its queues matters.
func readQuota(ctx context.Context, reader client.Reader, name kueue.ClusterQueueReference, matters func(*kueue.ClusterQueue) bool) (*quota, error) {
	queues, err := list[kueue.ClusterQueue](ctx, reader, clusterQueues)
	own := slices.IndexFunc(queues, func(queue kueue.ClusterQueue) bool { return queue.Name == string(name) })
	if err != nil || own < 0 {
		return nil, err
	}
	q := &quota{queues: map[kueue.ClusterQueueReference]*kueue.ClusterQueue{name: &queues[own]}, flavors: map[kueue.ResourceFlavorReference]kueue.ResourceFlavorSpec{}}
	if cohort := queues[own].Spec.CohortName; cohort != "" {
		all, err := list[kueue.Cohort](ctx, reader, cohorts)
		if err != nil {
			return nil, err
		}
		root := rootOf(cohort, all)
		for i := range queues {
			if rootOf(queues[i].Spec.CohortName, all) == root {
				q.queues[kueue.ClusterQueueReference(queues[i].Name)] = &queues[i]
			}
		}
		q.cohorts = slices.DeleteFunc(slices.Clone(all), func(other kueue.Cohort) bool { return rootOf(kueue.CohortReference(other.Name), all) != root })
	}
	if !slices.ContainsFunc(slices.Collect(maps.Values(q.queues)), matters) {
		return nil, nil
	}
	flavors, err := list[kueue.ResourceFlavor](ctx, reader, resourceFlavors)
	for _, flavor := range flavors {
		q.flavors[kueue.ResourceFlavorReference(flavor.Name)] = flavor.Spec
	}
	return q, err
}

// rootOf ends after as many steps as there are cohorts, since Kueue stores a cycle too.
func rootOf(name kueue.CohortReference, all []kueue.Cohort) kueue.CohortReference {
	for range all {
		if i := slices.IndexFunc(all, func(cohort kueue.Cohort) bool { return cohort.Name == string(name) }); i >= 0 && all[i].Spec.ParentName != "" {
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
func quotasIn(groups []kueue.ResourceGroup) map[share]kueue.ResourceQuota {
	quotas := map[share]kueue.ResourceQuota{}
	for _, group := range groups {
		for _, flavor := range group.Flavors {
			for _, one := range flavor.Resources {
				quotas[share{flavor.Name, one.Name}] = one
			}
		}
	}
	return quotas
}

func reserved(queue *kueue.ClusterQueue, s share) (total float64) {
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
func (q *quota) room(queue *kueue.ClusterQueue, s share, used func(*kueue.ClusterQueue) float64) float64 {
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
func (q *quota) suits(name kueue.ResourceFlavorReference, pod corev1.PodSpec) bool {
	flavor := q.flavors[name]
	for key, value := range flavor.NodeLabels {
		if wanted, found := pod.NodeSelector[key]; found && wanted != value {
			return false
		}
	}
	return !slices.ContainsFunc(flavor.NodeTaints, func(taint corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && !slices.ContainsFunc(slices.Concat(pod.Tolerations, flavor.Tolerations), func(toleration corev1.Toleration) bool {
			return toleration.ToleratesTaint(klog.Background(), &taint, false)
		})
	})
}

// demand returns what workload asks of each share that it could get, or nil if it would not fit even into idle queues.
func (q *quota) demand(queue *kueue.ClusterQueue, workload *kueue.Workload) map[share]float64 {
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
				capacity := q.room(queue, s, func(*kueue.ClusterQueue) float64 { return 0 })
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
func requestsOf(workload *kueue.Workload, pods kueue.PodSet) map[corev1.ResourceName]float64 {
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
func (q *quota) wouldHelp(held *kueue.Admission, queue *kueue.ClusterQueue, workload *kueue.Workload) bool {
	for s, asked := range q.demand(queue, workload) {
		now := q.room(queue, s, func(other *kueue.ClusterQueue) float64 { return reserved(other, s) })
		without := q.room(queue, s, func(other *kueue.ClusterQueue) float64 {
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
