package telemetry

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"

	"github.com/rayshare/rayshare/cmd/rayshare/internal/usage"
	"github.com/rayshare/rayshare/sharing"
)

// flushTimeout is short, since the last flush holds the controller's exit up.
const flushTimeout = 5 * time.Second

func runName(kind, name string) string { return strings.ToLower(kind) + "/" + name }

// chargeRuns splits what a cluster has asked for between the steps that hold it.
// Without any, it goes to the run that the cluster stays longest for.
func (r *Reporter) chargeRuns(cluster *rayv1.RayCluster, pool string, state sharing.State, elapsed time.Duration) {
	locks, _ := sharing.Locks(cluster)
	steps := slices.DeleteFunc(slices.Clone(locks), func(lock sharing.Lock) bool { return !lock.Held() || lock.Purpose != "" })
	asked, seconds := resources(cluster), elapsed.Seconds()/float64(max(len(steps), 1))
	share := usage.Amounts{CPU: max(asked["cpu"], 0) * seconds, Memory: max(asked["memory"], 0) / (1 << 30) * seconds,
		GPU: max(asked["gpu"], 0) * seconds}
	entry := usage.Entry{Pool: pool}
	switch {
	case state == sharing.StateStarting:
		entry.Starting = share
	case len(steps) > 0:
		entry.Busy = share
	default:
		entry.Idle = share
	}
	charged := steps
	if len(steps) == 0 && len(locks) > 0 {
		lock := slices.MaxFunc(locks, func(a, b sharing.Lock) int { return a.Expires.Compare(b.Expires) })
		// A run's own lock is not renewed.
		if i := slices.IndexFunc(locks, func(lock sharing.Lock) bool { return lock.Held() && lock.Purpose.OfRun() }); i >= 0 {
			lock = locks[i]
		}
		charged = []sharing.Lock{lock}
	}
	for _, lock := range charged {
		entry.Run, entry.UID = runName(lock.Holder.Kind, lock.Holder.Name), lock.Run
		r.Ledger.Add(entry)
	}
	if len(charged) == 0 {
		r.Ledger.Add(entry)
	}
}

// keepLedger flushes the Ledger every period, and once more when ctx has ended.
func (r *Reporter) keepLedger(ctx context.Context, period time.Duration) {
	ticks := time.NewTicker(period)
	defer ticks.Stop()
	for ended := false; !ended; {
		select {
		case <-ctx.Done():
			ended = true
		case <-ticks.C:
		}
		flushing, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
		if err := r.Ledger.Flush(flushing, time.Now()); err != nil {
			slog.Warn("could not store the usage", "namespace", r.namespace, "error", err)
		}
		cancel()
	}
}
