package manifest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"

	"github.com/rayshare/rayshare/executor"
	"github.com/rayshare/rayshare/internal/lib/strict"
	"github.com/rayshare/rayshare/sharing"
)

// templateTypes are the keys that make a template do something.
var templateTypes = []string{"plugin", "container", "containerSet", "script", "resource", "steps", "dag", "suspend", "data", "http"}

var stepFields = strict.FieldNames[executor.Spec]()

func isNear(name, wanted string) bool {
	return len(name) <= len(wanted)+2 && levenshtein.ComputeDistance(strings.ToLower(name), wanted) <= 2
}

func hasAny(node *yaml.Node, keys ...string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return Get(node, key) != nil })
}

// argoFinder returns a function that finds the step in a node. It must be given parents before their children.
func argoFinder() func(*yaml.Node) (Step, bool) {
	templates := map[*yaml.Node]bool{}
	return func(node *yaml.Node) (Step, bool) {
		for _, template := range append(slices.Clone(Items(Get(node, "templates"))), Get(node, "inline")) {
			if template != nil {
				templates[template] = true
			}
		}
		step, found := argoStep(node)
		if !found && templates[node] {
			step.Mistake = misplacedStep(node)
			found = step.Mistake != ""
		}
		return step, found
	}
}

const fieldsBelowKey = "the step's fields go below rayshare"

func argoStep(template *yaml.Node) (Step, bool) {
	step, keys := Step{Draft: executor.Draft{Parameter: ArgoParameter, ParsedByEngine: true}}, 0
	for key, value := range Entries(Get(template, "plugin")) {
		if keys++; isNear(key, executor.PluginKey) {
			if step.Draft.Node = value; key != executor.PluginKey {
				step.Mistake = fmt.Sprintf("plugin.%s: did you mean %q?", key, executor.PluginKey)
			}
		}
	}
	if step.Draft.Node == nil {
		return Step{}, false
	}
	if keys > 1 {
		step.Mistake = "plugin: must have one key; " + fieldsBelowKey
	}
	for key := range Entries(template) {
		if slices.Contains(stepFields, key) {
			step.Warnings = append(step.Warnings, key+": is ignored beside plugin; "+fieldsBelowKey)
		}
	}
	if Get(template, "metadata", "labels", sharing.PoolLabel) != nil {
		step.Warnings = append(step.Warnings, "metadata.labels["+sharing.PoolLabel+"]: has no effect here; put it on the Workflow")
	}
	return step, true
}

// misplacedStep returns the mistake in a template that is meant as a step, but that Argo would not hand to rayshare.
func misplacedStep(template *yaml.Node) string {
	// Another plugin is called python, and takes an object.
	if plugin := Get(template, "plugin"); Text(plugin, "entrypoint")+Text(plugin, "python")+Text(plugin, "prewarm") != "" {
		return "plugin: lacks the key rayshare; " + fieldsBelowKey
	}
	if hasAny(template, templateTypes...) {
		return ""
	}
	for key, value := range Entries(template) {
		switch {
		case isNear(key, executor.PluginKey):
			return key + `: must stand below plugin, as in "plugin: {rayshare: {entrypoint: ...}}"`
		case isNear(key, "plugin") && Get(value, executor.PluginKey) != nil:
			return key + `: did you mean "plugin"?`
		}
	}
	return ""
}

// exitWarnings finds the exit handlers whose Ray steps Argo does not run after "argo stop".
func exitWarnings(document *yaml.Node) []string {
	spec := cmp.Or(Get(document, "spec", "workflowSpec"), Get(document, "spec"))
	templates := map[string]*yaml.Node{}
	for _, template := range Items(Get(spec, "templates")) {
		templates[Text(template, "name")] = template
	}
	handlerOf := func(node *yaml.Node) string {
		return cmp.Or(Text(node, "hooks", "exit", "template"), Text(node, "onExit"))
	}
	usesRay := templatesWithSteps(Items(Get(spec, "templates")))
	var warnings []string
	if name := handlerOf(spec); usesRay[name] &&
		cmp.Or(Get(templates[name], "retryStrategy"), Get(spec, "retryStrategy"), Get(spec, "templateDefaults", "retryStrategy")) != nil {
		warnings = append(warnings, fmt.Sprintf(`the exit handler %s has a retryStrategy, so Argo fails its Ray step after "argo stop"; `+
			"give the retryStrategy only to a template that the handler calls", name))
	}
	for _, template := range Items(Get(spec, "templates")) {
		Walk(template, func(node *yaml.Node) bool {
			if name := handlerOf(node); name != "" && usesRay[name] {
				warnings = append(warnings, fmt.Sprintf(`the exit hook of %s has a Ray step, which Argo does not start after "argo stop"; `+
					"put what must run then into the workflow's onExit", Text(node, "name")))
			}
			return Get(node, "plugin") == nil
		})
	}
	return warnings
}

// templatesWithSteps returns the names of the templates that are a step or call one.
func templatesWithSteps(templates []*yaml.Node) map[string]bool {
	callers := map[string][]string{}
	var pending []string
	for _, template := range templates {
		name := Text(template, "name")
		Walk(template, func(node *yaml.Node) bool {
			if Get(node, "plugin", executor.PluginKey) != nil {
				pending = append(pending, name)
			}
			if called := Text(node, "template"); called != "" {
				callers[called] = append(callers[called], name)
			}
			return true
		})
	}
	found := map[string]bool{}
	for ; len(pending) > 0; pending = pending[1:] {
		if name := pending[0]; name != "" && !found[name] {
			found[name], pending = true, append(pending, callers[name]...)
		}
	}
	return found
}
