package executor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/rayshare/rayshare/internal/lib/submitter"
	"github.com/rayshare/rayshare/sharing"
)

const (
	recordVersion = 1
	recordKey     = "record.json"
	logKey        = "log"
	outputsKey    = "outputs.json"
	maxLogTail    = 64 << 10

	runNameLabel = "rayshare.dev/run-name"
	// recordLabel is "open" until the record has a verdict, and then "closed".
	recordLabel  = "rayshare.dev/record"
	recordOpen   = "open"
	recordClosed = "closed"
)

// errRecordChanged means that another process wrote the record first. It has been read again.
var errRecordChanged = errors.New("the step's record changed")

// record is the stored state of one attempt: what a successor needs to carry on, and why a verdict
// survives its cluster. It is a ConfigMap owned by the run.
type record struct {
	Version  int            `json:"version"`
	Run      Run            `json:"run"`
	Holder   sharing.Holder `json:"holder"`
	StepName string         `json:"stepName"`
	Created  time.Time      `json:"created"`
	// Heartbeat is the last sign of life of a run that has no object.
	Heartbeat time.Time `json:"heartbeat,omitzero"`
	// Step is the effective step, frozen.
	Step Spec        `json:"step"`
	Key  sharing.Key `json:"key,omitzero"`

	RequiredOutputs []string `json:"requiredOutputs,omitempty"`
	// Elastic is set if Kueue has to be told that the cluster changes its size.
	Elastic bool `json:"elastic,omitempty"`
	// SubmitterLabels go on the submitter pod. SubmitterContainer is set if the engine's own
	// container is the submitter.
	SubmitterLabels    map[string]string `json:"submitterLabels,omitempty"`
	SubmitterContainer *Container        `json:"submitterContainer,omitempty"`

	// QueuedSince is set while the step waits for quota or a job slot. QueuedFor sums its earlier
	// waits, and Dequeued is the end of the last, from which startTimeout counts.
	QueuedSince time.Time `json:"queuedSince,omitzero"`
	QueuedFor   Duration  `json:"queuedFor,omitempty"`
	Dequeued    time.Time `json:"dequeued,omitzero"`
	// QueuedForSlot is the part of the waits that came before the lock. It and ColdStart are for metrics.
	QueuedForSlot Duration `json:"queuedForSlot,omitempty"`
	ColdStart     bool     `json:"coldStart,omitempty"`

	Cluster *sharing.ClusterRef `json:"cluster,omitempty"`
	Locked  time.Time           `json:"locked,omitzero"`
	// HandedOver is written before any submitter may act. From then on the attempt is bound to this
	// cluster and this session for good, which is why its job runs at most once.
	HandedOver time.Time `json:"handedOver,omitzero"`
	Session    string    `json:"session,omitempty"`
	HeadPod    string    `json:"headPod,omitempty"`
	Dashboard  string    `json:"dashboard,omitempty"`
	LogFolder  string    `json:"logFolder,omitempty"`
	// Seen is set once Ray has listed the job, and Started once it has called it running.
	Seen    bool      `json:"seen,omitempty"`
	Started time.Time `json:"started,omitzero"`
	// Submitted and Ended are by Ray's clock, and come with the verdict. They and Locked are for the timeline.
	Submitted time.Time `json:"submitted,omitzero"`
	Ended     time.Time `json:"ended,omitzero"`

	// Stopping is the verdict that the step gets once its job is stopped.
	Stopping *verdict `json:"stopping,omitempty"`
	Verdict  *verdict `json:"verdict,omitempty"`

	logTail       string
	outputsObject json.RawMessage
	// stored is the ConfigMap as last read or written. It is nil for a stand-in, which the janitor
	// makes from a lock whose record is gone, and which is never written.
	stored *corev1.ConfigMap
}

// objectName is the name of the attempt's record, RayJob and Ray job.
func objectName(holder sharing.Holder) string { return "rayshare-" + holder.ID() }

func (r *record) name() string { return objectName(r.Holder) }

func (r *record) key() client.ObjectKey {
	return client.ObjectKey{Namespace: r.Run.Namespace, Name: r.name()}
}

// active reports whether the step is neither over nor being stopped.
func (r *record) active() bool { return r.Stopping == nil && r.Verdict == nil }

func (r *record) labels() map[string]string {
	return map[string]string{sharing.ManagedByLabel: sharing.ManagedBy, sharing.RunLabel: string(r.Run.UID)}
}

// borrowed reports whether the step runs on somebody else's cluster, which gets no locks.
func (r *record) borrowed() bool { return r.Step.Cluster.Existing != "" }

// early reports whether the job may start before the cluster's workers. KubeRay starts no submitter pod until they are ready.
func (r *record) early() bool {
	return !ptr.Deref(r.Step.Submitter.WaitForWorkers, true) && !r.usesPod() && !r.borrowed() && !r.Step.Prewarm
}

// runHolder stands for the whole run.
func (r *record) runHolder() sharing.Holder {
	return sharing.Holder{Engine: r.Holder.Engine, Kind: r.Run.Kind, Name: r.Run.Name, UID: r.Run.UID, Attempt: r.Holder.Attempt}
}

func (r *record) lock() sharing.Lock {
	lock := sharing.Lock{Holder: r.Holder, Run: r.Run.UID, Acquired: r.Created, Early: r.early()}
	if r.Step.Sharing.Scope != sharing.ScopeStep {
		lock.IdleSeconds = int64(math.Ceil(time.Duration(*r.Step.Sharing.IdleTimeout).Seconds()))
	}
	if r.Step.Prewarm {
		lock.Holder = r.runHolder()
		return lock.For(sharing.ForPrewarm)
	}
	lock.Record = r.incarnation()
	return lock
}

func (r *record) encode() (*corev1.ConfigMap, error) {
	configMap := r.stored.DeepCopy()
	if configMap == nil {
		configMap = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: r.Run.Namespace, Name: r.name(), Labels: r.labels()}}
		if len(validation.IsValidLabelValue(r.Run.Name)) == 0 {
			configMap.Labels[runNameLabel] = r.Run.Name
		}
		if r.Run.ownerless() {
			configMap.Labels[OwnerlessLabel] = "true"
		} else {
			configMap.OwnerReferences = []metav1.OwnerReference{r.Run.ownerReference()}
		}
	}
	text, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	configMap.Data = map[string]string{recordKey: string(text)}
	metav1.SetMetaDataLabel(&configMap.ObjectMeta, recordLabel, recordOpen)
	// On a borrowed cluster only the record leads to the job, so it must outlast a deleted run.
	if r.borrowed() && r.Verdict == nil && !r.HandedOver.IsZero() && configMap.DeletionTimestamp == nil {
		controllerutil.AddFinalizer(configMap, Finalizer)
	}
	switch {
	case r.Verdict != nil:
		controllerutil.RemoveFinalizer(configMap, Finalizer)
		configMap.Labels[recordLabel] = recordClosed
		configMap.Data[logKey] = r.logTail
		configMap.Data[outputsKey] = string(r.outputsObject)
	case r.active() && !r.HandedOver.IsZero() && r.usesPod():
		// Only now is there an order, so a submitter pod that starts too late has nothing to submit.
		if text, err = json.Marshal(r.order(r.Step.RuntimeEnv)); err != nil {
			return nil, err
		}
		configMap.Data[submitter.OrderFile] = string(text)
	}
	return configMap, nil
}

// unreadableRecordError is final: without the record, nobody knows whether the job has run.
type unreadableRecordError struct{ name, problem string }

func (e *unreadableRecordError) Error() string {
	return fmt.Sprintf("the step's record, ConfigMap %s, %s", e.name, e.problem)
}

func decodeRecord(configMap *corev1.ConfigMap) (*record, error) {
	r := &record{stored: configMap, logTail: configMap.Data[logKey], outputsObject: []byte(configMap.Data[outputsKey])}
	err := json.Unmarshal([]byte(configMap.Data[recordKey]), r)
	switch {
	case r.Version > recordVersion:
		return nil, &unreadableRecordError{configMap.Name, fmt.Sprintf("has format version %d, which needs a newer rayshare", r.Version)}
	case err != nil:
		return nil, &unreadableRecordError{configMap.Name, fmt.Sprintf("cannot be read: %v", err)}
	case r.Version != recordVersion || r.name() != configMap.Name || r.Cluster == nil && !r.HandedOver.IsZero():
		return nil, &unreadableRecordError{configMap.Name, "is not as rayshare wrote it"}
	}
	r.Step.applyDefaults()
	return r, nil
}

// readRecord returns holder's record, or nil if it has none.
func readRecord(ctx context.Context, reader client.Reader, namespace string, holder sharing.Holder) (*record, error) {
	configMap := &corev1.ConfigMap{}
	if err := reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: objectName(holder)}, configMap); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return decodeRecord(configMap)
}

func (r *record) create(ctx context.Context, c client.Client) error {
	configMap, err := r.encode()
	if err == nil {
		err = c.Create(ctx, configMap)
	}
	if err == nil {
		r.stored = configMap
	}
	return err
}

// save applies change as a compare-and-swap. If the write fails, r does not have the change.
func (r *record) save(ctx context.Context, c client.Client, change func(*record)) error {
	next := *r
	change(&next)
	if r.stored == nil {
		*r = next
		return nil
	}
	configMap, err := next.encode()
	if err != nil {
		return err
	}
	err = c.Update(ctx, configMap)
	next.stored = configMap
	// Older API servers answer with a conflict also if the object is gone.
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		current, readErr := readRecord(ctx, c, r.Run.Namespace, r.Holder)
		if readErr != nil {
			return readErr
		}
		if current != nil {
			return r.adopt(ctx, c, current)
		}
		// Somebody deleted it. If the run is gone too, the garbage collector takes this one as well.
		if r.HandedOver.IsZero() && next.active() {
			return r.beginAgain(ctx, c)
		}
		next.stored = nil
		err = next.create(ctx, c)
	}
	if err != nil {
		return err
	}
	*r = next
	return nil
}
