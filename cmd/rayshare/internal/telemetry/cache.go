package telemetry

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
)

// failureLifetime is longer than the minute that a reflector waits at most between tries. So one
// that has not failed for this long has recovered, or belongs to a cache that has been replaced.
const failureLifetime = 90 * time.Second

// watchFailures has the last failure of each of a namespace's watches.
type watchFailures struct {
	mu   sync.Mutex
	last map[*toolscache.Reflector]watchFailure
}

type watchFailure struct {
	at              time.Time
	resourceVersion string
}

// WatchFailed is the watch error handler for the namespace's cache. Without it, a cache that cannot
// list says so only in the log, and goes on serving what it last saw.
func (r *Reporter) WatchFailed(ctx context.Context, reflector *toolscache.Reflector, err error) {
	toolscache.DefaultWatchErrorHandler(ctx, reflector, err)
	r.failures.mu.Lock()
	defer r.failures.mu.Unlock()
	r.failures.last[reflector] = watchFailure{time.Now(), reflector.LastSyncResourceVersion()}
}

// FollowCache reports whether the cache has stopped, until ctx ends. The manager that owns the cache
// cannot run this: it starts nothing while the cache is not filled.
func (r *Reporter) FollowCache(ctx context.Context) {
	wait.UntilWithContext(ctx, func(context.Context) {
		r.failures.mu.Lock()
		defer r.failures.mu.Unlock()
		for reflector, failure := range r.failures.last {
			if reflector.LastSyncResourceVersion() != failure.resourceVersion || time.Since(failure.at) > failureLifetime {
				delete(r.failures.last, reflector)
			}
		}
		r.cacheStopped.WithLabelValues(r.namespace).Set(float64(min(len(r.failures.last), 1)))
	}, samplePeriod)
}
