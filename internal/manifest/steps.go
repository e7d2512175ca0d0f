package manifest

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"

	"github.com/rayshare/rayshare/executor"
	"github.com/rayshare/rayshare/internal/strict"
)

// What each engine replaces before a step runs.
var (
	ArgoParameter   = regexp.MustCompile(`\{\{.*?\}\}`)
	tektonParameter = regexp.MustCompile(`\$\((?:params|context|tasks|steps|step|workspaces|results|inputs|tt)[.\[][^)]*\)`)
)

// tektonName is the name of both the StepAction and the Task.
const tektonName = "rayshare"

// Step is a step that was found in a document.
type Step struct {
	// Name says where in the document it is. It is empty for a bare step.
	Name string
	// Line is where it begins in the file, or 0 in JSON.
	Line  int
	Draft executor.Draft
	// Mistake is set if the engine would refuse the way in which the step is passed.
	Mistake string
}

// IsObject reports whether a document is a Kubernetes object.
func IsObject(document *yaml.Node) bool {
	return Get(document, "kind") != nil || Get(document, "apiVersion") != nil
}

// Steps returns the steps in a document: itself if it is no Kubernetes object, and else those of
// an object of Argo's or Tekton's.
func Steps(document *yaml.Node) []Step {
	if !IsObject(document) {
		return []Step{{Line: document.Line, Draft: executor.Draft{Node: document, Source: executor.Source{LocalFiles: true}}}}
	}
	find := argoStep
	if strings.Contains(Text(document, "apiVersion"), "tekton.dev/") {
		find = tektonStep
	}
	object := Text(document, "kind") + " " + cmp.Or(Text(document, "metadata", "name"), Text(document, "metadata", "generateName"))
	var steps []Step
	// Both engines let templates and tasks stand inline at any depth.
	Walk(document, func(node *yaml.Node) bool {
		step, found := find(node)
		if step.Name, step.Line = strings.TrimSpace(object), node.Line; Text(node, "name") != "" {
			step.Name += ", " + Text(node, "name")
		}
		if found {
			steps = append(steps, step)
		}
		return !found
	})
	return steps
}

func argoStep(template *yaml.Node) (Step, bool) {
	step, keys := Step{Draft: executor.Draft{Parameter: ArgoParameter, ParsedByEngine: true}}, 0
	for key, value := range Entries(Get(template, "plugin")) {
		if keys++; levenshtein.ComputeDistance(strings.ToLower(key), executor.PluginKey) <= 2 {
			if step.Draft.Node = value; key != executor.PluginKey {
				step.Mistake = fmt.Sprintf("plugin.%s: did you mean %q?", key, executor.PluginKey)
			}
		}
	}
	if keys > 1 {
		step.Mistake = "plugin: must have one key; the step's fields go below rayshare"
	}
	return step, step.Draft.Node != nil
}

// refersToUs reports whether a reference names our StepAction or Task, itself or through the cluster resolver.
func refersToUs(reference *yaml.Node) bool {
	return Text(reference, "name") == tektonName || Text(reference, "resolver") == "cluster" &&
		slices.ContainsFunc(Items(Get(reference, "params")), func(param *yaml.Node) bool {
			return Text(param, "name") == "name" && Text(param, "value") == tektonName
		})
}

func tektonStep(node *yaml.Node) (Step, bool) {
	step := Step{Draft: executor.Draft{Parameter: tektonParameter, Source: executor.Source{LocalFiles: true}}}
	known := []string{"entrypoint", "step"}
	if refersToUs(Get(node, "ref")) {
		known = append(known, "results")
	} else if !refersToUs(Get(node, "taskRef")) {
		return step, false
	}
	// A matrix gives a param its values only when it fans out.
	for _, param := range Items(Get(node, "matrix", "params")) {
		step.setParam(Text(param, "name"), String("$(params.matrix)"))
	}
	for _, param := range Items(Get(node, "params")) {
		if name, value := Text(param, "name"), Get(param, "value"); !slices.Contains(known, name) {
			step.Mistake = fmt.Sprintf("the param %s would be ignored; %s", name, strict.Suggest(name, known))
		} else if value != nil {
			step.setParam(name, value)
		}
	}
	return step, true
}

func (s *Step) setParam(name string, value *yaml.Node) {
	switch {
	case name != "entrypoint" && name != "step":
	case value.Kind != yaml.ScalarNode:
		s.Mistake = "the param " + name + ` must be text; write it as a block, after "value: |"`
	case name == "entrypoint":
		s.Draft.Entrypoint = value.Value
	default:
		s.Draft.Text = []byte(value.Value)
	}
}
