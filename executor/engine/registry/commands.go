package registry

import (
	"context"
	"errors"
	"net"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/server"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/kube"
)

// Host is what a command gives an engine to work with.
type Host struct {
	kube.Connection
	Namespace string
	Options   engine.Options
	// InCluster is set if this process runs in a pod of that Kubernetes cluster.
	InCluster bool
}

// Plugin is "rayshare plugin" as the sidecar of an engine's pod.
type Plugin struct {
	// Selected reports whether the flags ask for this engine. Without it, the engine is the default.
	Selected func() bool
	// TokenFile, if set, has the bearer token that callers must send, unless a flag names another file.
	TokenFile string
	// Serve sets server.Execute, and answers calls until ctx ends.
	Serve func(ctx context.Context, host Host, server server.Server, listener net.Listener) error
}

// ErrStandalone means that a container cannot be part of its run, and that its step may run as one from a terminal does.
var ErrStandalone = errors.New("this step does not belong to its run")

// Container is "rayshare run" in a container that an engine has started.
type Container interface {
	// PassesStep reports whether the flags say that the engine supplies the step. The command's arguments are
	// then the engine's, and the command is the container's only process.
	PassesStep() bool
	// Detect reports whether this process is in one of the engine's containers.
	Detect(Host) bool
	// Identify returns the run that the container is part of, and the engine as the container sees it. It may fail with ErrStandalone.
	Identify(context.Context, Host) (engine.Run, engine.Engine, error)
	// Step returns the step to run, given the one on the command line.
	Step(name string, source spec.Source, args []string) (engine.Step, error)
	// Finish hands the step's outputs to the engine, which may change its status.
	Finish(context.Context, Host, engine.Status) (engine.Status, error)
}
