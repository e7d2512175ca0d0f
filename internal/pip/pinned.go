package pip

import (
	"encoding/json"
	"regexp"
	"strings"
)

var (
	// digest matches a whole commit or checksum.
	digest = regexp.MustCompile(`(?:^|[^a-zA-Z0-9])(?:[0-9a-f]{40}|[0-9a-f]{64})(?:[^a-zA-Z0-9]|$)`)
	query  = regexp.MustCompile(`\?[^#]*`)
	// exact matches a requirement for one version.
	exact = regexp.MustCompile(`^[\w.-]+\s*(?:\[[^\]]*\])?\s*===?\s*[\w.!+-]+\s*(?:$|;|--)`)
	// condaExact matches name==version and name=version=build. A single = is a prefix.
	condaExact = regexp.MustCompile(`^(?:pip|[\w./:-]+(?:==[\w.!+]+|=[\w.!+]+=[\w.+]+))$`)
	// findLinks matches the option for a folder of wheels, which unlike an index may replace a version.
	findLinks = regexp.MustCompile(`^(?:-f|--find-links)`)
)

// HasDigest reports whether a URL or a path has a whole commit or checksum in it, past its host. That in a query is a signature.
func HasDigest(location string) bool {
	if _, rest, isURL := strings.Cut(location, "://"); isURL {
		_, location, _ = strings.Cut(rest, "/")
	}
	return digest.MatchString(query.ReplaceAllString(location, ""))
}

// Pinned reports whether a line means the same code whenever it is installed.
func Pinned(line string) bool {
	line = strings.TrimSpace(pipComment.ReplaceAllString(line, ""))
	if location := Parse(line).Location; location != "" {
		return strings.Contains(location, "://") && HasDigest(location) || strings.Contains(line, "--hash")
	}
	return line == "" || exact.MatchString(line) || strings.HasPrefix(line, "-") && !findLinks.MatchString(line)
}

// CondaMoves reports whether a dependency of a conda environment can come to mean other code. The object with pip's lines does not count.
func CondaMoves(dependency json.RawMessage) bool {
	var text string
	return json.Unmarshal(dependency, &text) == nil && !condaExact.MatchString(text)
}

// Lines returns those of a requirements file, with the continued ones joined.
func Lines(text string) []string {
	return lineEnd.Split(continuation.ReplaceAllString(text, ""), -1)
}

var continuation = regexp.MustCompile(`\\(?:\r\n|\r|\n)`)

// NamesLines reports whether its location is a file of requirements or constraints.
func (r Requirement) NamesLines() bool { return r.option != "" && !r.Editable() }

// Editable reports whether what is installed refers to its location.
func (r Requirement) Editable() bool { return r.option == "-e" || r.option == "--editable" }
