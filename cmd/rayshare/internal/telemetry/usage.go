package telemetry

import (
	"cmp"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"

	"github.com/rayshare/rayshare/sharing"
)

const (
	// maxAccounts bounds a namespace's series: people name pools after branches and commits.
	maxAccounts = 20
	// accountLifetime is how long an account outlasts its last cluster, for its last values to be scraped.
	accountLifetime = time.Hour
)

// account is who a cluster's resources are counted for. No label has a value in brackets.
type account struct{ pool, profile string }

var (
	overflow = account{"(other)", "(other)"}
	uses     = map[sharing.State]string{
		sharing.StateStarting: "starting", sharing.StateBusy: "busy",
		sharing.StatePrewarmed: "idle", sharing.StateIdle: "idle", sharing.StateKept: "idle", sharing.StateStandby: "idle",
	}
)

func accountOf(cluster *rayv1.RayCluster, d sharing.Description) account {
	pool := sharing.PoolName(d.SharedBy)
	if sharing.IsStandby(cluster) {
		pool = "(standby)"
	}
	return account{pool, cmp.Or(d.Profile, "(unknown)")}
}

// charge counts what a cluster has asked for since the last sample.
func (r *Reporter) charge(cluster *rayv1.RayCluster, d sharing.Description, now time.Time, elapsed time.Duration) {
	// A cluster whose head has found no node costs nothing.
	if uses[d.State] == "" || !sharing.HeadReady(cluster) {
		return
	}
	owner := accountOf(cluster, d)
	r.chargeRuns(cluster, owner.pool, d.State, elapsed)
	if _, open := r.accounts[owner]; !open && len(r.accounts) >= maxAccounts {
		owner = overflow
	}
	if _, open := r.accounts[owner]; !open {
		r.startAtZero(owner)
	}
	r.accounts[owner] = now
	for resource, amount := range resources(cluster) {
		r.usage.WithLabelValues(r.namespace, owner.pool, owner.profile, uses[d.State], resource).Add(max(amount, 0) * elapsed.Seconds())
	}
}

// startAtZero is for Prometheus, which would miss the first increase of a series that appeared with it.
func (r *Reporter) startAtZero(owner account) {
	for resource := range resources(&rayv1.RayCluster{}) {
		for _, use := range uses {
			r.usage.WithLabelValues(r.namespace, owner.pool, owner.profile, use, resource)
		}
	}
}

func (r *Reporter) closeUnusedAccounts(now time.Time) {
	for owner, charged := range r.accounts {
		if now.Sub(charged) >= accountLifetime {
			delete(r.accounts, owner)
			r.usage.DeletePartialMatch(prometheus.Labels{"namespace": r.namespace, "pool": owner.pool, "profile": owner.profile})
		}
	}
}
