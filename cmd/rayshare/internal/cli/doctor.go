package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/rayshare/rayshare/executor/engine/check"
)

// PrintDoctor writes the results of doctor's checks.
func PrintDoctor(out io.Writer, format Format, results []check.Result) error {
	if format != "" {
		return printData(out, format, results)
	}
	const margin = "\n         "
	var lines []string
	counts := map[check.Status]int{}
	for _, result := range results {
		status, text := string(result.Status), result.Detail
		if counts[result.Status]++; result.Status == check.Problem {
			status = strings.ToUpper(status)
		}
		if result.Fix != "" {
			text += "\nFix: " + result.Fix
		}
		lines = append(lines, fmt.Sprintf("%-8s %s: %s", status, result.Check, strings.ReplaceAll(text, "\n", margin)))
	}
	_, err := fmt.Fprintf(out, "%s\n\nProblems: %d. Could not be checked: %d.\n", strings.Join(lines, "\n"), counts[check.Problem],
		counts[check.Unknown])
	return err
}
