package executor

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/sharing"
)

const (
	// OwnerlessLabel marks the records that no garbage collector will delete.
	OwnerlessLabel = "rayshare.dev/ownerless"

	terminalHeartbeat = time.Minute
	// terminalPatience lets a job survive a laptop's short sleep, and no more.
	terminalPatience = 10 * time.Minute
)

// TerminalRun returns a new run that has no object in Kubernetes, and the holder of its one step.
func TerminalRun(namespace string) (Run, sharing.Holder) {
	uid := uuid.NewUUID()
	run := Run{Kind: "Terminal", Namespace: namespace, Name: "run-" + string(uid[:8]), UID: uid}
	return run, sharing.Holder{Engine: terminal{}.Name(), Kind: run.Kind, Name: run.Name, UID: uid, Attempt: "0", Step: "run"}
}

func (r Run) ownerless() bool { return r.APIVersion == "" }

// terminal is the engine of such runs. The heartbeat in the record stands in for their object.
type terminal struct{ clock clock.PassiveClock }

func (terminal) Name() string     { return "terminal" }
func (terminal) Kinds() []RunKind { return nil }

func (t terminal) Alive(ctx context.Context, reader client.Reader, namespace string, holder sharing.Holder) (bool, error) {
	r, err := readRecord(ctx, reader, namespace, holder)
	return r != nil && t.clock.Since(r.Heartbeat) < terminalPatience, err
}

// endOwnerless does for a run without an object what the controller and the garbage collector do
// for others. If it fails, the sweep does it later.
func (e *Executor) endOwnerless(ctx context.Context, r *record) error {
	if r.Cluster != nil && r.Key.Run != "" {
		if err := e.pool.Retire(ctx, *r.Cluster, sharing.RetiredRunEnded); err != nil {
			return err
		}
	}
	return client.IgnoreNotFound(e.Client.Delete(ctx, r.stored))
}

func (j *Janitor) sweepOwnerless(ctx context.Context, configMap *corev1.ConfigMap, dryRun bool) []Swept {
	r, err := decodeRecord(configMap)
	switch {
	case err != nil:
		return []Swept{swept("ConfigMap", configMap, ActionKeep, "it cannot be read", err)}
	case !r.Run.ownerless() || j.now().Sub(r.Heartbeat) < terminalPatience:
		return nil
	case !dryRun:
		err = client.IgnoreNotFound(j.Client.Delete(ctx, configMap))
	}
	return []Swept{swept("ConfigMap", configMap, ActionDelete, "its run is gone", err)}
}
