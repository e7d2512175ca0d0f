package janitor

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/sharing"
)

// terminal is the engine of runs that have no object. The heartbeat in the record stands in for their object.
type terminal struct{ clock clock.PassiveClock }

func (terminal) Name() string { return record.TerminalEngine }

func (terminal) Kinds() []engine.RunKind { return nil }

func (t terminal) Alive(ctx context.Context, reader client.Reader, namespace string, holder sharing.Holder) (bool, error) {
	r, err := record.Read(ctx, reader, namespace, holder)
	return r != nil && !r.HeartbeatExpired(t.clock.Now()), err
}

func (j *Janitor) sweepOwnerless(ctx context.Context, configMap *corev1.ConfigMap, dryRun bool) []Swept {
	r, err := record.Decode(configMap)
	switch {
	case err != nil:
		return []Swept{swept("ConfigMap", configMap, ActionKeep, "it cannot be read", err)}
	case !r.Run.Ownerless() || !r.HeartbeatExpired(j.Now()):
		return nil
	case !dryRun:
		err = client.IgnoreNotFound(j.Client.Delete(ctx, configMap))
	}
	return []Swept{swept("ConfigMap", configMap, ActionDelete, "its run is gone", err)}
}
