package convert

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/rayshare/rayshare/cmd/rayshare/internal/manifest"
	"github.com/rayshare/rayshare/internal/strict"
)

// moveComments gives the comments around a key to the key that takes its place.
func moveComments(from, to *yaml.Node) {
	if from != nil && to != nil {
		to.HeadComment = strict.JoinComments(to.HeadComment, from.HeadComment, from.LineComment)
		to.FootComment = strict.JoinComments(to.FootComment, from.FootComment)
	}
}

// missing returns the lines of before that are not among those of after, as often as they are not.
func missing(before, after []string) []string {
	counts := map[string]int{}
	for _, line := range after {
		counts[line]++
	}
	return slices.DeleteFunc(slices.Clone(before), func(line string) bool {
		counts[line]--
		return counts[line] >= 0
	})
}

// lost returns those of comments that node no longer has, in the order of the file. They were on
// fields that a step has no place for.
func (f *file) lost(comments []string, node *yaml.Node) string {
	lines := missing(comments, manifest.Comments(node))
	slices.SortStableFunc(lines, func(a, b string) int { return f.commentLines[a] - f.commentLines[b] })
	return strict.JoinComments(lines...)
}

// scanComments returns a line number for each text that looks like a comment, and those that begin
// in the first column, which are one for certain.
func scanComments(text []byte) (numbers map[string]int, atMargin []string) {
	numbers = map[string]int{}
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if i := bytes.IndexByte(line, '#'); i >= 0 {
			comment := string(bytes.TrimSpace(line[i:]))
			if numbers[comment] = cmp.Or(numbers[comment], number); i == 0 {
				atMargin = append(atMargin, comment)
			}
		}
	}
	return numbers, atMargin
}

// withComments puts those of comments that text lacks above it. The encoder drops the ones for
// which it finds no place, such as one behind an object that it writes as a block.
func withComments(text []byte, comments []string) []byte {
	var written []string
	wanted := map[string]bool{}
	for _, comment := range comments {
		wanted[comment] = true
	}
	for line := range bytes.Lines(text) {
		for rest := strings.TrimSpace(string(line)); strings.Contains(rest, "#"); rest = rest[1:] {
			if rest = strings.TrimLeftFunc(rest, func(r rune) bool { return r != '#' }); wanted[rest] {
				written = append(written, rest)
				break
			}
		}
	}
	var out bytes.Buffer
	for _, comment := range missing(comments, written) {
		out.WriteString(comment + "\n")
	}
	return append(out.Bytes(), text...)
}
