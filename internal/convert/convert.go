// Package convert rewrites RayJobs as steps. It works on the YAML itself, so that comments, order
// and spellings stay as their author had them.
package convert

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/rayshare/rayshare/executor"
	"github.com/rayshare/rayshare/internal/manifest"
	"github.com/rayshare/rayshare/internal/strict"
)

// converter collects the warnings for one place in a file.
type converter struct {
	place    string
	warnings *[]string
}

func (c converter) warn(path, format string, args ...any) {
	*c.warnings = append(*c.warnings, c.place+": "+path+": "+fmt.Sprintf(format, args...))
}

// File returns text with its RayJobs converted, and a warning for each thing that did not carry over.
func File(text []byte) ([]byte, []string, error) {
	documents, err := manifest.Parse(text, manifest.BudgetFor(text))
	if err != nil {
		return nil, nil, err
	}
	var warnings []string
	var kept []*yaml.Node
	steps, templates := 0, 0
	for _, document := range documents {
		if isRayJob(document) {
			c := converter{strings.TrimSpace("RayJob " + manifest.Text(document, "metadata", "name")), &warnings}
			*document = *c.step(document, false)
			c.check(executor.Draft{Node: document, Source: executor.Source{LocalFiles: true}})
			steps++
		}
		manifest.Walk(document, func(node *yaml.Node) bool {
			if (converter{"template " + cmp.Or(manifest.Text(node, "name"), "(inline)"), &warnings}).template(node) {
				templates++
			}
			return true
		})
	}
	for _, document := range documents {
		// A step's file holds nothing else, whereas a workflow's may.
		if templates == 0 && manifest.IsObject(document) {
			warnings = append(warnings, fmt.Sprintf("%s %s: is no RayJob, and is left out; apply it as before",
				manifest.Text(document, "kind"), manifest.Text(document, "metadata", "name")))
		} else {
			kept = append(kept, document)
		}
	}
	if steps+templates == 0 {
		return nil, nil, errors.New(`there is no RayJob here, as a manifest, in a resource template or under the plugin key "ray"`)
	}
	converted, err := encode(kept)
	return converted, warnings, err
}

func isRayJob(node *yaml.Node) bool {
	return manifest.Text(node, "kind") == "RayJob" && strings.HasPrefix(manifest.Text(node, "apiVersion"), "ray.io/")
}

// check passes on what validation has to say about a converted step.
func (c converter) check(draft executor.Draft) {
	draft.UnknownConfig = true
	_, _, err := executor.Config{}.Check(draft)
	if invalid, found := errors.AsType[*executor.InvalidError](err); found {
		for _, mistake := range invalid.Mistakes {
			c.warn("the step needs mending", "%s", mistake)
		}
	}
}

// template converts an Argo template in place if it creates a RayJob, and reports whether it did.
func (c converter) template(template *yaml.Node) bool {
	rayJob := manifest.Get(template, "plugin", "ray")
	switch resource := manifest.Get(template, "resource"); {
	case rayJob != nil && cmp.Or(manifest.Text(rayJob, "kind"), "RayJob") == "RayJob" && manifest.Get(rayJob, "spec") != nil:
		manifest.Take(template, "plugin")
	case rayJob != nil:
		c.warn("plugin.ray", "is no RayJob, and is left as it is")
		return false
	default:
		if rayJob = c.rayJobIn(resource); rayJob == nil {
			return false
		}
		manifest.Take(template, "resource")
	}
	step := c.step(rayJob, true)
	manifest.Set(template, step, "plugin", executor.PluginKey)
	for _, parameter := range manifest.Items(manifest.Get(template, "outputs", "parameters")) {
		from := manifest.Get(parameter, "valueFrom")
		if cmp.Or(manifest.Take(from, "jsonPath"), manifest.Take(from, "jqFilter")) != nil {
			manifest.Set(from, &yaml.Node{Kind: yaml.MappingNode}, "supplied")
			c.warn("outputs.parameters["+manifest.Text(parameter, "name")+"]",
				"was read from the RayJob; now the job has to write it to $RAYSHARE_OUTPUTS, unless you use a built-in such as ray-job-id")
		}
	}
	for _, key := range []string{"volumes", "serviceAccountName", "nodeSelector", "tolerations"} {
		if manifest.Get(template, key) != nil {
			c.warn(key, "does not reach Ray's pods or the submitter; set it under cluster.spec or submitter.podTemplate")
		}
	}
	c.check(executor.Draft{Node: step, Parameter: manifest.ArgoParameter, ParsedByEngine: true})
	return true
}

// rayJobIn returns the RayJob that a resource template creates, or nil.
func (c converter) rayJobIn(resource *yaml.Node) *yaml.Node {
	text := manifest.Text(resource, "manifest")
	if !strings.Contains(text, "RayJob") {
		return nil
	}
	rayJob, err := parseWithParameters(text)
	switch action := manifest.Text(resource, "action"); {
	case err != nil:
		c.warn("resource.manifest", "is left as it is: %v", err)
		return nil
	case !isRayJob(rayJob):
		return nil
	case action != "create" && action != "apply":
		c.warn("resource", "is left as it is, since it does not create a RayJob but would %s one; rayshare cleans up by itself", action)
		return nil
	}
	for key := range manifest.Entries(resource) {
		switch key {
		case "action", "manifest", "setOwnerReference", "successCondition", "failureCondition":
		default:
			c.warn("resource."+key, "is dropped")
		}
	}
	if condition := manifest.Text(resource, "successCondition"); !strings.Contains(condition, "SUCCEEDED") && !strings.Contains(condition, "Complete") {
		c.warn("resource.successCondition", "did not wait for the job to succeed, and the step does")
	}
	return rayJob
}

// parseWithParameters parses a manifest in which Argo's {{parameters}} need not be quoted.
func parseWithParameters(text string) (*yaml.Node, error) {
	document, err := strict.ParseDraft(text, manifest.ArgoParameter)
	if err != nil {
		return nil, err
	}
	if document.Partial || document.Node == nil {
		return nil, errors.New("parameters stand for whole lines of it")
	}
	return document.Node, manifest.BudgetFor(nil).Expand(document.Node)
}

func encode(documents []*yaml.Node) ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	for _, document := range documents {
		manifest.Walk(document, func(node *yaml.Node) bool {
			// The encoder does not fold every text back to what it read.
			if node.Style == yaml.FoldedStyle {
				node.Style = yaml.LiteralStyle
			}
			return true
		})
		if err := encoder.Encode(document); err != nil {
			return nil, err
		}
	}
	err := encoder.Close()
	return out.Bytes(), err
}
