package cli

import (
	"fmt"
	"io"

	"github.com/rayshare/rayshare/executor/janitor"
)

// PrintSweep writes a sweep's report.
func PrintSweep(out io.Writer, format Format, report []janitor.Swept, dryRun bool) error {
	if format != "" {
		return printData(out, format, report)
	}
	if len(report) == 0 {
		_, err := fmt.Fprintln(out, "Nothing of rayshare's to sweep.")
		return err
	}
	rows := [][]string{{"NAMESPACE", "KIND", "NAME", "ACTION", "REASON"}}
	for _, line := range report {
		action, reason := string(line.Action), line.Reason
		if dryRun && line.Action != janitor.ActionKeep {
			action = "would " + action
		}
		if line.Problem != "" {
			reason += " (problem: " + line.Problem + ")"
		}
		rows = append(rows, []string{line.Namespace, line.Kind, line.Name, action, reason})
	}
	return printTable(out, rows)
}
