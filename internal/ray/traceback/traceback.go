// Package traceback finds, in the end of a job's log, the Python exception that has made it fail.
package traceback

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

var (
	colour = regexp.MustCompile(`\x1b\[[0-9;?]*[A-Za-z]`)
	// Ray puts its origin before each line from a worker, and a count after one that it prints once for several.
	workerMarks = regexp.MustCompile(`^\([^\n]*?pid=\d+[^)]*\) | \[repeated \d+x across cluster\].*$`)
	frameLine   = regexp.MustCompile(`^\s+File "([^"]+)", line (\d+)`)
	errorLine   = regexp.MustCompile(`^[A-Za-z_][\w.<>]*(\([\w.]+\))?(:|$)`)

	raysFile    = regexp.MustCompile(`(-packages|^python)/ray/|/rayshare-node/`)
	libraryFile = regexp.MustCompile(`-packages/|/lib(64)?/python3|^<frozen |\.(pyx|pxi)$|/rayshare-node/`)
	ownFolder   = regexp.MustCompile(`^.*?/rayshare-[0-9a-f]+/[^/]+/`)
	// wrapper matches what Ray and its libraries raise in place of an exception of the job's.
	wrapper = regexp.MustCompile(`^ray\.(exceptions\.(RayTaskError|UserCode|ActorDied|RayActor)|data\.|train\.|tune\.)|` +
		`^RuntimeError: No best trial`)
)

// maxLength keeps the cause to a line of a table.
const maxLength = 300

type frame struct{ file, line string }

type exception struct {
	text string
	// frames end with the one that has raised it.
	frames []frame
}

// Plain returns text without the codes that colour it.
func Plain(text string) string { return colour.ReplaceAllString(text, "") }

// Cause returns the exception and where the job's own code has met it, on one line, or "".
func Cause(log string) string {
	all := exceptionsIn(Plain(log))
	if len(all) == 0 {
		return ""
	}
	cause := all[len(all)-1]
	for i := len(all) - 1; i >= 0 && wrapper.MatchString(cause.text); i-- {
		// What stands before a wrapper may have been raised and handled long ago, so only the nearest counts.
		if raisedAt := all[i].frames[len(all[i].frames)-1]; !wrapper.MatchString(all[i].text) && !raysFile.MatchString(raisedAt.file) {
			cause = all[i]
		}
	}
	text := oneLine(cause.text)
	if short := fmt.Sprintf("%.*s", maxLength, text); short != text {
		text = short + "..."
	}
	for _, foreign := range []*regexp.Regexp{libraryFile, raysFile} {
		for _, f := range slices.Backward(cause.frames) {
			if !foreign.MatchString(f.file) {
				return fmt.Sprintf("%s (%.100s, line %.9s)", text, oneLine(ownFolder.ReplaceAllString(f.file, "")), f.line)
			}
		}
	}
	return text
}

func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(strings.ToValidUTF8(text, "?"), unicode.IsControl), " ")
}

func exceptionsIn(log string) (all []exception) {
	var frames []frame
	for line := range strings.Lines(log) {
		line = workerMarks.ReplaceAllString(strings.TrimRight(line, "\r\n"), "")
		if found := frameLine.FindStringSubmatch(line); found != nil {
			frames = append(frames, frame{found[1], found[2]})
		} else if strings.HasPrefix(line, "Traceback (most recent") {
			frames = nil
		} else if len(frames) > 0 && errorLine.MatchString(line) {
			all, frames = append(all, exception{line, frames}), nil
		}
	}
	return all
}
