package strict

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/agnivade/levenshtein"
)

// hints are the usual causes of YAML errors, whose own messages rarely name one.
var hints = []struct {
	line   *regexp.Regexp
	advice string
}{
	{regexp.MustCompile(`^ *\t`), "is indented with a tab; use spaces"},
	{regexp.MustCompile(`^[\s-]*\x{00A0}|:\x{00A0}`), "has a no-break space; use an ordinary one"},
	{regexp.MustCompile("^\\s*```"), "is a Markdown fence; remove it"},
	{regexp.MustCompile(`^[\s-]*[\w.-]+: +[^\s"'{\[|>#&*!][^#]*: `),
		`has ": " inside a value; put the value into a | block, or quotes around it`},
	{regexp.MustCompile(`^[\s-]*[\w.-]+: +\*[\s/]`), "has a value that begins with *; put quotes around it"},
	{regexp.MustCompile(`^[\s-]*[\w.-]+: +"[^"\\]*" *[^\s#,}\]]`), "has text after a quoted value; put the whole value into a | block"},
}

func syntaxError(text []byte, cause error) error {
	message := "not valid YAML: " + strings.TrimPrefix(cause.Error(), "yaml: ")
	for i, line := range strings.Split(string(text), "\n") {
		for _, hint := range hints {
			if hint.line.MatchString(line) {
				return fmt.Errorf("%s (perhaps because line %d %s)", message, i+1, hint.advice)
			}
		}
	}
	return errors.New(message)
}

// IsNear reports whether name is wanted, but for a slip of the finger.
func IsNear(name, wanted string) bool {
	return len(name) <= len(wanted)+2 && levenshtein.ComputeDistance(strings.ToLower(name), wanted) <= 2
}
