package manifest

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/rayshare/rayshare/internal/strict"
	"github.com/rayshare/rayshare/internal/strict/yamlnode"
)

const (
	// nodeCost is what a value that an alias repeats takes from the budget, besides its text.
	nodeCost = 32
	maxDepth = 1000
)

// ErrTooLarge is the error for a file whose aliases stand for too much.
var ErrTooLarge = fmt.Errorf("the file %s; split it, or repeat less", strict.TooLarge)

// Budget is how many bytes aliases may still add. One budget serves a whole file, with the YAML that it holds as text.
type Budget int

// BudgetFor returns a file's budget. It grows with the file, so that a long list may use aliases in each item.
func BudgetFor(text []byte) *Budget {
	return new(Budget(min(max(strict.MaxExpanded, 8*len(text)), strict.FileLimit.Bytes)))
}

// Parse returns a file's documents, with aliases and merge keys (<<) written out. The items of a
// Kubernetes List count as documents.
func Parse(text []byte, budget *Budget) ([]*yaml.Node, error) {
	parsed, err := strict.ParseDocuments(text, strict.FileLimit)
	if err != nil {
		return nil, err
	}
	if err := budget.Expand(parsed...); err != nil {
		return nil, err
	}
	var documents []*yaml.Node
	for _, document := range parsed {
		items := yamlnode.Items(yamlnode.Get(document, "items"))
		if !strings.HasSuffix(yamlnode.Text(document, "kind"), "List") || len(items) == 0 {
			documents = append(documents, document)
			continue
		}
		yamlnode.Get(document, "items").Content = nil
		items[0].HeadComment = strict.JoinComments(append(Comments(document), items[0].HeadComment)...)
		documents = append(documents, items...)
	}
	return documents, nil
}

// Expand writes out the aliases and merge keys in nodes. Nothing is copied until all is paid for.
func (b *Budget) Expand(nodes ...*yaml.Node) error {
	for _, node := range nodes {
		if !b.pay(node, false, 0) {
			return ErrTooLarge
		}
	}
	for _, node := range nodes {
		expand(node)
	}
	return nil
}

func (b *Budget) pay(node *yaml.Node, repeated bool, depth int) bool {
	if node.Kind == yaml.AliasNode {
		node, repeated = node.Alias, true
	}
	if repeated {
		*b -= Budget(nodeCost + len(node.Value) + len(node.Tag) + len(node.HeadComment) + len(node.LineComment) + len(node.FootComment))
	}
	return *b >= 0 && depth <= maxDepth &&
		!slices.ContainsFunc(node.Content, func(child *yaml.Node) bool { return !b.pay(child, repeated, depth+1) })
}

// expand relies on an anchor standing before its aliases, so that it is expanded by the time it is copied.
func expand(node *yaml.Node) {
	if node.Kind == yaml.AliasNode {
		alias := *node
		*node = *clone(alias.Alias)
		node.HeadComment, node.LineComment, node.FootComment = alias.HeadComment, alias.LineComment, alias.FootComment
		return
	}
	node.Anchor = ""
	for _, child := range node.Content {
		expand(child)
	}
	if node.Kind == yaml.MappingNode {
		mergeInto(node)
	}
}

func clone(node *yaml.Node) *yaml.Node {
	copied := *node
	copied.Content = slices.Clone(node.Content)
	for i, child := range node.Content {
		copied.Content[i] = clone(child)
	}
	return &copied
}

func mergeInto(mapping *yaml.Node) {
	i := slices.IndexFunc(mapping.Content, func(key *yaml.Node) bool { return key.Tag == "!!merge" })
	if i < 0 || i%2 != 0 {
		return
	}
	key, value := mapping.Content[i], mapping.Content[i+1]
	sources := []*yaml.Node{value}
	if value.Kind == yaml.SequenceNode {
		sources = value.Content
	}
	mapping.HeadComment = strict.JoinComments(mapping.HeadComment, key.HeadComment, key.LineComment, value.LineComment, key.FootComment)
	mapping.Content = slices.Delete(mapping.Content, i, i+2)
	given := map[string]bool{}
	for key := range yamlnode.Entries(mapping) {
		given[key] = true
	}
	for _, source := range sources {
		for key, value := range yamlnode.Entries(source) {
			if !given[key] {
				given[key] = true
				mapping.Content = append(mapping.Content, yamlnode.String(key), value)
			}
		}
	}
}

// Comments returns the lines of all comments in and around node.
func Comments(node *yaml.Node) []string {
	var lines []string
	yamlnode.Walk(node, func(node *yaml.Node) bool {
		for line := range strings.Lines(strict.JoinComments(node.HeadComment, node.LineComment, node.FootComment)) {
			if line = strings.TrimSpace(line); line != "" {
				lines = append(lines, line)
			}
		}
		return true
	})
	return lines
}
