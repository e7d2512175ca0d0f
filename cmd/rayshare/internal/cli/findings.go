package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/rayshare/rayshare/cmd/rayshare/internal/manifest"
)

// PrintFindings writes a line for each mistake, warning and good step, in the form that editors follow.
func PrintFindings(out io.Writer, format Format, findings []manifest.Finding) error {
	if format != "" {
		return printData(out, format, append([]manifest.Finding{}, findings...))
	}
	var text strings.Builder
	for _, finding := range findings {
		place := finding.File
		if finding.Line > 0 {
			place += fmt.Sprint(":", finding.Line)
		}
		if finding.Name != "" {
			place += ": " + finding.Name
		}
		for _, warning := range finding.Warnings {
			text.WriteString(place + ": warning: " + warning + "\n")
		}
		lines := finding.Mistakes
		if len(lines) == 0 && len(finding.Unresolved) > 0 {
			lines = []string{"ok, apart from the parameters in " + strings.Join(finding.Unresolved, ", ")}
		} else if len(lines) == 0 && !finding.Aside {
			lines = []string{"ok"}
		}
		for _, line := range lines {
			text.WriteString(place + ": " + line + "\n")
		}
	}
	_, err := io.WriteString(out, text.String())
	return err
}
