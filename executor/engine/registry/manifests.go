package registry

import (
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/rayshare/rayshare/executor/config"
	"github.com/rayshare/rayshare/internal/strict/yamlnode"
	"github.com/rayshare/rayshare/sharing"
)

// Manifests says where an engine's objects have steps and labels.
type Manifests struct {
	// Group is the API group of the engine's objects.
	Group string
	// Embedded is set if other projects' objects may hold the engine's own, as a trigger holds the run that it starts.
	Embedded bool
	// RunMetadata are the paths, besides metadata, from which a run takes its labels.
	RunMetadata [][]string
	// Finder returns a function that is given each node of one document, parents first, and finds the step in it.
	Finder func() func(*yaml.Node) (FoundStep, bool)
	// Warnings, if set, returns what a document says outside its steps, and may not mean.
	Warnings func(document *yaml.Node) []string
}

// FoundStep is a step that was found in a document.
type FoundStep struct {
	// Name says where in the document it is. It is empty for a bare step.
	Name string
	// Line is where it begins in the file, or 0 in JSON.
	Line  int
	Draft config.Draft
	// Error is set if the engine would refuse the way in which the step is passed.
	Error string
	// Warnings are about what stands around the step.
	Warnings []string
}

// HasPool reports whether the metadata at one of the paths gives a run the pool label.
func HasPool(document *yaml.Node, paths ...[]string) bool {
	return slices.ContainsFunc(paths, func(path []string) bool {
		metadata := yamlnode.Get(document, path...)
		return yamlnode.Get(metadata, "labels", sharing.PoolLabel) != nil || yamlnode.Get(metadata, "labelsFrom", sharing.PoolLabel) != nil
	})
}
