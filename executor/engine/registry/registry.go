// Package registry is the registry of workflow engines. The commands know an engine only through it.
package registry

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/engine/check"
	"github.com/rayshare/rayshare/executor/inspect"
)

// Integration is all that rayshare's commands know of a workflow engine. Only Title and Engine are required.
type Integration struct {
	// Title is the engine's name in messages.
	Title  string
	Engine engine.Engine
	// AddToScheme adds the engine's Go types to the commands' clients.
	AddToScheme func(*runtime.Scheme) error

	// Plugin adds the engine's flags to "rayshare plugin", and returns what that command does for the engine.
	Plugin func(*pflag.FlagSet) Plugin
	// Container does the same for "rayshare run".
	Container func(*pflag.FlagSet) Container

	// StepName improves on the name in a step's record.
	StepName func(inspect.StoredStep) string
	// NodeNames returns names that only a run's object has, by the Step of their holders.
	NodeNames func(ctx context.Context, reader client.Reader, run client.ObjectKey) map[string]string
	// Manifests lets "rayshare validate" find steps in the engine's objects.
	Manifests *Manifests
	// Doctor has the engine's checks for "rayshare doctor".
	Doctor *check.Engine
}

var registered []Integration

// Register adds an engine. Call it from an init function; only a test needs the function that undoes it.
func Register(integration Integration) (unregister func()) {
	name := integration.Engine.Name()
	if _, taken := Named(name); taken {
		panic("engine " + name + " is registered twice")
	}
	before := registered
	registered = append(slices.Clone(before), integration)
	slices.SortFunc(registered, func(a, b Integration) int { return cmp.Compare(a.Engine.Name(), b.Engine.Name()) })
	return func() { registered = before }
}

// All returns the registered engines, sorted by name.
func All() []Integration { return registered }

// Named returns the engine whose holders have this name.
func Named(name string) (Integration, bool) {
	if i := slices.IndexFunc(registered, func(other Integration) bool { return other.Engine.Name() == name }); i >= 0 {
		return registered[i], true
	}
	return Integration{}, false
}

// Engines returns the Engine of each.
func Engines() (all []engine.Engine) {
	for _, integration := range registered {
		all = append(all, integration.Engine)
	}
	return all
}

// AddToScheme adds the Go types of all engines.
func AddToScheme(scheme *runtime.Scheme) (err error) {
	for _, integration := range registered {
		if integration.AddToScheme != nil {
			err = errors.Join(err, integration.AddToScheme(scheme))
		}
	}
	return err
}

// StepName returns what people call a step.
func StepName(step inspect.StoredStep) string {
	if integration, _ := Named(step.Holder.Engine); integration.StepName != nil {
		return integration.StepName(step)
	}
	return step.Name
}

// NodeNames returns the names that any engine has for the steps of a run.
func NodeNames(ctx context.Context, reader client.Reader, run client.ObjectKey) map[string]string {
	names := map[string]string{}
	for _, integration := range registered {
		if integration.NodeNames != nil {
			maps.Copy(names, integration.NodeNames(ctx, reader, run))
		}
	}
	return names
}
