package janitor

import (
	"context"
	"errors"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/sharing"
)

const sweepTimeout = 10 * time.Minute

func (j *Janitor) sweepAndLog(ctx context.Context, namespace string) {
	ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	report, err := j.Sweep(ctx, namespace, false)
	report = append(report, j.KeepStandbys(ctx, namespace)...)
	if !j.ProtectHeads {
		err = errors.Join(err, j.UnprotectHeads(ctx, namespace))
	}
	if err != nil {
		j.Log.Error("the sweep failed", "namespace", namespace, "error", err)
	}
	for _, entry := range report {
		j.logSwept(entry)
	}
	if j.Observer != nil {
		j.Observer.SweepEnded(namespace, report, err)
	}
}

// ReconcileCluster sweeps one cluster, as the cache has it, and says when to look at it again, or 0.
func (j *Janitor) ReconcileCluster(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	cluster := &rayv1.RayCluster{}
	if err := j.Cached.Get(ctx, key, cluster); err != nil || !sharing.Managed(cluster) {
		return 0, client.IgnoreNotFound(err)
	}
	var protectErr error
	if j.ProtectHeads {
		if protectErr = j.protectHead(ctx, cluster); protectErr != nil {
			j.Log.Warn("could not change the head's disruption budget", "namespace", cluster.Namespace, "cluster", cluster.Name, "error", protectErr)
		}
	}
	entry, recheck := j.sweepCluster(ctx, cluster, auditor{Janitor: j})
	unprepared := entry.Action == ActionKeep && j.prepare(ctx, cluster)
	if entry.Action == ActionKeep && j.clean(ctx, cluster) {
		recheck = j.Now().Add(clearPoll)
	} else if retry := j.Now().Add(warmUpDelay); (unprepared || protectErr != nil) && (recheck.IsZero() || retry.Before(recheck)) {
		recheck = retry
	}
	if j.logSwept(entry); recheck.IsZero() {
		return 0, nil
	}
	return max(recheck.Sub(j.Now()), time.Millisecond), nil
}

func (j *Janitor) logSwept(entry Swept) {
	log := j.Log.With("kind", entry.Kind, "namespace", entry.Namespace, "name", entry.Name, "action", entry.Action, "reason", entry.Reason)
	if entry.Kind == "RayCluster" {
		log = log.With("cluster", entry.Name)
	}
	if entry.Problem != "" {
		log.Warn("swept, with a problem", "error", entry.Problem)
	} else if entry.Action != ActionKeep {
		if log.Info("swept"); j.Observer != nil {
			j.Observer.Swept(entry)
		}
	}
}
