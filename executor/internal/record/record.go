// Package record stores the state of one attempt of a step, in a ConfigMap that any process can carry on from.
package record

import (
	"cmp"
	"encoding/json"
	"log/slog"
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/artifact"
	"github.com/rayshare/rayshare/sharing"
)

// The format of a record, and its labels.
const (
	// Version is that of a new record. format.go opens the earlier ones.
	Version    = 3
	DataKey    = "record.json"
	logKey     = "log"
	outputsKey = "outputs.json"
	MaxLogTail = 64 << 10

	RunNameLabel = "rayshare.dev/run-name"
	// StepLabel has the StepKey.
	StepLabel = "rayshare.dev/step"
	// StateLabel is "open" until the record has a verdict, and then "closed".
	StateLabel = "rayshare.dev/record"
	Open       = "open"
	Closed     = "closed"
	// OverQuotaLabel is there from when a ResourceQuota or full nodes have held the step back until Ray has its job. Standbys yield to it.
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

// Record is the stored state of one attempt: what a successor needs to carry on, and why a verdict
// survives its cluster. It is a ConfigMap owned by the run.
type Record struct {
	Version int   `json:"version"`
	State   State `json:"state"`

	Request   `json:"request"`
	Waits     `json:"waits,omitzero"`
	Placement `json:"placement,omitzero"`
	Job       `json:"job,omitzero"`
	Outcome   `json:"outcome,omitzero"`

	// Stored is the ConfigMap as last read or written. It is nil for a stand-in, which the janitor
	// makes from a lock whose record is gone, and which is never written.
	Stored *corev1.ConfigMap `json:"-"`
}

// Request is who has asked for what. It is frozen when the attempt begins.
type Request struct {
	Run      engine.Run     `json:"run"`
	Holder   sharing.Holder `json:"holder"`
	StepName string         `json:"stepName"`
	Created  time.Time      `json:"created"`
	// StepKey is the same for all attempts of the step, and AttemptNumber counts those from 0.
	StepKey       string `json:"stepKey,omitempty"`
	AttemptNumber int    `json:"attemptNumber,omitempty"`
	// Lent is set if the step has no job, and holds its cluster for a command.
	Lent bool `json:"lent,omitempty"`
	// SavedIn is the folder in the working directory of rayshare run that has the step's checkpoints.
	SavedIn string `json:"savedIn,omitempty"`
	// Step is the effective step.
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
	// SubmitterLabels go on the submitter pod. SubmitterContainer is set if the engine's own container is the submitter.
	SubmitterLabels    map[string]string `json:"submitterLabels,omitempty"`
	SubmitterContainer *engine.Container `json:"submitterContainer,omitempty"`
	// MoverMetadata goes on a submitter that moves artifacts.
	MoverMetadata spec.ClusterMetadata `json:"moverMetadata,omitzero"`
}

// Waits is what the step's timeouts count from.
type Waits struct {
	// Heartbeat is the last sign of life of a run that has no object.
	Heartbeat time.Time `json:"heartbeat,omitzero"`
	// QueuedSince is set while the step waits for quota or a job slot. QueuedFor sums its earlier
	// waits, and Dequeued is the end of the last, from which startTimeout counts.
	QueuedSince time.Time     `json:"queuedSince,omitzero"`
	QueuedFor   spec.Duration `json:"queuedFor,omitempty"`
	Dequeued    time.Time     `json:"dequeued,omitzero"`
	// QueuedForSlot is the part of the waits that came before the lock.
	QueuedForSlot spec.Duration `json:"queuedForSlot,omitempty"`
	// OverQuota is set once a ResourceQuota has held the step back.
	OverQuota bool `json:"overQuota,omitempty"`
	// Lacked has the resources for want of which one of its pods has found no node.
	Lacked []string `json:"lacked,omitempty"`
}

// Placement is where the step runs.
type Placement struct {
	Cluster *sharing.ClusterRef `json:"cluster,omitempty"`
	Locked  time.Time           `json:"locked,omitzero"`
	// ColdStart is set if the cluster had not started by then.
	ColdStart bool `json:"coldStart,omitempty"`
	// PassedOver says why the step has left a cluster for a fresh one.
	PassedOver string `json:"passedOver,omitempty"`
	// Bound is written before any submitter may act. From then on the attempt is bound to this
	// cluster and this session for good, which is why its job runs at most once.
	Bound   time.Time `json:"handedOver,omitzero"`
	Session string    `json:"session,omitempty"`
	HeadPod string    `json:"headPod,omitempty"`
	// HeadProcess is the head's container, if the cluster is fault-tolerant and so keeps its session with a new one.
	HeadProcess string `json:"headProcess,omitempty"`
	Dashboard   string `json:"dashboard,omitempty"`
	LogFolder   string `json:"logFolder,omitempty"`
	// NodeAgent is set if the cluster has one, and Visit is what that calls the run.
	NodeAgent bool   `json:"nodeAgent,omitempty"`
	Visit     string `json:"visit,omitempty"`
	// RayWithoutToken is Ray's version, if the cluster was given a token that this version ignores.
	RayWithoutToken string `json:"rayWithoutToken,omitempty"`
	// HiddenFromKubeRay is set if its operator lacks the cluster's token, and so never learns that the job has ended.
	HiddenFromKubeRay bool `json:"hiddenFromKubeRay,omitempty"`
	// WorkersStay is set if the step would have the cluster drop its workers, and Kueue rules that out.
	WorkersStay bool `json:"workersStay,omitempty"`
}

// Job is what is known of the step's job.
type Job struct {
	// Shipped is set if a submitter pod submits what rayshare run has uploaded.
	Shipped *Shipment `json:"shipped,omitempty"`
	// Seen is set once Ray has listed the job, and Started once it has called it running.
	Seen    bool      `json:"seen,omitempty"`
	Started time.Time `json:"started,omitzero"`
	// Submitted and Ended are by Ray's clock, and come with the verdict.
	Submitted time.Time `json:"submitted,omitzero"`
	Ended     time.Time `json:"ended,omitzero"`
}

// Outcome is how the step ends.
type Outcome struct {
	// Storing is the verdict of a job that has ended, while its files are stored.
	Storing *result.Verdict `json:"storing,omitempty"`
	// FilesLost is set if the cluster is lost meanwhile. A submitter that still waits for Ray then gives up.
	FilesLost bool `json:"filesLost,omitempty"`
	// Stopping is the verdict that the step gets once its job is stopped.
	Stopping *result.Verdict `json:"stopping,omitempty"`
	Verdict  *result.Verdict `json:"verdict,omitempty"`
	// StoredArtifacts comes with the verdict, and StoredFiles has the files of those that are Listed.
	StoredArtifacts []string            `json:"storedArtifacts,omitempty"`
	StoredFiles     map[string][]string `json:"storedFiles,omitempty"`
	// StoredFolders are those that are known to be folders, though their files are not.
	StoredFolders []string `json:"storedFolders,omitempty"`
	// LogTail and OutputsObject have keys of their own in the ConfigMap.
	LogTail       string          `json:"-"`
	OutputsObject json.RawMessage `json:"-"`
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
	lock := sharing.Lock{Holder: r.Holder, Run: r.Run.UID, Acquired: r.Created, Early: r.Early(), Lent: r.Lent,
		Priority: ptr.Deref(r.Step.Sharing.Priority, 0)}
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
