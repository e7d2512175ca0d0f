// Package record stores the state of one attempt of a step, in a ConfigMap that any process can carry on from.
package record

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/rayshare/rayshare/executor/api"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/lib/artifact"
	"github.com/rayshare/rayshare/internal/lib/submitter"
	"github.com/rayshare/rayshare/sharing"
)

// The format of a record, and its labels.
const (
	// Version 1 has no files or variables, and version 2 no node agent.
	Version    = 3
	DataKey    = "record.json"
	logKey     = "log"
	outputsKey = "outputs.json"
	MaxLogTail = 64 << 10

	RunNameLabel = "rayshare.dev/run-name"
	// StateLabel is "open" until the record has a verdict, and then "closed".
	StateLabel = "rayshare.dev/record"
	Open       = "open"
	Closed     = "closed"
	// OverQuotaLabel is there from when a ResourceQuota has held the step back until Ray has its job. Standbys yield to it.
	OverQuotaLabel = "rayshare.dev/over-quota"
	// OwnerlessLabel marks the records that no garbage collector will delete.
	OwnerlessLabel = "rayshare.dev/ownerless"
	// TerminalEngine is the engine in their holders.
	TerminalEngine = "terminal"
)

const (
	// StopTimeout is how long a job may take to stop before whoever waits for that gives up.
	StopTimeout = time.Minute
	// HeartbeatInterval is how often a run without an object renews its record.
	HeartbeatInterval = time.Minute
	// HeartbeatTimeout lets its job survive a laptop's short sleep, and no more.
	HeartbeatTimeout = 10 * time.Minute
)

// ErrChanged means that another process wrote the record first. It has been read again.
var ErrChanged = errors.New("the step's record changed")

// Record is the stored state of one attempt: what a successor needs to carry on, and why a verdict
// survives its cluster. It is a ConfigMap owned by the run.
type Record struct {
	Version  int            `json:"version"`
	Run      api.Run        `json:"run"`
	Holder   sharing.Holder `json:"holder"`
	StepName string         `json:"stepName"`
	Created  time.Time      `json:"created"`
	// Heartbeat is the last sign of life of a run that has no object.
	Heartbeat time.Time `json:"heartbeat,omitzero"`
	// Step is the effective step, frozen.
	Step spec.Spec   `json:"step"`
	Key  sharing.Key `json:"key,omitzero"`
	// Standby is the key of the standbys that the step can claim, if the platform has any.
	Standby sharing.Key `json:"standby,omitzero"`

	// Artifacts are those of the step that are copied or go by reference.
	Artifacts *artifact.Set `json:"artifacts,omitempty"`
	// SharedStorage and DashboardURL are the platform's, the second with its variables.
	SharedStorage spec.SharedStorage `json:"sharedStorage,omitzero"`
	DashboardURL  string             `json:"dashboardURL,omitempty"`
	// LeftOut says what .gitignore has kept out of the step's working_dir.
	LeftOut         string   `json:"leftOut,omitempty"`
	RequiredOutputs []string `json:"requiredOutputs,omitempty"`
	// Elastic is set if Kueue has to be told that the cluster changes its size.
	Elastic bool `json:"elastic,omitempty"`
	// SubmitterLabels go on the submitter pod. SubmitterContainer is set if the engine's own
	// container is the submitter.
	SubmitterLabels    map[string]string `json:"submitterLabels,omitempty"`
	SubmitterContainer *api.Container    `json:"submitterContainer,omitempty"`
	// MoverMetadata goes on a submitter that moves artifacts.
	MoverMetadata spec.ClusterMetadata `json:"moverMetadata,omitzero"`

	// QueuedSince is set while the step waits for quota or a job slot. QueuedFor sums its earlier
	// waits, and Dequeued is the end of the last, from which startTimeout counts.
	QueuedSince time.Time     `json:"queuedSince,omitzero"`
	QueuedFor   spec.Duration `json:"queuedFor,omitempty"`
	Dequeued    time.Time     `json:"dequeued,omitzero"`
	// OverQuota is set once a ResourceQuota has held the step back.
	OverQuota bool `json:"overQuota,omitempty"`
	// QueuedForSlot is the part of the waits that came before the lock. It and ColdStart are for metrics.
	QueuedForSlot spec.Duration `json:"queuedForSlot,omitempty"`
	ColdStart     bool          `json:"coldStart,omitempty"`

	Cluster *sharing.ClusterRef `json:"cluster,omitempty"`
	Locked  time.Time           `json:"locked,omitzero"`
	// Bound is written before any submitter may act. From then on the attempt is bound to this
	// cluster and this session for good, which is why its job runs at most once.
	Bound     time.Time `json:"handedOver,omitzero"`
	Session   string    `json:"session,omitempty"`
	HeadPod   string    `json:"headPod,omitempty"`
	Dashboard string    `json:"dashboard,omitempty"`
	LogFolder string    `json:"logFolder,omitempty"`
	// NodeAgent is set if the cluster has one.
	NodeAgent bool `json:"nodeAgent,omitempty"`
	// Visit is what the node agent calls the run.
	Visit string `json:"visit,omitempty"`
	// PassedOver says why the step has left a cluster for a fresh one.
	PassedOver string `json:"passedOver,omitempty"`
	// HeadProcess is the head's container, if the cluster is fault-tolerant and so keeps its session with a new one.
	HeadProcess string `json:"headProcess,omitempty"`
	// RayWithoutToken is Ray's version, if the cluster was given a token that this version ignores.
	RayWithoutToken string `json:"rayWithoutToken,omitempty"`
	// HiddenFromKubeRay is set if its operator lacks the cluster's token, and so never learns that the job has ended.
	HiddenFromKubeRay bool `json:"hiddenFromKubeRay,omitempty"`
	// WorkersStay is set if the step would have the cluster drop its workers, and Kueue rules that out.
	WorkersStay bool `json:"workersStay,omitempty"`
	// Shipped is set if a submitter pod submits what the driver has uploaded.
	Shipped *Shipment `json:"shipped,omitempty"`
	// Seen is set once Ray has listed the job, and Started once it has called it running.
	Seen    bool      `json:"seen,omitempty"`
	Started time.Time `json:"started,omitzero"`
	// Submitted and Ended are by Ray's clock, and come with the verdict. They and Locked are for the timeline.
	Submitted time.Time `json:"submitted,omitzero"`
	Ended     time.Time `json:"ended,omitzero"`

	// Storing is the verdict of a job that has ended, while its files are stored. StoredArtifacts comes with the step's.
	Storing         *result.Verdict `json:"storing,omitempty"`
	StoredArtifacts []string        `json:"storedArtifacts,omitempty"`
	// StoredFiles has the files of those that are Listed.
	StoredFiles map[string][]string `json:"storedFiles,omitempty"`
	// FilesLost is set if the cluster is lost meanwhile. A submitter that still waits for Ray then gives up.
	FilesLost bool `json:"filesLost,omitempty"`
	// Stopping is the verdict that the step gets once its job is stopped.
	Stopping *result.Verdict `json:"stopping,omitempty"`
	Verdict  *result.Verdict `json:"verdict,omitempty"`

	// LogTail and OutputsObject have keys of their own in the ConfigMap.
	LogTail       string          `json:"-"`
	OutputsObject json.RawMessage `json:"-"`
	// Stored is the ConfigMap as last read or written. It is nil for a stand-in, which the janitor
	// makes from a lock whose record is gone, and which is never written.
	Stored *corev1.ConfigMap `json:"-"`
}

// NameOf returns the ObjectName of holder's record.
func NameOf(holder sharing.Holder) string { return "rayshare-" + holder.ID() }

// ObjectName is the name of the record, the RayJob and the Ray job.
func (r *Record) ObjectName() string { return NameOf(r.Holder) }

// ObjectKey is the key of the record and of the RayJob.
func (r *Record) ObjectKey() client.ObjectKey {
	return client.ObjectKey{Namespace: r.Run.Namespace, Name: r.ObjectName()}
}

// Labels returns the labels of all that is created for the step.
func (r *Record) Labels() map[string]string {
	return map[string]string{sharing.ManagedByLabel: sharing.ManagedBy, sharing.RunLabel: string(r.Run.UID)}
}

// OnExisting reports whether the step runs on somebody else's cluster, which gets no locks.
func (r *Record) OnExisting() bool { return r.Step.Cluster.Existing != "" }

// Early reports whether the job may start before the cluster's workers. KubeRay starts no submitter pod until they are ready.
func (r *Record) Early() bool {
	return !ptr.Deref(r.Step.Submitter.WaitForWorkers, true) && !r.UsesPod() && !r.OnExisting() && !r.Step.Prewarm
}

// ClearsUp reports whether what the job leaves is to be removed. A cluster of one run goes with that run anyway.
func (r *Record) ClearsUp() bool {
	return r.Step.Sharing.Leftovers == spec.LeftoversRemove && r.Key.Run == "" && !r.OnExisting()
}

// Visits reports whether the cluster has to know of the step's run: to remove what that leaves, or to keep it for a later step.
func (r *Record) Visits() bool {
	return r.ClearsUp() || !r.OnExisting() && r.Step.Sharing.Scope != sharing.ScopeStep && !r.Run.Ownerless()
}

// RunHolder stands for the whole run. One without an object is its only step.
func (r *Record) RunHolder() sharing.Holder {
	if r.Run.Ownerless() {
		return r.Holder
	}
	return sharing.Holder{Engine: r.Holder.Engine, Kind: r.Run.Kind, Name: r.Run.Name, UID: r.Run.UID, Attempt: r.Holder.Attempt}
}

// Lock returns the lock that the step holds on its cluster.
func (r *Record) Lock() sharing.Lock {
	lock := sharing.Lock{Holder: r.Holder, Run: r.Run.UID, Acquired: r.Created, Early: r.Early(), Priority: ptr.Deref(r.Step.Sharing.Priority, 0)}
	if r.Step.Sharing.Scope != sharing.ScopeStep {
		lock.IdleSeconds, lock.WorkersSeconds = seconds(r.Step.Sharing.IdleTimeout), seconds(r.Step.Sharing.WorkersIdleTimeout)
	}
	lock.KeepsHeadOnly = !ptr.Deref(r.Step.Sharing.KeepWorkers, true)
	if r.Step.Prewarm {
		lock.Holder = r.RunHolder()
		return lock.For(sharing.ForPrewarm)
	}
	if needs := r.Step.Sharing.Needs.Amounts(); needs != nil {
		lock.Needs = &needs
	}
	lock.Record = r.incarnation()
	return lock
}

func seconds(d *spec.Duration) int64 {
	return int64(math.Ceil(time.Duration(ptr.Deref(d, 0)).Seconds()))
}

func (r *Record) encode() (*corev1.ConfigMap, error) {
	configMap := r.Stored.DeepCopy()
	if configMap == nil {
		configMap = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: r.Run.Namespace, Name: r.ObjectName(), Labels: r.Labels()}}
		if len(validation.IsValidLabelValue(r.Run.Name)) == 0 {
			configMap.Labels[RunNameLabel] = r.Run.Name
		}
		if r.Run.Ownerless() {
			configMap.Labels[OwnerlessLabel] = "true"
		} else {
			configMap.OwnerReferences = []metav1.OwnerReference{r.Run.OwnerReference()}
		}
	}
	text, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	configMap.Data = map[string]string{DataKey: string(text)}
	metav1.SetMetaDataLabel(&configMap.ObjectMeta, StateLabel, Open)
	if delete(configMap.Labels, OverQuotaLabel); r.OverQuota && r.Active() && !r.Seen {
		configMap.Labels[OverQuotaLabel] = "true"
	}
	// On an existing cluster only the record leads to the job, so it must outlast a deleted run.
	if r.OnExisting() && r.Verdict == nil && !r.Bound.IsZero() && configMap.DeletionTimestamp == nil {
		controllerutil.AddFinalizer(configMap, api.Finalizer)
	}
	if r.Verdict != nil || r.Storing != nil {
		configMap.Data[logKey], configMap.Data[outputsKey] = r.LogTail, string(r.OutputsObject)
	}
	switch {
	case r.Verdict != nil:
		controllerutil.RemoveFinalizer(configMap, api.Finalizer)
		configMap.Labels[StateLabel] = Closed
	case r.Active() && !r.Bound.IsZero() && r.UsesPod() && !r.FilesLost:
		// Only now is there a submission, so a submitter pod that starts too late has nothing to submit.
		configMap.Data[submitter.SubmissionFile], err = r.encodeSubmission()
	}
	return configMap, err
}

func (r *Record) encodeSubmission() (string, error) {
	// An earlier release has bound the step, and its submitter pod reads only what that has written.
	if r.Version < Version && r.Stored != nil && r.Stored.Data[submitter.SubmissionFile] != "" {
		return r.Stored.Data[submitter.SubmissionFile], nil
	}
	text, err := json.Marshal(r.Submission(r.Shipped))
	return string(text), err
}

// UnreadableError is final: without the record, nobody knows whether the job has run.
type UnreadableError struct{ name, problem string }

func (e *UnreadableError) Error() string {
	return fmt.Sprintf("the step's record, ConfigMap %s, %s", e.name, e.problem)
}

// Decode reads a ConfigMap. Its error is an *UnreadableError.
func Decode(configMap *corev1.ConfigMap) (*Record, error) {
	r := &Record{Stored: configMap, LogTail: configMap.Data[logKey], OutputsObject: []byte(configMap.Data[outputsKey])}
	err := json.Unmarshal([]byte(configMap.Data[DataKey]), r)
	switch {
	case r.Version > Version:
		return nil, &UnreadableError{configMap.Name, fmt.Sprintf("has format version %d, which needs a newer rayshare", r.Version)}
	case err != nil:
		return nil, &UnreadableError{configMap.Name, fmt.Sprintf("cannot be read: %v", err)}
	case r.Version < 1 || r.ObjectName() != configMap.Name || r.Cluster == nil && !r.Bound.IsZero():
		return nil, &UnreadableError{configMap.Name, "is not as rayshare wrote it"}
	}
	// That was the default when a record could lack the field.
	r.Step.Sharing.Leftovers = cmp.Or(r.Step.Sharing.Leftovers, spec.LeftoversKeep)
	r.Step.ApplyDefaults()
	return r, nil
}

// Read returns holder's record, or nil if it has none.
func Read(ctx context.Context, reader client.Reader, namespace string, holder sharing.Holder) (*Record, error) {
	configMap := &corev1.ConfigMap{}
	if err := reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: NameOf(holder)}, configMap); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return Decode(configMap)
}

// Create stores a new record.
func (r *Record) Create(ctx context.Context, c client.Client) error {
	configMap, err := r.encode()
	if err == nil {
		err = c.Create(ctx, configMap)
	}
	if err == nil {
		r.Stored = configMap
	}
	return err
}

// Save applies change as a compare-and-swap. If the write fails, r does not have the change.
func (r *Record) Save(ctx context.Context, c client.Client, change func(*Record)) error {
	next := *r
	change(&next)
	if r.Stored == nil {
		*r = next
		return nil
	}
	configMap, err := next.encode()
	if err != nil {
		return err
	}
	err = c.Update(ctx, configMap)
	next.Stored = configMap
	// Older API servers answer with a conflict also if the object is gone.
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		current, readErr := Read(ctx, c, r.Run.Namespace, r.Holder)
		if readErr != nil {
			return readErr
		}
		if current != nil {
			return r.adopt(ctx, c, current)
		}
		// Somebody deleted it. If the run is gone too, the garbage collector takes this one as well.
		if r.Bound.IsZero() && next.Active() {
			return r.recreate(ctx, c)
		}
		if r.Bound.IsZero() && next.Verdict == nil {
			// Another driver may have bound the step meanwhile, and its job has to be stopped.
			if err := next.RecoverFromLock(ctx, c); err != nil {
				return err
			}
		}
		next.Stored = nil
		err = next.Create(ctx, c)
	}
	if err != nil {
		return err
	}
	*r = next
	return nil
}

// UsesPod reports whether a submitter pod submits the job.
func (r *Record) UsesPod() bool { return r.Step.Submitter.Mode == spec.SubmitFromPod }

// QueuedUntil returns all of the step's time in queues. It is never negative, which would make the
// record unreadable: a predecessor's clock may have been ahead.
func (r *Record) QueuedUntil(now time.Time) spec.Duration {
	return r.QueuedFor + spec.Duration(max(now.Sub(cmp.Or(r.QueuedSince, now)), 0))
}

// Logger returns log with the step's identity.
func (r *Record) Logger(log *slog.Logger) *slog.Logger {
	log = log.With("namespace", r.Run.Namespace, "run", r.Run.Name, "step", r.StepName, "job", r.ObjectName())
	if r.Cluster != nil {
		log = log.With("cluster", r.Cluster.Name)
	}
	return log
}
