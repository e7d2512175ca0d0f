package manifest

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/rayshare/rayshare/executor"
	"github.com/rayshare/rayshare/internal/lib/strict"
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
	// Warnings are about what stands around the step.
	Warnings []string
}

// IsObject reports whether a document is a Kubernetes object.
func IsObject(document *yaml.Node) bool {
	return Get(document, "kind") != nil || Get(document, "apiVersion") != nil
}

// Name returns an object's kind and name.
func Name(document *yaml.Node) string {
	return strings.TrimSpace(Text(document, "kind") + " " + cmp.Or(Text(document, "metadata", "name"), Text(document, "metadata", "generateName")))
}

func isTekton(document *yaml.Node) bool {
	return strings.Contains(Text(document, "apiVersion"), "tekton.dev/")
}

// Warnings returns what an object of Argo's or Tekton's says outside its steps, and may not mean.
func Warnings(document *yaml.Node) []string {
	switch {
	case isTekton(document):
		return poolWarnings(document)
	case strings.HasPrefix(Text(document, "apiVersion"), "argoproj.io/"):
		return append(poolWarnings(document), exitWarnings(document)...)
	}
	return nil
}

// Steps returns the steps in a document: itself if it is no Kubernetes object, and else those of
// an object of Argo's or Tekton's.
func Steps(document *yaml.Node) []Step {
	if !IsObject(document) {
		return []Step{{Line: document.Line, Draft: executor.Draft{Node: document, FilesAtHand: true, Source: executor.Source{LocalFiles: true}}}}
	}
	find := argoFinder()
	if isTekton(document) {
		find = tektonStep
	}
	object, noPool := Name(document), isRunWithoutPool(document)
	var steps []Step
	// Both engines let templates and tasks stand inline at any depth.
	Walk(document, func(node *yaml.Node) bool {
		step, found := find(node)
		if found {
			if step.Name, step.Line, step.Draft.NoPool = object, node.Line, noPool; Text(node, "name") != "" {
				step.Name += ", " + Text(node, "name")
			}
			steps = append(steps, step)
		}
		return !found
	})
	return steps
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
