package integration

import (
	"fmt"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/rayshare/rayshare/executor/config"
	"github.com/rayshare/rayshare/executor/engine/registry"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/strict"
	"github.com/rayshare/rayshare/internal/strict/yamlnode"
)

// ourName is the name of both the StepAction and the Task.
const ourName = "rayshare"

// parameter matches what Tekton replaces before a step runs.
var parameter = regexp.MustCompile(`\$\((?:params|context|tasks|steps|step|workspaces|results|inputs|tt)[.\[][^)]*\)`)

var manifests = &registry.Manifests{
	Group:  "tekton.dev",
	Finder: func() func(*yaml.Node) (registry.FoundStep, bool) { return findStep },
}

// refersToUs reports whether a reference names our StepAction or Task, itself or through the cluster resolver.
func refersToUs(reference *yaml.Node) bool {
	return yamlnode.Text(reference, "name") == ourName || yamlnode.Text(reference, "resolver") == "cluster" &&
		slices.ContainsFunc(yamlnode.Items(yamlnode.Get(reference, "params")), func(param *yaml.Node) bool {
			return yamlnode.Text(param, "name") == "name" && yamlnode.Text(param, "value") == ourName
		})
}

func findStep(node *yaml.Node) (registry.FoundStep, bool) {
	step := registry.FoundStep{Draft: config.Draft{Parameter: parameter, Source: spec.Source{LocalFiles: true}}}
	known := []string{"entrypoint", "step"}
	if refersToUs(yamlnode.Get(node, "ref")) {
		known = append(known, "results", "directory")
	} else if !refersToUs(yamlnode.Get(node, "taskRef")) {
		return step, false
	}
	// A matrix gives a param its values only when it fans out.
	for _, param := range yamlnode.Items(yamlnode.Get(node, "matrix", "params")) {
		setParam(&step, yamlnode.Text(param, "name"), yamlnode.String("$(params.matrix)"))
	}
	for _, param := range yamlnode.Items(yamlnode.Get(node, "params")) {
		if name, value := yamlnode.Text(param, "name"), yamlnode.Get(param, "value"); !slices.Contains(known, name) {
			step.Error = fmt.Sprintf("the param %s would be ignored; %s", name, strict.Suggest(name, known))
		} else if value != nil {
			setParam(&step, name, value)
		}
	}
	return step, true
}

func setParam(s *registry.FoundStep, name string, value *yaml.Node) {
	switch {
	case name != "entrypoint" && name != "step":
	case value.Kind != yaml.ScalarNode:
		s.Error = "the param " + name + ` must be text; write it as a block, after "value: |"`
	case name == "entrypoint":
		s.Draft.Entrypoint = value.Value
	default:
		s.Draft.Text = []byte(value.Value)
	}
}
