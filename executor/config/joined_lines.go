package config

import (
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/rayshare/rayshare/executor/spec"
)

// joinedPython finds source of several lines that is not in a | block. YAML makes one line of it,
// which may be valid Python that does something else. The parser does not say that it has.
func (d Draft) joinedPython() field.ErrorList {
	document, err := d.parse()
	if err != nil || document.Node == nil || document.Node.Kind != yaml.MappingNode || document.Partial {
		return nil
	}
	lines := d.Lines
	if d.Node == nil {
		lines = strings.Split(string(d.Text), "\n")
	}
	var errs spec.Errors
	for pair := range slices.Chunk(document.Node.Content, 2) {
		if value := pair[1]; pair[0].Value == "python" && value.Line > 0 && value.Line <= len(lines) {
			errs.AddIf(goesOnAfter(lines[value.Line-1], value), field.NewPath("python"), `has its lines joined into one by YAML; write "python: |"`)
		}
	}
	return field.ErrorList(errs)
}

var doubleQuoted = regexp.MustCompile(`python"?\s*:\s*(?:&\S+\s+)?"(?:\\.|[^"\\])*"|^\s*"(?:\\.|[^"\\])*"`)

// goesOnAfter reports whether a scalar that begins on line has had later lines joined to it.
func goesOnAfter(line string, value *yaml.Node) bool {
	switch value.Style {
	case 0:
		return !strings.Contains(line, value.Value)
	case yaml.SingleQuotedStyle:
		return !strings.Contains(line, strings.ReplaceAll(value.Value, "'", "''"))
	case yaml.DoubleQuotedStyle:
		// Programs wrap long text in this style, and write its own line breaks as \n.
		return !strings.Contains(value.Value, "\n") && !doubleQuoted.MatchString(line)
	}
	return false
}
