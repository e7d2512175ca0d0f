package strict

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

var standIn = regexp.MustCompile(`rayshare(\d+)parameter`)

// ParseDraft is ParseYAML for text in which an engine has yet to replace what parameter matches. Such
// parameters need not be valid YAML where they stand. parameter may be nil.
func ParseDraft(text string, parameter *regexp.Regexp) (Document, error) {
	if parameter == nil {
		return ParseYAML([]byte(text))
	}
	if err := StepLimit.checkBytes([]byte(text)); err != nil {
		return Document{}, err
	}
	var found []string
	text = parameter.ReplaceAllStringFunc(text, func(match string) string {
		found = append(found, match)
		return fmt.Sprintf("rayshare%dparameter", len(found)-1)
	})
	document, err := ParseYAML([]byte(text))
	if err != nil {
		// A parameter that stands alone on a line will bring whole fields.
		lines := strings.Split(text, "\n")
		rest := slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return IsOnly(standIn, line) })
		if without, errWithout := ParseYAML([]byte(strings.Join(rest, "\n"))); errWithout == nil {
			document, err = without, nil
			document.Partial = true
		}
	}
	document.Parameter = parameter
	restore(document.Node, func(match string) string {
		if i, err := strconv.Atoi(standIn.FindStringSubmatch(match)[1]); err == nil && i < len(found) {
			return found[i]
		}
		return match
	})
	return document, err
}

func restore(node *yaml.Node, original func(string) string) {
	if node == nil {
		return
	}
	for _, text := range []*string{&node.Value, &node.HeadComment, &node.LineComment, &node.FootComment} {
		*text = standIn.ReplaceAllStringFunc(*text, original)
	}
	for _, child := range node.Content {
		restore(child, original)
	}
}

// IsOnly reports whether text is one match of parameter, which may be nil, and nothing else.
func IsOnly(parameter *regexp.Regexp, text string) bool {
	text = strings.TrimSpace(text)
	return parameter != nil && text != "" && parameter.FindString(text) == text
}
