// Package manifest finds rayshare's steps in the YAML files that people keep.
package manifest

import (
	"errors"
	"iter"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/rayshare/rayshare/internal/strict"
)

// maxNodes bounds what aliases may expand to.
const maxNodes = 1_000_000

var errTooLarge = errors.New("the file is too large or too deep once its aliases are expanded")

// Parse returns a file's documents, with aliases and merge keys (<<) written out. The items of a
// Kubernetes List count as documents.
func Parse(text []byte) ([]*yaml.Node, error) {
	parsed, err := strict.ParseDocuments(text, strict.FileLimit)
	if err != nil {
		return nil, err
	}
	var documents []*yaml.Node
	for _, document := range parsed {
		if document, err = Expand(document); err != nil {
			return nil, err
		}
		if items := Get(document, "items"); Text(document, "kind") == "List" && items != nil {
			documents = append(documents, items.Content...)
		} else {
			documents = append(documents, document)
		}
	}
	return documents, nil
}

// Expand returns a copy of node with its aliases and merge keys written out.
func Expand(node *yaml.Node) (*yaml.Node, error) {
	budget := maxNodes
	if node = expand(node, &budget, 0); budget < 0 {
		return nil, errTooLarge
	}
	return node, nil
}

func expand(node *yaml.Node, budget *int, depth int) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	expanded := *node
	expanded.Anchor, expanded.Content = "", nil
	if *budget--; depth > 1000 {
		*budget = -1
	}
	for _, child := range node.Content {
		if *budget < 0 {
			return &yaml.Node{}
		}
		expanded.Content = append(expanded.Content, expand(child, budget, depth+1))
	}
	if expanded.Kind == yaml.MappingNode {
		mergeInto(&expanded)
	}
	return &expanded
}

func mergeInto(mapping *yaml.Node) {
	i := slices.IndexFunc(mapping.Content, func(key *yaml.Node) bool { return key.Tag == "!!merge" })
	if i < 0 || i%2 != 0 {
		return
	}
	sources := []*yaml.Node{mapping.Content[i+1]}
	if sources[0].Kind == yaml.SequenceNode {
		sources = sources[0].Content
	}
	mapping.Content = slices.Delete(mapping.Content, i, i+2)
	for _, source := range sources {
		for key, value := range Entries(source) {
			if Get(mapping, key) == nil {
				Set(mapping, value, key)
			}
		}
	}
}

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
