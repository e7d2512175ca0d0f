// Package engine has the types that engines, the executor and the janitor exchange: runs, steps and their status.
package engine

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/artifact"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/sharing"
)

// Run is the object that steps belong to, such as a Workflow. It owns their records.
type Run struct {
	APIVersion string    `json:"apiVersion"`
	Kind       string    `json:"kind"`
	Namespace  string    `json:"namespace"`
	Name       string    `json:"name"`
	UID        types.UID `json:"uid"`
}

// OwnerReference makes an object go with the run.
func (r Run) OwnerReference() metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: r.APIVersion, Kind: r.Kind, Name: r.Name, UID: r.UID}
}

// Step is one attempt of a step, as its engine sees it now.
type Step struct {
	Holder sharing.Holder
	// Name is what people call the step.
	Name     string
	Identity Identity
	// Source and RunLabels are read when the attempt begins. Later changes do not reach it.
	Source    spec.Source
	RunLabels map[string]string
	// Cancel, if set, ends the step and says why.
	Cancel string
	// ExitCode goes with Cancel if the command that has borrowed the cluster has exited.
	ExitCode *int
	// WithCheckpoints goes with Source.HasStore. It returns the artifacts together with a place for checkpoints, which has a name in it.
	WithCheckpoints func(ctx context.Context, name string) (*artifact.Set, error)
	// Timeout, if set, is the engine's limit on the whole step.
	Timeout time.Duration
	// Foreground is set if this process is "rayshare run".
	Foreground *Foreground
	// RequiredOutputs are the outputs without which a job's success is the step's failure.
	RequiredOutputs []string
	// SubmitterLabels are labels that the engine wants on the submitter pod.
	SubmitterLabels map[string]string
	// MoverMetadata goes on a submitter that moves artifacts, as on the engine's own pods. Workload identity goes by it.
	MoverMetadata spec.ClusterMetadata
}

// Identity is what the attempts of a step have in common.
type Identity struct {
	// Name differs between the steps of a run, and between the items of a loop. Default: the holder's Step.
	Name string
	// Attempt counts from 0. Recount is set if there may have been more, which only the records tell.
	Attempt int
	Recount bool
}

// Call names a call of "rayshare run" by what it is given, since a script may make any number.
func Call(name string, source spec.Source) string {
	return fmt.Sprintf("%s %x", name, sha256.Sum256(fmt.Appendf(nil, "%q %q", source.Text, source.Entrypoint)))
}

// Foreground is a process that submits its step's job, unless that needs a Secret or a ConfigMap, and fetches its files.outputs.
type Foreground struct {
	// Log gets the job's log as it is written.
	Log io.Writer
	// Container, if set, is the container whose log that is.
	Container *Container
}

// Container names a container in the run's namespace.
type Container struct {
	Pod  string `json:"pod"`
	Name string `json:"name"`
}

// Phase is how far a step has come.
type Phase string

// The phases of a step. Engines' retry policies depend on the difference between the last two.
const (
	// Pending means that the job has not started.
	Pending Phase = "Pending"
	// Running means that the job has started.
	Running Phase = "Running"
	// Succeeded means that Ray says so.
	Succeeded Phase = "Succeeded"
	// Failed means that the job failed, timed out or was cancelled, or that the step is invalid.
	Failed Phase = "Failed"
	// Error means that the cluster was lost or never started, or that the outputs could not be fetched.
	Error Phase = "Error"
)

// Final reports whether a step in this phase is over.
func (p Phase) Final() bool { return p == Succeeded || p == Failed || p == Error }

// Status is the state of a step.
type Status struct {
	Phase Phase
	// Message says what the step waits for, or how it ended.
	Message string
	// ExitCode is the entrypoint's, if it has exited.
	ExitCode *int
	// Terminated is set if it was stopped with SIGTERM.
	Terminated bool
	// Outputs are set once the phase is final.
	Outputs Outputs
	// Requeue is when to advance the step again, unless the phase is final.
	Requeue time.Duration
	// Progress is set while the step's files are on their way.
	Progress node.Progress
	// Grace is how long the job may take to end once it is stopped, if the step says.
	Grace time.Duration
}

// LogHeading comes before the end of a job's log, in the message of a failure whose cause is not known.
const LogHeading = "\nLast log lines:\n"

// Ownerless reports whether the run has no object in Kubernetes, as one from a terminal.
func (r Run) Ownerless() bool { return r.APIVersion == "" }

// ExitInfrastructure is what container runtimes use for their own failures, so jobs rarely do.
const ExitInfrastructure = 125

// Code returns the exit code of a step that has ended, also if its job has none.
func (s Status) Code() int {
	switch code := s.ExitCode; {
	case s.Phase == Succeeded:
		return 0
	case s.Phase == Error:
		return ExitInfrastructure
	case code == nil || *code == 0:
		return 1
	case *code < 0:
		// A stored verdict may have Ray's negated signal.
		return SignalCode(syscall.Signal(-*code))
	default:
		return *code
	}
}

// SignalCode returns what a shell, and so a container, exits with after a signal.
func SignalCode(signal syscall.Signal) int { return 128 + int(signal) }
