package integration

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/rayshare/rayshare/argo"
	"github.com/rayshare/rayshare/argo/artifacts"
	"github.com/rayshare/rayshare/executor/config"
	"github.com/rayshare/rayshare/executor/engine/registry"
	"github.com/rayshare/rayshare/executor/server"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/artifact"
	"github.com/rayshare/rayshare/internal/strict"
	"github.com/rayshare/rayshare/internal/strict/yamlnode"
	"github.com/rayshare/rayshare/sharing"
)

var (
	workflowMetadata = [][]string{{"spec", "workflowMetadata"}, {"spec", "workflowSpec", "workflowMetadata"}}
	manifests        = &registry.Manifests{
		Group: "argoproj.io", Embedded: true, RunMetadata: workflowMetadata, Finder: finder,
		Warnings: func(document *yaml.Node) []string {
			return slices.Concat(templateLabelWarnings(document), exitWarnings(document), ownPluginsWarnings(document))
		},
	}
)

// templateLabelWarnings finds a pool label on an object whose own labels Argo does not hand on to its runs.
func templateLabelWarnings(document *yaml.Node) []string {
	if kind := yamlnode.Text(document, "kind"); (kind == "CronWorkflow" || strings.HasSuffix(kind, "WorkflowTemplate")) &&
		registry.HasPool(document, []string{"metadata"}) && !registry.HasPool(document, workflowMetadata...) {
		return []string{"metadata.labels[" + sharing.PoolLabel + "]: has no effect here; put it under spec.workflowMetadata.labels"}
	}
	return nil
}

// ownPluginsWarnings finds a workflow with Ray steps whose own list of plugins, from Argo 4.1 on, lacks ours.
func ownPluginsWarnings(document *yaml.Node) []string {
	spec := cmp.Or(yamlnode.Get(document, "spec", "workflowSpec"), yamlnode.Get(document, "spec"))
	plugins := yamlnode.Items(yamlnode.Get(spec, "executorPlugins"))
	ours := func(plugin *yaml.Node) bool {
		return strings.Contains(yamlnode.Text(plugin, "metadata", "name"), server.PluginKey)
	}
	if len(plugins) == 0 || slices.ContainsFunc(plugins, ours) ||
		len(templatesWithSteps(yamlnode.Items(yamlnode.Get(spec, "templates")))) == 0 {
		return nil
	}
	return []string{"spec.executorPlugins: replaces the namespace's plugins, so none runs the Ray steps; " +
		"install those plugins as ConfigMaps instead"}
}

// templateTypes are the keys that make a template do something.
var templateTypes = []string{"plugin", "container", "containerSet", "script", "resource", "steps", "dag", "suspend", "data", "http"}

var stepFields = strict.FieldNames[spec.Spec]()

// finder returns a function that finds the step in a node. It must be given parents before their children.
func finder() func(*yaml.Node) (registry.FoundStep, bool) {
	templates := map[*yaml.Node]bool{}
	return func(node *yaml.Node) (registry.FoundStep, bool) {
		for _, template := range append(slices.Clone(yamlnode.Items(yamlnode.Get(node, "templates"))), yamlnode.Get(node, "inline")) {
			if template != nil {
				templates[template] = true
			}
		}
		step, found := stepIn(node)
		if !found && templates[node] {
			step.Error = misplacedStep(node)
			found = step.Error != ""
		}
		return step, found
	}
}

const (
	fieldsBelowKey = "the step's fields go below rayshare"
	// Hera 5.18's model of a plugin drops the fields that it does not declare.
	heraCure = "with Hera, use RayStep or ray_script from the Python package rayshare"
)

func stepIn(template *yaml.Node) (registry.FoundStep, bool) {
	step, keys := registry.FoundStep{Draft: config.Draft{Parameter: argo.Parameter, ParsedByEngine: true,
		Source: spec.Source{HasStore: true}}}, 0
	for key, value := range yamlnode.Entries(yamlnode.Get(template, "plugin")) {
		if keys++; strict.IsNear(key, server.PluginKey) {
			if step.Draft.Node = value; key != server.PluginKey {
				step.Error = fmt.Sprintf("plugin.%s: did you mean %q?", key, server.PluginKey)
			}
		}
	}
	if step.Draft.Node == nil {
		return registry.FoundStep{}, false
	}
	if keys > 1 {
		step.Error = "plugin: must have one key; " + fieldsBelowKey
	}
	for key := range yamlnode.Entries(template) {
		if slices.Contains(stepFields, key) {
			step.Warnings = append(step.Warnings, key+": is ignored beside plugin; "+fieldsBelowKey)
		}
	}
	for _, side := range []string{"inputs", "outputs"} {
		for _, item := range yamlnode.Items(yamlnode.Get(template, side, "artifacts")) {
			yamlnode.Walk(item, func(node *yaml.Node) bool {
				if artifacts.PodVariable.MatchString(node.Value) {
					step.Error = fmt.Sprintf("%s.artifacts[%s]: Argo refuses {{pod.name}} in a plugin template; in an output's key, write %s", side,
						yamlnode.Text(item, "name"), artifacts.PodName)
				}
				return true
			})
		}
	}
	step.Warnings = append(step.Warnings, argo.IgnoredFields(template)...)
	step.Draft.Artifacts = &artifact.Set{Inputs: declared(template, "inputs"), Outputs: declared(template, "outputs")}
	for _, item := range yamlnode.Items(yamlnode.Get(template, "outputs", "parameters")) {
		if path := yamlnode.Text(item, "valueFrom", "path"); path != "" {
			step.Draft.Artifacts.Values = append(step.Draft.Artifacts.Values, artifact.Artifact{Name: yamlnode.Text(item, "name"), Path: path})
		}
	}
	return step, true
}

// declared returns a template's artifacts without their locations, which only a run knows.
func declared(template *yaml.Node, side string) (all []artifact.Artifact) {
	for _, item := range yamlnode.Items(yamlnode.Get(template, side, "artifacts")) {
		all = append(all, artifact.Artifact{Name: yamlnode.Text(item, "name"), Path: yamlnode.Text(item, "path")})
		if yamlnode.Get(item, "plugin") != nil {
			all[len(all)-1].Problem = artifacts.Unsupported("plugin")
		}
	}
	return all
}

// misplacedStep returns the mistake in a template that is meant as a step, but that Argo would not hand to rayshare.
func misplacedStep(template *yaml.Node) string {
	// Another plugin is called python, and takes an object.
	plugin := yamlnode.Get(template, "plugin")
	if yamlnode.Text(plugin, "entrypoint")+yamlnode.Text(plugin, "python")+yamlnode.Text(plugin, "prewarm") != "" {
		return "plugin: lacks the key rayshare; " + fieldsBelowKey
	}
	if plugin != nil && plugin.Kind == yaml.MappingNode && len(plugin.Content) == 0 {
		return "plugin: is empty, so no plugin will run it; " + heraCure
	}
	if yamlnode.HasAny(template, templateTypes...) {
		return ""
	}
	for key, value := range yamlnode.Entries(template) {
		switch {
		case strict.IsNear(key, server.PluginKey):
			return key + `: must stand below plugin, as in "plugin: {rayshare: {entrypoint: ...}}"`
		case strict.IsNear(key, "plugin") && yamlnode.Get(value, server.PluginKey) != nil:
			return key + `: did you mean "plugin"?`
		}
	}
	return ""
}

// exitWarnings finds the exit hooks whose Ray steps Argo does not run after "argo stop".
func exitWarnings(document *yaml.Node) []string {
	spec := cmp.Or(yamlnode.Get(document, "spec", "workflowSpec"), yamlnode.Get(document, "spec"))
	handlerOf := func(node *yaml.Node) string {
		return cmp.Or(yamlnode.Text(node, "hooks", "exit", "template"), yamlnode.Text(node, "onExit"))
	}
	usesRay := templatesWithSteps(yamlnode.Items(yamlnode.Get(spec, "templates")))
	var warnings []string
	for _, template := range yamlnode.Items(yamlnode.Get(spec, "templates")) {
		yamlnode.Walk(template, func(node *yaml.Node) bool {
			if name := handlerOf(node); name != "" && usesRay[name] {
				warnings = append(warnings, fmt.Sprintf(`the exit hook of %s has a Ray step, which Argo does not start after "argo stop"; `+
					"put what must run then into the workflow's onExit", yamlnode.Text(node, "name")))
			}
			return yamlnode.Get(node, "plugin") == nil
		})
	}
	return warnings
}

// templatesWithSteps returns the names of the templates that are a step or call one.
func templatesWithSteps(templates []*yaml.Node) map[string]bool {
	callers := map[string][]string{}
	var pending []string
	for _, template := range templates {
		name := yamlnode.Text(template, "name")
		yamlnode.Walk(template, func(node *yaml.Node) bool {
			if yamlnode.Get(node, "plugin", server.PluginKey) != nil {
				pending = append(pending, name)
			}
			if called := yamlnode.Text(node, "template"); called != "" {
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
