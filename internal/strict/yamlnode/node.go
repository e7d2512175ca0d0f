// Package yamlnode reads and changes parsed YAML in place, so that lines and comments are kept.
package yamlnode

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Entries yields a mapping's keys and values. Anything else, nil too, has none.
func Entries(node *yaml.Node) iter.Seq2[string, *yaml.Node] {
	return func(yield func(string, *yaml.Node) bool) {
		if node == nil || node.Kind != yaml.MappingNode {
			return
		}
		for pair := range slices.Chunk(node.Content, 2) {
			if !yield(pair[0].Value, pair[1]) {
				return
			}
		}
	}
}

// Items returns a list's items. Anything else, nil too, has none.
func Items(node *yaml.Node) []*yaml.Node {
	if node == nil || node.Kind != yaml.SequenceNode {
		return nil
	}
	return node.Content
}

// Get returns the value at a path of keys, or nil.
func Get(node *yaml.Node, path ...string) *yaml.Node {
	for _, wanted := range path {
		mapping := node
		node = nil
		for key, value := range Entries(mapping) {
			if key == wanted && node == nil {
				node = value
			}
		}
	}
	return node
}

// Text returns the scalar at a path of keys, or "".
func Text(node *yaml.Node, path ...string) string {
	if value := Get(node, path...); value != nil && value.Tag != "!!null" {
		return value.Value
	}
	return ""
}

// Key returns the node of a mapping's key, which has the comments above its entry, or nil.
func Key(mapping *yaml.Node, key string) *yaml.Node {
	if value := Get(mapping, key); value != nil {
		return mapping.Content[slices.Index(mapping.Content, value)-1]
	}
	return nil
}

// Set puts value at a path of keys, adding the mappings on the way.
func Set(mapping, value *yaml.Node, path ...string) {
	for _, key := range path {
		child := Get(mapping, key)
		if child == nil {
			child = &yaml.Node{Kind: yaml.MappingNode}
			mapping.Content = append(mapping.Content, String(key), child)
		}
		mapping = child
	}
	*mapping = *value
}

// Take removes a key from a mapping, and returns its value or nil.
func Take(mapping *yaml.Node, key string) *yaml.Node {
	value := Get(mapping, key)
	if value != nil {
		i := slices.Index(mapping.Content, value)
		mapping.Content = slices.Delete(mapping.Content, i-1, i+1)
	}
	return value
}

// String returns a node for text.
func String(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
}

// Walk calls visit for node and everything below it, except below those for which it returns false.
func Walk(node *yaml.Node, visit func(*yaml.Node) bool) {
	if visit(node) {
		for _, child := range node.Content {
			Walk(child, visit)
		}
	}
}

// IsObject reports whether a document is a Kubernetes object.
func IsObject(document *yaml.Node) bool {
	return Get(document, "kind") != nil || Get(document, "apiVersion") != nil
}

// Name returns an object's kind and name.
func Name(document *yaml.Node) string {
	return strings.TrimSpace(Text(document, "kind") + " " +
		cmp.Or(Text(document, "metadata", "name"), Text(document, "metadata", "generateName")))
}

// HasAny reports whether a mapping has one of the keys.
func HasAny(node *yaml.Node, keys ...string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return Get(node, key) != nil })
}
