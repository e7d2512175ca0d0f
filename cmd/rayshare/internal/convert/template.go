package convert

import (
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/rayshare/rayshare/argo"
	"github.com/rayshare/rayshare/cmd/rayshare/internal/manifest"
	"github.com/rayshare/rayshare/executor/config"
	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/server"
	"github.com/rayshare/rayshare/internal/strict"
	"github.com/rayshare/rayshare/internal/strict/yamlnode"
)

var builtInOutputs = []string{engine.OutputJobID, engine.OutputCluster, engine.OutputDashboardURL, engine.OutputExitCode}

// outputReference matches an output's name where a parameter or an expression uses it.
var outputReference = regexp.MustCompile(`outputs\.parameters(?:\.|\[\\?['"])([\w-]+)`)

// templates converts the templates in and below node. spec is the workflow's spec around it, or nil.
func (f *file) templates(node, spec *yaml.Node) {
	if *f.budget < 0 {
		return
	}
	if yamlnode.Get(node, "templates") != nil {
		spec = node
	}
	if yamlnode.Get(node, "plugin") != nil || yamlnode.Get(node, "resource") != nil {
		converter{f, "template " + cmp.Or(yamlnode.Text(node, "name"), "(inline)")}.template(node, spec)
	}
	for _, child := range node.Content {
		f.templates(child, spec)
	}
}

// template converts an Argo template in place if it creates a RayJob.
func (c converter) template(template, spec *yaml.Node) {
	comments := manifest.Comments(template)
	rayJob, oldKey := yamlnode.Get(template, "plugin", "ray"), "plugin"
	switch {
	case rayJob == nil:
		if rayJob, oldKey = c.rayJobIn(yamlnode.Get(template, "resource")), "resource"; rayJob == nil {
			return
		}
		comments = append(comments, manifest.Comments(rayJob)...)
	case cmp.Or(yamlnode.Text(rayJob, "kind"), "RayJob") != "RayJob" || yamlnode.Get(rayJob, "spec") == nil:
		c.warn("plugin.ray", "is no RayJob, and is left as it is")
		return
	}
	key := yamlnode.Key(template, oldKey)
	yamlnode.Take(template, oldKey)
	yamlnode.Set(template, c.step(rayJob, true), "plugin", server.PluginKey)
	moveComments(key, yamlnode.Key(template, "plugin"))
	c.outputs(template, oldKey == "plugin")
	c.retries(template, spec)
	for _, key := range []string{"volumes", "serviceAccountName", "nodeSelector", "tolerations"} {
		if yamlnode.Get(template, key) != nil {
			c.warn(key, "does not reach Ray's pods or the submitter; set it under cluster.spec or submitter.podTemplate")
		}
	}
	step := yamlnode.Get(template, "plugin", server.PluginKey)
	above := yamlnode.Key(yamlnode.Get(template, "plugin"), server.PluginKey)
	above.HeadComment = c.lost(comments, template)
	c.check(config.Draft{Node: step, Parameter: argo.Parameter, ParsedByEngine: true})
	c.convertedTemplates++
}

// outputs deals with the outputs that came from the RayJob. A step fails for one that is declared and not written.
func (c converter) outputs(template *yaml.Node, fromPlugin bool) {
	const advice = "now the job has to write it to $RAYSHARE_OUTPUTS, unless you use a built-in such as ray-job-id"
	parameters := yamlnode.Get(template, "outputs", "parameters")
	if len(yamlnode.Items(parameters)) == 0 {
		return
	}
	parameters.Content = slices.DeleteFunc(parameters.Content, func(parameter *yaml.Node) bool {
		name, from := yamlnode.Text(parameter, "name"), yamlnode.Get(parameter, "valueFrom")
		path := "outputs.parameters[" + name + "]"
		switch {
		case cmp.Or(yamlnode.Take(from, "jsonPath"), yamlnode.Take(from, "jqFilter")) != nil:
			yamlnode.Set(from, &yaml.Node{Kind: yaml.MappingNode}, "supplied")
			c.warn(path, "was read from the RayJob; %s", advice)
		case !fromPlugin || yamlnode.Get(parameter, "value") != nil || slices.Contains(builtInOutputs, name):
		case c.usedOutputs[name] ||
			cmp.Or(yamlnode.Get(parameter, "globalName"), yamlnode.Get(parameter, "default"), yamlnode.Get(from, "default")) != nil:
			c.warn(path, "was filled in by the plugin; %s", advice)
		default:
			c.warn(path, "is dropped, since the old plugin filled it in and nothing in this file uses it")
			return true
		}
		return false
	})
}

// retries keeps a lost cluster among what is retried. It failed a RayJob, and it ends a step as
// Error, which Argo's default policy leaves out.
func (c converter) retries(template, spec *yaml.Node) {
	own, defaults := yamlnode.Get(template, "retryStrategy"), yamlnode.Get(spec, "templateDefaults", "retryStrategy")
	strategies := []*yaml.Node{own, defaults}
	if own == nil && defaults == nil {
		strategies = []*yaml.Node{yamlnode.Get(spec, "retryStrategy")}
	}
	var policy, expression string
	for _, strategy := range strategies {
		policy, expression = cmp.Or(policy, yamlnode.Text(strategy, "retryPolicy")), cmp.Or(expression, yamlnode.Text(strategy, "expression"))
	}
	switch byDefault := policy == "" && expression == ""; {
	case byDefault && own != nil && own.Kind == yaml.MappingNode:
		yamlnode.Set(own, yamlnode.String("Always"), "retryPolicy")
		c.warn("retryStrategy", "got retryPolicy: Always, since a lost cluster now ends the step as Error, which the default does not retry")
	case policy == "OnFailure" || byDefault && cmp.Or(strategies...) != nil:
		c.warn("retryStrategy", "no longer retries a lost cluster, which now ends the step as Error; set retryPolicy to Always")
	}
}

// rayJobIn returns the RayJob that a resource template creates, or nil.
func (c converter) rayJobIn(resource *yaml.Node) *yaml.Node {
	text := yamlnode.Text(resource, "manifest")
	if !strings.Contains(text, "RayJob") {
		return nil
	}
	rayJob, err := c.parseWithParameters(text)
	switch action := yamlnode.Text(resource, "action"); {
	case errors.Is(err, strict.ErrSecondDocument) || err == nil &&
		slices.ContainsFunc(yamlnode.Items(yamlnode.Get(rayJob, "items")), isRayJob):
		c.leave("resource.manifest", "is left as it is, since it has several objects; give the RayJob a template of its own, and convert again")
		return nil
	case err != nil:
		c.leave("resource.manifest", "is left as it is: %v", err)
		return nil
	case !isRayJob(rayJob):
		return nil
	case action != "create" && action != "apply":
		c.leave("resource", "is left as it is, since it does not create a RayJob but would %s one; rayshare cleans up by itself", action)
		return nil
	}
	for key := range yamlnode.Entries(resource) {
		switch key {
		case "action", "manifest", "setOwnerReference", "successCondition", "failureCondition":
		default:
			c.warn("resource."+key, "is dropped")
		}
	}
	if condition := yamlnode.Text(resource, "successCondition"); !strings.Contains(condition, "SUCCEEDED") &&
		!strings.Contains(condition, "Complete") {
		c.warn("resource.successCondition", "did not wait for the job to succeed, and the step does")
	}
	return rayJob
}

// parseWithParameters parses YAML in which Argo's {{parameters}} need not be quoted.
func (f *file) parseWithParameters(text string) (*yaml.Node, error) {
	document, err := strict.ParseDraft(text, argo.Parameter)
	if err != nil {
		return nil, err
	}
	if document.Partial || document.Node == nil {
		return nil, errors.New("parameters stand for whole lines of it")
	}
	return document.Node, f.budget.Expand(document.Node)
}
