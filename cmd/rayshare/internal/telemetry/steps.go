package telemetry

import (
	"context"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
	toolswatch "k8s.io/client-go/tools/watch"

	"github.com/rayshare/rayshare/cmd/rayshare/internal/usage"
	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/inspect"
)

const (
	cancelled = "Cancelled"
	coldStart = "cold"
	reuse     = "reused"
	existing  = "existing"

	rewatchDelay = 5 * time.Second
	listTimeout  = time.Minute
)

var verdicts = []string{string(engine.Succeeded), string(engine.Failed), string(engine.Error), cancelled}

func byReason(waits inspect.Waits) map[string]time.Duration {
	return map[string]time.Duration{"slot": waits.Slot, "quota": waits.Quota, "cluster": waits.Cluster, "job": waits.Job}
}

// followSteps counts each record as it is closed. It keeps none: closed records hold logs, and last as long as their runs.
func (r *Reporter) followSteps(ctx context.Context, configMaps corev1client.ConfigMapInterface) {
	wait.JitterUntilWithContext(ctx, func(ctx context.Context) {
		if err := r.watchSteps(ctx, configMaps); err != nil && ctx.Err() == nil {
			slog.Warn("cannot count the steps that end", "namespace", r.namespace, "error", err)
		}
	}, rewatchDelay, 1, true)
}

func (r *Reporter) watchSteps(ctx context.Context, configMaps corev1client.ConfigMapInterface) error {
	listing, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	present, err := configMaps.List(listing, metav1.ListOptions{Limit: 1})
	if err != nil {
		return err
	}
	watcher, err := toolswatch.NewRetryWatcherWithContext(ctx, present.ResourceVersion, &toolscache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.LabelSelector = inspect.Records(true).String()
			return configMaps.Watch(ctx, options)
		},
	})
	if err != nil {
		return err
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		// The sweep reports a record that cannot be read.
		if configMap, ok := event.Object.(*corev1.ConfigMap); ok && event.Type == watch.Added {
			if step, err := inspect.ReadStep(configMap); err == nil && step.Phase.Final() {
				r.count(step)
			}
		}
	}
	return nil
}

func (r *Reporter) count(step inspect.StoredStep) {
	verdict := string(step.Phase)
	if step.Cancelled {
		verdict = cancelled
	}
	r.steps.WithLabelValues(r.namespace, step.Holder.Engine, verdict).Inc()
	for reason, waited := range byReason(step.Waited) {
		r.waits.WithLabelValues(r.namespace, reason).Observe(waited.Seconds())
	}
	start := reuse
	switch {
	case step.Cluster.Name == "":
		return
	case step.KeyHash == "":
		start = existing
	case step.ColdStart:
		start = coldStart
	}
	r.starts.WithLabelValues(r.namespace, start).Inc()
	entry := usage.Entry{Pool: step.Pool, Run: runName(step.Run.Kind, step.Run.Name), UID: step.Run.UID, Steps: 1}
	if start == reuse {
		entry.ColdStartsSaved = 1
	}
	if start != existing {
		r.Ledger.Add(entry)
	}
}
