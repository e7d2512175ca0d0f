// Package janitor ends what has no runner: it stops the jobs of steps that are over, releases their locks, takes
// the finalizer off their runs, and deletes the clusters that nobody needs.
package janitor

import (
	"context"
	"fmt"
	"sync"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/fresh"
	"github.com/rayshare/rayshare/executor/internal/job"
	"github.com/rayshare/rayshare/executor/internal/standby"
	"github.com/rayshare/rayshare/sharing"
)

// Janitor cleans up after steps and runs that have ended, and deletes the clusters that nobody needs.
// It keeps nothing but timers, so it can take over from any other process at any moment.
type Janitor struct {
	engine.Options
	jobs    *job.Manager
	checker *fresh.Checker
	engines map[string]engine.Engine
	// ProtectHeads keeps drains off the heads that run jobs. Set it before Serve.
	ProtectHeads bool
	// Observer, if set, is told what the janitor does in Serve.
	Observer Observer
	// Leaving, if set, reports whether rayshare is being taken out of the namespace, which then needs no standbys.
	Leaving func(context.Context) bool

	standbys *standby.Keeper
	// chores has those that have been done of late.
	chores *cache.Expiring
	// endings has an ending for each run that has ended and still has the finalizer.
	endings sync.Map
}

// Observer is called from several goroutines at once.
type Observer interface {
	// Swept gets each object that was deleted or closed, in a sweep or at a lock's expiry.
	Swept(entry Swept)
	// ClusterChanged gets each change of a cluster, and nil as old for a new one. It must not block.
	ClusterChanged(old, cluster *rayv1.RayCluster)
	// SweepEnded gets the result of each periodic sweep.
	SweepEnded(namespace string, report []Swept, err error)
}

// New returns a janitor. It leaves the steps of other engines than these alone.
func New(options engine.Options, engines ...engine.Engine) *Janitor {
	j := &Janitor{Options: options, engines: map[string]engine.Engine{}, chores: cache.NewExpiring()}
	j.jobs = job.NewManager(&j.Options)
	j.checker, j.standbys = &fresh.Checker{Manager: j.jobs}, &standby.Keeper{Manager: j.jobs.Clusters}
	for _, engine := range append([]engine.Engine{terminal{j.Clock}}, engines...) {
		j.engines[engine.Name()] = engine
	}
	return j
}

func (j *Janitor) alive(ctx context.Context, reader client.Reader, namespace string, holder sharing.Holder) (bool, error) {
	engine := j.engines[holder.Engine]
	if engine == nil {
		return false, fmt.Errorf("this rayshare does not know the engine %q", holder.Engine)
	}
	return engine.Alive(ctx, reader, namespace, holder)
}
