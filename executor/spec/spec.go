// Package spec has the fields of a step, with their defaults and their validation.
package spec

import (
	"encoding/json"
	"path"
	"slices"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/rayshare/rayshare/internal/artifact"
	"github.com/rayshare/rayshare/internal/strict"
	"github.com/rayshare/rayshare/sharing"
)

// Spec is a step as its author writes it, in any engine.
type Spec struct {
	// Entrypoint is a shell line. It runs on the cluster as written.
	Entrypoint string `json:"entrypoint,omitempty"`
	// Python is source code to run in place of an entrypoint. It is shipped with the job.
	Python string `json:"python,omitempty"`
	// Prewarm runs no job: the step starts the cluster, locks it until the run ends, and succeeds at once.
	Prewarm bool `json:"prewarm,omitempty"`
	// RuntimeEnv is Ray's runtime environment. Anyone who can read the job can read it, so it is no place for secrets.
	RuntimeEnv RuntimeEnv `json:"runtimeEnv,omitzero"`
	// Env are variables for this job's driver, tasks and actors, as in a container.
	// They are in no job listing, and valueFrom is the way to give a job a password.
	Env []corev1.EnvVar `json:"env,omitempty"`
	// EnvFrom takes this job's variables from Secrets and ConfigMaps, as in a container.
	EnvFrom []corev1.EnvFromSource `json:"envFrom,omitempty"`
	// PassEnv names variables that the job gets from the environment of rayshare run, as privately as those of env.
	PassEnv []string `json:"passEnv,omitempty"`
	// Files says which files come back from the job, and which it reads or writes itself.
	Files FilesSpec `json:"files,omitzero"`
	// Driver is what Ray reserves for the entrypoint. With nothing reserved, it runs on the head.
	Driver DriverSpec `json:"driver,omitzero"`
	// JobTimeout limits the job's own running time. Default: none.
	JobTimeout *Duration `json:"jobTimeout,omitempty"`
	// StallTimeout limits how long the job may wait for resources that the cluster can never have. Default: none.
	StallTimeout *Duration `json:"stallTimeout,omitempty"`
	// StopGracePeriod is the time between SIGTERM and SIGKILL when the job is stopped. It must be shorter than startTimeout.
	// Default: Ray's, 3s.
	StopGracePeriod *Duration `json:"stopGracePeriod,omitempty"`
	// StartTimeout limits the wait for pods to start and the time that Ray calls PENDING, together. Default: 15m.
	StartTimeout *Duration `json:"startTimeout,omitempty"`
	// QueueTimeout limits the wait for Kueue's quota, for a job slot and for the head's memory, together. Default: none.
	QueueTimeout *Duration `json:"queueTimeout,omitempty"`
	// Profile names a set of these fields in the namespace's rayshare ConfigMap. Default: default.
	Profile string `json:"profile,omitempty"`
	// Cluster is the RayCluster that the job needs.
	Cluster ClusterSpec `json:"cluster,omitzero"`
	// Sharing says which other steps may use the cluster, and how long it stays.
	Sharing SharingSpec `json:"sharing,omitzero"`
	// Submitter says what hands the job to Ray.
	Submitter SubmitterSpec `json:"submitter,omitzero"`
	// Queue puts the cluster into a queue of Kueue's.
	Queue QueueSpec `json:"queue,omitzero"`
}

// FilesSpec says how a step's files travel.
type FilesSpec struct {
	// Inputs are files and folders in the working directory of rayshare run that go into the job's folder, whatever .gitignore says.
	Inputs []string `json:"inputs,omitempty"`
	// Outputs are files and folders that the job sees as they are in the working directory of rayshare run, and whose changes come back there.
	Outputs []string `json:"outputs,omitempty"`
	// ByReference names Argo artifacts that are not copied. The job gets the URI of each as $RAYSHARE_ARTIFACT_<NAME>.
	// With the name checkpoints, $RAYSHARE_CHECKPOINTS is a URI that is the same for all attempts.
	ByReference []string `json:"byReference,omitempty"`
	// Checkpoints is a folder in the job's folder that is saved while the job runs, and that a retry starts with.
	// The job gets its absolute path as $RAYSHARE_CHECKPOINTS.
	Checkpoints string `json:"checkpoints,omitempty"`
	// CheckpointInterval is the longest that a finished file there waits until it is being saved. Default: 30s.
	CheckpointInterval *Duration `json:"checkpointInterval,omitempty"`
}

// CopiedCheckpoints returns the clean path of the folder that is saved, or "".
func (f FilesSpec) CopiedCheckpoints() string {
	if f.Checkpoints == "" || slices.Contains(f.ByReference, artifact.CheckpointsName) {
		return ""
	}
	return path.Clean(f.Checkpoints)
}

// Interval returns checkpointInterval, or its default.
func (f FilesSpec) Interval() time.Duration {
	return time.Duration(ptr.Deref(f.CheckpointInterval, DefaultCheckpointInterval))
}

// HasCheckpoints reports whether the step has any, copied or by reference. An artifact of that name goes first.
func (f FilesSpec) HasCheckpoints(declared *artifact.Set) bool {
	return f.Checkpoints != "" || slices.Contains(f.ByReference, artifact.CheckpointsName) && !declared.Has(artifact.CheckpointsName)
}

// QueueSpec says how Kueue admits the cluster.
type QueueSpec struct {
	// Name is a LocalQueue in the step's namespace.
	Name string `json:"name,omitempty"`
	// WorkloadPriorityClass is the cluster's priority in the queue.
	WorkloadPriorityClass string `json:"workloadPriorityClass,omitempty"`
}

// RuntimeEnv is Ray's runtime environment. Raw values go to Ray as they are.
type RuntimeEnv struct {
	// EnvVars are environment variables for the driver, tasks and actors.
	EnvVars map[string]string `json:"env_vars,omitempty"`
	// WorkingDir is the job's working directory: the URI of a zip file or, for rayshare run, a local folder or zip file.
	WorkingDir string `json:"working_dir,omitempty"`
	// PyModules are Python modules to make importable: URIs or, for rayshare run, local folders, .py files and wheels.
	PyModules []string `json:"py_modules,omitempty"`
	// Excludes are .gitignore patterns for files that are not uploaded.
	Excludes []string `json:"excludes,omitempty"`
	// Pip is a list of requirements, Ray's object form or, for rayshare run, a local requirements file.
	// The files that it includes with -r are read too; other relative paths, such as -e ., are refused.
	Pip json.RawMessage `json:"pip,omitempty"`
	// UV is the same as pip, installed with uv.
	UV json.RawMessage `json:"uv,omitempty"`
	// Conda is a conda environment, the name of one in the image or, for rayshare run, a local YAML file.
	Conda json.RawMessage `json:"conda,omitempty"`
	// PyExecutable is the command that starts Ray's workers.
	PyExecutable string `json:"py_executable,omitempty"`
	// WorkerProcessSetupHook names a function that each worker calls first.
	WorkerProcessSetupHook string `json:"worker_process_setup_hook,omitempty"`
	// ImageURI is an image that Ray runs the workers in.
	ImageURI string `json:"image_uri,omitempty"`
	// Container is Ray's older form of image_uri.
	Container json.RawMessage `json:"container,omitempty"`
	// JavaJars are URIs of jar files.
	JavaJars []string `json:"java_jars,omitempty"`
	// Nsight configures the Nsight profiler.
	Nsight json.RawMessage `json:"nsight,omitempty"`
	// RocprofSys configures the ROCm profiler.
	RocprofSys json.RawMessage `json:"rocprof_sys,omitempty"`
	// Config says how Ray sets the environment up.
	Config RuntimeEnvConfig `json:"config,omitzero"`
}

// RuntimeEnvConfig says how Ray sets a runtime environment up.
type RuntimeEnvConfig struct {
	// SetupTimeoutSeconds limits the set-up; -1 means no limit. Ray's default: 600.
	SetupTimeoutSeconds *int32 `json:"setup_timeout_seconds,omitempty"`
	// EagerInstall sets the environment up on all nodes at once. Ray's default: true.
	EagerInstall *bool `json:"eager_install,omitempty"`
	// LogFiles are further files that get the set-up's log.
	LogFiles []string `json:"log_files,omitempty"`
}

// DriverSpec is what Ray reserves for the entrypoint.
type DriverSpec struct {
	// CPUs is a number of Ray's CPUs.
	CPUs float64 `json:"cpus,omitempty"`
	// GPUs is a number of GPUs, or a fraction of one.
	GPUs float64 `json:"gpus,omitempty"`
	// Memory is a quantity, such as 1Gi.
	Memory *resource.Quantity `json:"memory,omitempty"`
	// CustomResources are amounts of Ray's custom resources.
	CustomResources map[string]float64 `json:"customResources,omitempty"`
}

// Reserves reports whether it has anything.
func (d DriverSpec) Reserves() bool {
	return d.CPUs > 0 || d.GPUs > 0 || d.Memory != nil || len(d.CustomResources) > 0
}

// ClusterSpec describes a cluster, in the short form, as a whole RayClusterSpec, or by the name of one that exists.
type ClusterSpec struct {
	ShortForm
	// Auth is how Ray checks its callers: token or none. Default: token, where the Ray version has it (2.52 and later).
	Auth AuthMode `json:"auth,omitempty"`
	// Metadata goes on the RayCluster object itself, where batch schedulers look for their queue.
	Metadata ClusterMetadata `json:"metadata,omitzero"`
	// Spec is a whole KubeRay RayClusterSpec, in place of the short form. It may have any field of the installed CRD.
	Spec strict.Deferred[rayv1.RayClusterSpec] `json:"spec,omitzero"`
	// Existing names somebody's RayCluster in this namespace, which is used and never changed or deleted.
	Existing string `json:"existing,omitempty"`
}

// ClusterMetadata is on a RayCluster. Steps share a cluster only if it is equal.
type ClusterMetadata struct {
	// Labels are the RayCluster's, such as volcano.sh/queue-name.
	Labels map[string]string `json:"labels,omitempty"`
	// Annotations are the RayCluster's, up to 16 KiB.
	Annotations map[string]string `json:"annotations,omitempty"`
}

// ShortForm describes a cluster in a few fields.
type ShortForm struct {
	// Image is the image of all Ray pods.
	Image string `json:"image,omitempty"`
	// RayVersion is the version of Ray in the image. Default: the tag of an image named ray, ray-ml or ray-llm, or else what the running
	// cluster says.
	RayVersion string `json:"rayVersion,omitempty"`
	// Head is the head pod. If there are workers, it offers no CPUs to tasks.
	Head GroupSpec `json:"head,omitzero"`
	// Workers are the worker groups. They merge by name; an empty list removes those of the profile.
	Workers []WorkerSpec `json:"workers,omitzero"`
	// Autoscaling lets Ray add and remove workers, between each group's minReplicas and maxReplicas. Default: false.
	Autoscaling *bool `json:"autoscaling,omitempty"`
	PodOptions
}

// PodOptions apply to all pods of a cluster, or to those of one group. A group's are added to the
// cluster's, and win where both have the same name, key or path.
type PodOptions struct {
	// RayStartParams are options of "ray start", without the dashes in front.
	RayStartParams map[string]string `json:"rayStartParams,omitempty"`
	// Env are variables of Ray's container, as in a pod.
	Env []corev1.EnvVar `json:"env,omitempty"`
	// EnvFrom takes variables from Secrets and ConfigMaps, for every job on the cluster. For one job, use the step's own envFrom.
	EnvFrom []corev1.EnvFromSource `json:"envFrom,omitempty"`
	// Volumes are as in a pod.
	Volumes []corev1.Volume `json:"volumes,omitempty"`
	// VolumeMounts are those of Ray's container.
	VolumeMounts []corev1.VolumeMount `json:"volumeMounts,omitempty"`
	// ServiceAccountName is the account that the pods run as.
	ServiceAccountName string `json:"serviceAccountName,omitempty"`
	// NodeSelector is as in a pod.
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`
	// Tolerations are as in a pod.
	Tolerations []corev1.Toleration `json:"tolerations,omitempty"`
	// ImagePullSecrets are as in a pod.
	ImagePullSecrets []corev1.LocalObjectReference `json:"imagePullSecrets,omitempty"`
	// SecurityContext is the pods'. A group's replaces the cluster's.
	SecurityContext *corev1.PodSecurityContext `json:"securityContext,omitempty"`
	// ContainerSecurityContext is that of Ray's container. A group's replaces the cluster's.
	ContainerSecurityContext *corev1.SecurityContext `json:"containerSecurityContext,omitempty"`
	// Labels go on the pods.
	Labels map[string]string `json:"labels,omitempty"`
	// Annotations go on the pods.
	Annotations map[string]string `json:"annotations,omitempty"`
}

// GroupSpec describes the head, or the pods of a worker group.
type GroupSpec struct {
	// Resources are the Kubernetes requests and limits of each pod.
	Resources corev1.ResourceRequirements `json:"resources,omitzero"`
	PodOptions
}

// WorkerSpec describes a worker group.
type WorkerSpec struct {
	// Name is the group's name. Default: workers.
	Name string `json:"name,omitempty"`
	// Replicas is the number of pods, at first if there is autoscaling. Default: minReplicas, or else 1.
	Replicas *int32 `json:"replicas,omitempty"`
	// MinReplicas is the fewest pods that autoscaling leaves. Default: 0.
	MinReplicas *int32 `json:"minReplicas,omitempty"`
	// MaxReplicas is the most pods that autoscaling starts. Default: replicas.
	MaxReplicas *int32 `json:"maxReplicas,omitempty"`
	GroupSpec
}

// AuthMode says how a cluster authenticates its callers.
type AuthMode string

// The values of cluster.auth.
const (
	AuthToken AuthMode = "token"
	AuthNone  AuthMode = "none"
)

// SharingSpec says which steps share a cluster, and how long it stays.
type SharingSpec struct {
	// Scope is who shares the cluster: labels (runs with equal sharing labels), run (the steps of this run) or step (a dedicated cluster).
	// Default: labels.
	Scope sharing.Scope `json:"scope,omitempty"`
	// LabelKeys are the run's labels to share by; the run must have them all. Default: rayshare.dev/pool, if the run has it.
	LabelKeys []string `json:"labelKeys,omitzero"`
	// IdleTimeout is how long the step's lock outlasts the step. Default: 5m.
	IdleTimeout *Duration `json:"idleTimeout,omitempty"`
	// WorkersIdleTimeout is how long after the step an unused cluster drops its workers. The next step gets them back.
	// It has no effect in a queue of Kueue's. Default: never.
	WorkersIdleTimeout *Duration `json:"workersIdleTimeout,omitempty"`
	// MaxJobs is how many jobs the cluster runs at once; further steps wait their turn. Default: as many as fit into the head's memory.
	MaxJobs *int32 `json:"maxJobs,omitempty"`
	// Needs is what the job uses at once: cpu, gpu, memory, or a custom resource of Ray's.
	// The step waits until those that run leave that much. Default: nothing.
	Needs Needs `json:"needs,omitempty"`
	// MaxClusters is how many clusters the steps may have. One that finds no room starts another. It takes maxJobs or needs. Default: 1.
	MaxClusters *int32 `json:"maxClusters,omitempty"`
	// Priority orders the steps that wait for their turn: the higher goes first. It takes maxJobs or needs. Default: 0.
	Priority *int32 `json:"priority,omitempty"`
	// MaxAge is the age at which a cluster takes no new steps, but those of a run that has left something there. Default: none.
	MaxAge *Duration `json:"maxAge,omitempty"`
	// Keep is when the cluster stays for people to look at: never, onFailure or always. Default: never.
	Keep KeepPolicy `json:"keep,omitempty"`
	// KeepFor is how long a kept cluster stays, or forever. Default: 24h.
	KeepFor *KeepDuration `json:"keepFor,omitempty"`
	// KeepWorkers, if false, keeps only the head: the workers go when they would have without the keep.
	// It has no effect in a queue of Kueue's. Default: true.
	KeepWorkers *bool `json:"keepWorkers,omitempty"`
	// Leftovers is what becomes of the files, processes, detached actors and placement groups that a run leaves, when it ends: remove,
	// or keep for later runs. Steps that differ in it never share a cluster. Default: remove.
	Leftovers LeftoversPolicy `json:"leftovers,omitempty"`
	// KeepPaths are files and folders that outlast a run whose leftovers are removed, such as caches. Each is absolute or begins with ~/.
	// Runs share a cluster only if these are equal. Default: [~/.cache].
	KeepPaths []string `json:"keepPaths,omitzero"`
}

// Age returns maxAge, or zero.
func (s SharingSpec) Age() time.Duration { return time.Duration(ptr.Deref(s.MaxAge, 0)) }

// LeftoversPolicy says what becomes of what a run's jobs leave on a cluster.
type LeftoversPolicy string

// The values of sharing.leftovers.
const (
	LeftoversKeep   LeftoversPolicy = "keep"
	LeftoversRemove LeftoversPolicy = "remove"
)

// KeepPolicy says after which steps a cluster is kept.
type KeepPolicy string

// The values of sharing.keep.
const (
	KeepNever     KeepPolicy = "never"
	KeepOnFailure KeepPolicy = "onFailure"
	KeepAlways    KeepPolicy = "always"
)

// SubmitterSpec says what hands the job to Ray.
type SubmitterSpec struct {
	// Mode is what submits: pod (a pod whose log is the job's log) or inline (the plugin itself, which is faster).
	// A step that needs a Secret or an artifact store gets a pod either way. Default: pod.
	Mode SubmitterMode `json:"mode,omitempty"`
	// WaitForWorkers, if false, submits the job as soon as the head is ready, so that its runtimeEnv and driver start beside the
	// workers. The job may then find no workers at first. It has no effect with a submitter pod, autoscaling or an existing cluster.
	// Default: true.
	WaitForWorkers *bool `json:"waitForWorkers,omitempty"`
	// Resources are the submitter pod's. Default: requests of 10m and 64Mi, and a limit of 128Mi, or of 512Mi if it moves artifacts.
	Resources corev1.ResourceRequirements `json:"resources,omitzero"`
	// PodTemplate is the base of the submitter pod, for such things as tolerations and labels.
	PodTemplate strict.Deferred[corev1.PodTemplateSpec] `json:"podTemplate,omitzero"`
}

// SubmitterMode says where the submitter runs.
type SubmitterMode string

// The values of submitter.mode.
const (
	SubmitFromPod SubmitterMode = "pod"
	SubmitInline  SubmitterMode = "inline"
)

// Source is the text of a step.
type Source struct {
	// Text is YAML or JSON.
	Text []byte
	// FromEngine is set if Text is JSON that an engine made of its author's YAML. Numbers have lost
	// their spelling on the way, so one with a fraction is refused where text is expected.
	FromEngine bool
	// Entrypoint, if set, is the step's entrypoint, given apart from Text so that it needs no quoting.
	Entrypoint string
	// LocalFiles is set if the runtime environment may name this process's files. It takes a Step.Foreground.
	LocalFiles bool
	// AsksCRD is set if the API server will see the cluster, and so find the typos in cluster.spec.
	AsksCRD bool
	// Artifacts, if set, are the files that the engine declares beside the step.
	Artifacts *artifact.Set
	// HasStore is set if the engine can place checkpoints in a store.
	HasStore bool
	// Lends is set if the step has no job, and holds its cluster for a command.
	Lends bool
}

// GraceVariable tells Ray a job's grace period, in whole seconds.
const GraceVariable = "RAY_JOB_STOP_WAIT_TIME_S"

// Grace returns stopGracePeriod, or zero.
func (s *Spec) Grace() time.Duration { return time.Duration(ptr.Deref(s.StopGracePeriod, 0)) }

// NeedsKubelet reports whether the job takes variables from Secrets or ConfigMaps, which only a pod is given.
func (s *Spec) NeedsKubelet() bool {
	return len(s.EnvFrom) > 0 || slices.ContainsFunc(s.Env, func(variable corev1.EnvVar) bool { return variable.ValueFrom != nil })
}

// NodeAgentField names a field of the step that only a cluster with the node agent can serve, or returns "".
func (s *Spec) NodeAgentField(artifacts *artifact.Set) string {
	switch {
	case len(s.Env) > 0:
		return "env"
	case len(s.EnvFrom) > 0:
		return "envFrom"
	case len(s.PassEnv) > 0:
		return "passEnv"
	case len(s.Files.Inputs) > 0:
		return "files.inputs"
	case len(s.Files.Outputs) > 0:
		return "files.outputs"
	case s.Files.CopiedCheckpoints() != "":
		return "files.checkpoints"
	case artifacts != nil && len(artifacts.Values) > 0:
		return "outputs.parameters"
	case artifacts.InFolder():
		return "artifacts"
	}
	return ""
}
