// Package node is how the rest of rayshare talks to the node agent: what they say to each other, and a client.
// Package agent lists the routes.
package node

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/rayshare/rayshare/internal/artifact"
)

// How the node agent sits in a pod.
const (
	// Port is outside the ranges from which Ray and the kernel draw ports.
	Port     = 7297
	PortName = "rayshare-node"
	// ProgramVolume has the program, Ray's plugin and the socket.
	ProgramVolume = "rayshare-node"
	ProgramFolder = "/var/run/rayshare-node"
	// JobsVolume has jobs' folders and the cache. Its path is short, since sockets are made in $TMPDIR.
	JobsVolume = "rayshare-jobs"
	JobsFolder = "/var/lib/rayshare"
	// SharedVolume is the cluster's ReadWriteMany claim, if it has one.
	SharedVolume = "rayshare-shared"
	SharedFolder = "/var/lib/rayshare-shared"
	// Program is its name in rayshare's image, and in ProgramFolder.
	Program = "rayshare-node"
	// BashEnv is the file there that cuts KubeRay's wait for the head short.
	BashEnv = "bash_env"
)

// The variables that configure it. Ray inherits none of them.
const (
	TokenVariable = "RAYSHARE_NODE_TOKEN" //nolint:gosec // a name, not a credential
	// DashboardVariable has the port of Ray's dashboard. Only the head has it.
	DashboardVariable = "RAYSHARE_NODE_DASHBOARD_PORT"
	// LimitVariable has the bytes in JobsVolume past which the kubelet evicts the pod.
	LimitVariable = "RAYSHARE_NODE_DISK_LIMIT"
	// EvictsVariable is set if that volume is on the node's own disk.
	EvictsVariable = "RAYSHARE_NODE_DISK_EVICTS"
	// SharedVariable has SharedFolder, if that is there.
	SharedVariable = "RAYSHARE_NODE_SHARED"
	// VolumesVariable lists, as PATH does, where volumes are mounted that outlast the pod.
	VolumesVariable = "RAYSHARE_NODE_VOLUMES"
)

// RunningVariable is set for all that the node agent has started.
const RunningVariable = "RAYSHARE_NODE"

// AheadVariable has a runtime environment, as JSON, whose packages a node installs as soon as it has started.
const AheadVariable = "RAYSHARE_NODE_AHEAD"

// FolderVariable names a job's folder to its processes.
const FolderVariable = "RAYSHARE_JOB_DIR"

// StepVariable is the same for all attempts of a step, and AttemptVariable counts those from 0.
const (
	StepVariable    = "RAYSHARE_STEP"
	AttemptVariable = "RAYSHARE_ATTEMPT"
)

// OwnVariables are those that no step may set, besides FolderVariable.
var OwnVariables = []string{StepVariable, AttemptVariable, artifact.CheckpointsVariable}

// SyncVariable is set for a process whose changes to the job's outputs have to reach other nodes.
const SyncVariable = "RAYSHARE_NODE_SYNC"

// The parts of a request.
const (
	// Prefix has the protocol's version.
	Prefix = "/rayshare/v1"
	// TokenHeader is not Authorization, which the API server takes for itself.
	TokenHeader = "X-Rayshare-Token"
	// RefusalHeader tells the node agent's own last word from a proxy's trouble.
	RefusalHeader = "X-Rayshare-Refusal"
	// ChecksumHeader has the Checksum of a part.
	ChecksumHeader = "X-Rayshare-Checksum"
	// SequenceHeader has the number of a batch of changes.
	SequenceHeader = "X-Rayshare-Sequence"
	// LongPoll is the longest that a request waits for news.
	LongPoll = 5 * time.Second
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum returns that of a part.
func Checksum(data []byte) string { return fmt.Sprintf("%08x", crc32.Checksum(data, castagnoli)) }

// Hook is the field "rayshare" of a job's runtime environment. Ray hands it on to the job's tasks and actors.
type Hook struct {
	Job string `json:"job"`
	// Run is the same for the jobs whose leftovers go together.
	Run string `json:"run,omitempty"`
	// Step and Attempt become the variables of those names.
	Step    string `json:"step,omitempty"`
	Attempt int    `json:"attempt,omitempty"`
	// Since is when the job's step began, in milliseconds since 1970. It gets no download that is older.
	Since int64 `json:"since,omitempty"`
	// Plain is set if the job is not registered, since it needs only a folder.
	Plain bool `json:"plain,omitempty"`
	// WorkingDir is the job's, if Ray downloads it. A task with another has a folder apart.
	WorkingDir string `json:"working_dir,omitempty"`
	// Shared is set for an actor that a library of Ray's keeps for all jobs. It gets neither the job's folder nor its variables.
	Shared bool `json:"shared,omitempty"`
}

// Job is what a job takes and gives.
type Job struct {
	// Inputs go into its folder, each after those that it lies within. One with the path "." is its code.
	Inputs []Input `json:"inputs,omitempty"`
	// Modules go into a folder on its PYTHONPATH.
	Modules   []Input   `json:"modules,omitempty"`
	Outputs   []string  `json:"outputs,omitempty"`
	Variables Variables `json:"variables,omitempty"`
	// Checkpoints is the folder that snapshots are taken of.
	Checkpoints string `json:"checkpoints,omitempty"`
}

// Synced returns the paths that are the same on all nodes.
func (j Job) Synced() []string {
	if j.Checkpoints == "" {
		return j.Outputs
	}
	return append(slices.Clip(j.Outputs), j.Checkpoints)
}

// Variables are bytes, since a Secret need not be text.
type Variables map[string][]byte

// Input is a pack, and the place of what it holds. If it has one entry at its top, that is what it holds.
type Input struct {
	Pack string `json:"pack"`
	Path string `json:"path"`
	Modes
	// Size is the pack's. The head fills it in.
	Size int64 `json:"size,omitempty"`
}

// Modes says which permissions an input gets in place of its own.
type Modes struct {
	// Top is for the file or folder itself, and Below for all in it.
	Top   *int32 `json:"top,omitempty"`
	Below *int32 `json:"below,omitempty"`
}

// OncePrefix begins the name of a pack that no other job will ask for.
const OncePrefix = "once-"

// Claim is the answer to a job that needs a pack. If neither is set, the caller is to send it.
type Claim struct {
	Have bool `json:"have,omitempty"`
	// Busy is set while it is being sent for another job.
	Busy bool `json:"busy,omitempty"`
}

// Commit closes an upload.
type Commit struct {
	Upload string `json:"upload"`
	Size   int64  `json:"size"`
}

// Progress says how far a transfer has come.
type Progress struct {
	What string `json:"what"`
	Done int64  `json:"done"`
	// Total is 0 while it is unknown.
	Total int64 `json:"total,omitempty"`
}

func (p Progress) String() string {
	if p.Total <= 0 && p.Done <= 0 {
		return p.What
	}
	text := p.What + ": " + Bytes(p.Done)
	if p.Total > 0 {
		text += " of " + Bytes(p.Total)
	}
	return text
}

// Bytes puts a size into words.
func Bytes(size int64) string { return humanize.IBytes(uint64(max(size, 0))) }

// Status is what the head knows of a job.
type Status struct {
	Progress Progress `json:"progress,omitzero"`
	// Fault says why a process of the job could not start.
	Fault string `json:"fault,omitempty"`
	// Full describes the head's disk, if that is full.
	Full string `json:"full,omitempty"`
	// Saving is the last word of whoever saves its checkpoints. It is not Active once that has gone silent.
	Saving Saving `json:"saving,omitzero"`
}

// Phase is how far a job has come, for its files.
type Phase int

// The phases, in order.
const (
	Open Phase = iota
	// Sealed means that the job has ended, and its outputs are wanted.
	Sealed
	// Kept means that only its folder is still wanted.
	Kept
	// Spared means that nothing of it is wanted, but that actors which Ray's libraries share still start under its name.
	Spared
	Removed
)

// State is what a node may have that the head lacks.
type State int

// The states.
const (
	// Settled means nothing, until the node says otherwise.
	Settled State = iota
	// Busy means anything: the job has a process there.
	Busy
	// Final means that it has sent all that it will.
	Final
)

// Report is what a node tells the head about a job.
type Report struct {
	// Pod is the node's name for people.
	Pod string `json:"pod"`
	// RayNode is Ray's ID of it.
	RayNode string `json:"rayNode,omitempty"`
	Run     string `json:"run,omitempty"`
	Plain   bool   `json:"plain,omitempty"`
	// Number rises with each report, so that one which arrives late does not count.
	Number int64 `json:"number"`
	State  State `json:"state"`
	// Fault is set if a process could not start, and Problem if the node could not send its files.
	Fault   string `json:"fault,omitempty"`
	Problem string `json:"problem,omitempty"`
	// Unordered is set if the job has written files there, and none of its processes has had other nodes wait for them.
	Unordered bool `json:"unordered,omitempty"`
}

// Assignment is the head's answer to a Report.
type Assignment struct {
	Job   Job   `json:"job"`
	Phase Phase `json:"phase"`
	// First is set for the node on which the job has begun.
	First bool `json:"first,omitempty"`
}

// Seal is the head's answer to the wish for a job's outputs.
type Seal struct {
	// Waiting names a node that has yet to send its files, and Received counts the bytes that have come meanwhile.
	Waiting  string   `json:"waiting,omitempty"`
	Received int64    `json:"received,omitempty"`
	Outputs  []Output `json:"outputs,omitempty"`
}

// MaxListed bounds the names of an Output, which an engine may have to store.
const MaxListed = 1000

// MaxBeside bounds the names that are given in place of an output.
const MaxBeside = 8

// Output is what has come of one output path.
type Output struct {
	// Size is that of its pack, or 0 if the job has left nothing there. Bytes is that of its files.
	Size  int64 `json:"size"`
	Bytes int64 `json:"bytes"`
	// Files has their names, unless there are more than MaxListed.
	Files []string `json:"files,omitempty"`
	// Beside has what the job's folder holds where it is missing, the newest first.
	Beside []string `json:"beside,omitempty"`
	// Problem is set if it may not be what the job has written, and Conflict if the job is to blame.
	Problem  string `json:"problem,omitempty"`
	Conflict bool   `json:"conflict,omitempty"`
}

// Dismissal tells the head that a job's step is over.
type Dismissal struct {
	// KeptUntil is set if somebody may want to look at its folder.
	KeptUntil time.Time `json:"keptUntil,omitzero"`
}

// Announcement has the packages that another node has begun to install for a job. It is empty if there is no news.
type Announcement struct {
	Number int64 `json:"number,omitempty"`
	// RuntimeEnv is for Ray's plugin, which has written it.
	RuntimeEnv json.RawMessage `json:"runtimeEnv,omitempty"`
}

// Loan is CPUs that a node of Ray's is to count on top of its own.
type Loan struct {
	Node string  `json:"node"`
	CPUs float64 `json:"cpus"`
}
