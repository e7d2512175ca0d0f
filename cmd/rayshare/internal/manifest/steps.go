// Package manifest finds rayshare's steps in the YAML files that people keep.
package manifest

import (
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/rayshare/rayshare/executor/config"
	"github.com/rayshare/rayshare/executor/engine/registry"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/strict/yamlnode"
)

// ownerOf returns the manifests of the engine that an object belongs to, or nil.
func ownerOf(document *yaml.Node) *registry.Manifests {
	for _, engine := range registry.All() {
		if m := engine.Manifests; m != nil && strings.Contains(yamlnode.Text(document, "apiVersion"), m.Group+"/") {
			return m
		}
	}
	return nil
}

func runMetadata(m *registry.Manifests) [][]string {
	return append([][]string{{"metadata"}}, m.RunMetadata...)
}

// Warnings returns what an engine's object says outside its steps, and may not mean.
func Warnings(document *yaml.Node) (warnings []string) {
	if m := ownerOf(document); m != nil {
		if warnings = poolWarnings(document, runMetadata(m)); m.Warnings != nil {
			warnings = append(warnings, m.Warnings(document)...)
		}
	}
	return warnings
}

// Steps returns the steps in a document: itself if it is no Kubernetes object, and else those that an engine finds in it.
func Steps(document *yaml.Node) (steps []registry.FoundStep) {
	if !yamlnode.IsObject(document) {
		return []registry.FoundStep{{Line: document.Line,
			Draft: config.Draft{Node: document, FilesAtHand: true, Source: spec.Source{LocalFiles: true}}}}
	}
	owner := ownerOf(document)
	for _, engine := range registry.All() {
		if m := engine.Manifests; m != nil && (m == owner || owner == nil && m.Embedded) {
			steps = append(steps, stepsOf(document, m)...)
		}
	}
	return steps
}

func stepsOf(document *yaml.Node, m *registry.Manifests) (steps []registry.FoundStep) {
	find, object := m.Finder(), yamlnode.Name(document)
	// Engines let templates and tasks stand inline at any depth.
	yamlnode.Walk(document, func(node *yaml.Node) bool {
		step, found := find(node)
		if found {
			if step.Name, step.Line = object, node.Line; yamlnode.Text(node, "name") != "" {
				step.Name += ", " + yamlnode.Text(node, "name")
			}
			steps = append(steps, step)
		}
		return !found
	})
	return steps
}
