// Package strict reads what users write, as YAML or JSON, against a Go type. It reports every
// mistake with its path, and yields JSON that encoding/json decodes into that type exactly.
package strict

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Document is a parsed value that has not been checked yet.
type Document struct {
	// Node is the value. Nil is an empty object.
	Node *yaml.Node
	// Parameter, if set, matches what an engine has yet to replace. Values with a match are not judged.
	Parameter *regexp.Regexp
	// ParsedByEngine is set if an engine will parse the text again, which changes some spellings.
	ParsedByEngine bool
	// Partial is set if parameters stood for whole lines, which were left out.
	Partial bool

	// respelled is set if an engine has parsed the text before us, so that 2.50 has become 2.5.
	respelled bool
}

// ErrSecondDocument is in the error for text that has several documents where one is expected.
var ErrSecondDocument = errors.New("a second YAML document begins, but only one is expected")

// ParseYAML parses text as its author typed it. It must hold at most one document.
func ParseYAML(text []byte) (Document, error) {
	nodes, err := ParseDocuments(text, StepLimit)
	switch {
	case err != nil || len(nodes) == 0:
		return Document{}, err
	case len(nodes) > 1:
		return Document{}, fmt.Errorf("line %d: %w", nodes[1].Line, ErrSecondDocument)
	}
	return Document{Node: nodes[0]}, nil
}

// ParseJSON parses a value that an engine has read from its author's YAML and handed on.
func ParseJSON(text []byte) (Document, error) {
	if err := cmp.Or(StepLimit.checkBytes(text), StepLimit.checkValues(text)); err != nil {
		return Document{}, err
	}
	node, err := parseJSON(text)
	return Document{Node: node, respelled: true}, err
}

// ParseDocuments returns the documents in text that are not empty. They get the comments that stand between them.
func ParseDocuments(text []byte, limit Limit) ([]*yaml.Node, error) {
	text, err := limit.decode(text)
	if err = cmp.Or(err, limit.checkValues(text)); err != nil {
		return nil, err
	}
	// The YAML parser refuses some valid JSON, such as escaped surrogate pairs.
	if json.Valid(text) {
		node, err := parseJSON(text)
		return []*yaml.Node{node}, err
	}
	var nodes []*yaml.Node
	var comments []string
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			if len(nodes) > 0 {
				last := nodes[len(nodes)-1]
				last.FootComment = JoinComments(last.FootComment, JoinComments(comments...))
			}
			return nodes, nil
		} else if err != nil {
			return nil, syntaxError(text, err)
		}
		comments = append(comments, document.HeadComment)
		for _, node := range document.Content {
			if comments = append(comments, node.HeadComment); isNull(node) {
				comments = append(comments, node.LineComment, node.FootComment, document.FootComment)
				continue
			}
			node.HeadComment, node.FootComment = JoinComments(comments...), JoinComments(node.FootComment, document.FootComment)
			nodes, comments = append(nodes, node), nil
		}
	}
}

// JoinComments returns the comments that are not empty, one below the other.
func JoinComments(comments ...string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(comments), func(comment string) bool { return comment == "" }), "\n")
}

func parseJSON(text []byte) (*yaml.Node, error) {
	if !json.Valid(text) {
		return nil, errors.New("not valid JSON")
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	return nextJSONValue(decoder)
}

func nextJSONValue(decoder *json.Decoder) (*yaml.Node, error) {
	token, err := decoder.Token()
	if err != nil {
		return nil, err
	}
	switch value := token.(type) {
	case json.Delim:
		node := &yaml.Node{Kind: yaml.SequenceNode}
		if value == '{' {
			node.Kind = yaml.MappingNode
		}
		for decoder.More() {
			child, err := nextJSONValue(decoder)
			if err != nil {
				return nil, err
			}
			node.Content = append(node.Content, child)
		}
		_, err := decoder.Token()
		return node, err
	case string:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: tagString, Value: value, Style: yaml.DoubleQuotedStyle}, nil
	case bool:
		return scalar(tagBool, strconv.FormatBool(value)), nil
	case json.Number:
		if strings.ContainsAny(value.String(), ".eE") {
			return scalar(tagFloat, value.String()), nil
		}
		return scalar(tagInt, value.String()), nil
	}
	return scalar(tagNull, "null"), nil
}

const (
	tagString = "!!str"
	tagBool   = "!!bool"
	tagInt    = "!!int"
	tagFloat  = "!!float"
	tagNull   = "!!null"
	tagMerge  = "!!merge"
)

func scalar(tag, value string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: tag, Value: value}
}

func isNull(node *yaml.Node) bool {
	return node == nil || node.Kind == yaml.ScalarNode && node.ShortTag() == tagNull
}

func dealias(node *yaml.Node) *yaml.Node {
	if node != nil && node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}
