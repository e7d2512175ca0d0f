// Package result has the ways in which the work on a step can stop short: it waits, it ends with a verdict, or
// Ray does not answer. They are errors, so that any part of a state's handler can return one.
package result

import (
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/internal/node"
)

type (
	// Wait means that all is well, and says what comes next.
	Wait struct {
		Reason string
		// PollingSince is set if only asking Ray again can end the wait.
		PollingSince time.Time
		// Queued is set if the step waits for its turn, which counts against queueTimeout.
		Queued bool
		// OverQuota is set if a ResourceQuota refuses the step's pods.
		OverQuota bool
		// Lacks names the resources for want of which one of them finds no node.
		Lacks []string
		// Behind is set if an earlier step of this process waits for the same job slots.
		Behind bool
		// Progress is set if it waits for files. Reason says the same, but changes less often.
		Progress node.Progress
	}
	// End means that the step ends with this verdict, once its job is stopped.
	End struct{ Verdict Verdict }
	// Unreachable means that Ray gave no usable answer.
	Unreachable struct{ Cause error }
)

func (e *Wait) Error() string { return e.Reason }

func (e *End) Error() string { return e.Verdict.Message }

func (e *Unreachable) Error() string { return "Ray's dashboard does not answer: " + e.Cause.Error() }

func (e *Unreachable) Unwrap() error { return e.Cause }

// WaitFor returns a Wait that a watch event can end. Its text is "waiting for" and the given words.
func WaitFor(format string, args ...any) error {
	return &Wait{Reason: "waiting for " + fmt.Sprintf(format, args...)}
}

// Poll returns a Wait for something that only Ray can tell, and that has been going on since then.
func Poll(since time.Time, format string, args ...any) error {
	return &Wait{Reason: fmt.Sprintf(format, args...), PollingSince: since}
}

// EndAs returns an End.
func EndAs(phase engine.Phase, format string, args ...any) error {
	return &End{Verdict{Phase: phase, Message: fmt.Sprintf(format, args...)}}
}

// Is reports whether err is or wraps a T.
func Is[T error](err error) bool {
	_, found := errors.AsType[T](err)
	return found
}

// OverQuota reports whether a ResourceQuota has refused a request.
func OverQuota(err error) bool {
	// A quota that is new refuses everything until Kubernetes has counted what is in use.
	return apierrors.IsForbidden(err) &&
		(strings.Contains(err.Error(), "exceeded quota") || strings.Contains(err.Error(), "status unknown for quota"))
}

// Verdict is how a step ended.
type Verdict struct {
	Phase   engine.Phase `json:"phase"`
	Message string       `json:"message"`
	// LastLines are the end of the log of a job that did not succeed.
	LastLines string `json:"lastLines,omitempty"`
	ExitCode  *int   `json:"exitCode,omitempty"`
	// Cancelled is set if somebody ended the step, which is no failure to look into.
	Cancelled bool `json:"cancelled,omitempty"`
	// Terminated is set if Ray has ended the job with SIGTERM, and so has no exit code of it.
	Terminated bool `json:"terminated,omitempty"`
	// KeptUntil is set if the cluster is kept.
	KeptUntil time.Time `json:"keptUntil,omitzero"`
	At        time.Time `json:"at"`
}

// IsQueued reports whether err is a Wait for the step's turn.
func IsQueued(err error) bool {
	wait, waiting := errors.AsType[*Wait](err)
	return waiting && wait.Queued
}
