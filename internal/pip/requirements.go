// Package pip reads the format of pip's requirements files.
package pip

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/rayshare/rayshare/internal/strict"
)

// RelativeAdvice is the error, and the fix, for a requirement that IsRelative.
const RelativeAdvice = "names a relative path, but Ray installs from an empty folder on the cluster; " +
	"list the packages, give local code as py_modules, or write ${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}/ before a path in the working_dir"

var (
	lineEnd    = regexp.MustCompile(`\r\n|\r|\n`)
	pipComment = regexp.MustCompile(`(?:^|\s)#.*`)
	// pipOption matches the options that name code or further requirements.
	pipOption = regexp.MustCompile(`^(-[rce]|--requirement|--constraint|--editable)[=\s]*(.+)`)
	// pipReference matches a requirement of the form "name @ location".
	pipReference = regexp.MustCompile(`^[\w.-]+\s*(?:\[[^\]]*\])?\s*@\s*(\S+)`)
	// pipLocation matches a requirement that is itself a path or a URL.
	pipLocation = regexp.MustCompile(`^(\.[^\s;]*|[^\s;]*/[^\s;]*|[^\s;]+\.(?:whl|zip|tgz|tar\.\w+))(?:[\s;\[]|$)`)
	// anchored matches a location that does not depend on the working directory. pip expands variables.
	anchored = regexp.MustCompile(`^(?:[/~$]|[\w+.-]+[:@])`)
)

// Requirement is a line of pip's requirements format.
type Requirement struct {
	// option is the one that the line begins with, if that is followed by a location.
	option string
	// Location is the path or URL that the line names. It is empty for a package from an index.
	Location string
}

// Parse reads one line.
func Parse(line string) Requirement {
	line = strings.TrimSpace(pipComment.ReplaceAllString(line, ""))
	if match := pipOption.FindStringSubmatch(line); match != nil {
		if reference := pipReference.FindStringSubmatch(match[2]); reference != nil && strings.Contains(reference[1], "://") {
			match[2] = reference[1]
		}
		return Requirement{option: match[1], Location: strings.Trim(match[2], `"'`)}
	}
	for _, form := range []*regexp.Regexp{pipReference, pipLocation} {
		if match := form.FindStringSubmatch(line); match != nil && !strings.HasPrefix(line, "-") {
			return Requirement{Location: match[1]}
		}
	}
	return Requirement{}
}

// IsRelative reports whether the line names a path that depends on the working directory.
func (r Requirement) IsRelative() bool { return r.Location != "" && !anchored.MatchString(r.Location) }

func (r Requirement) includesFile() bool { return r.option == "-r" || r.option == "--requirement" }

// ReadFile returns the lines of a requirements file as a JSON list. The files that it
// includes by a relative path are written out, since the cluster does not have them.
func ReadFile(path string) (json.RawMessage, error) {
	reader := requirementsReader{lines: []string{}}
	if err := reader.read(path, nil); err != nil {
		return nil, err
	}
	return json.Marshal(reader.lines)
}

type requirementsReader struct {
	lines []string
	// size is that of all files so far, which may include each other many times over.
	size int
}

func (r *requirementsReader) read(path string, includers []fs.FileInfo) error {
	text, err := strict.StepLimit.ReadFile(path)
	if _, namesPath := errors.AsType[*fs.PathError](err); namesPath {
		return err
	} else if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	info, err := os.Stat(path)
	switch r.size += len(text); {
	case err != nil:
		return err
	case slices.ContainsFunc(includers, func(other fs.FileInfo) bool { return os.SameFile(info, other) }):
		return fmt.Errorf("%s includes itself; remove that line", path)
	case r.size > strict.StepLimit.Bytes:
		return fmt.Errorf("%s is larger than %d MiB with the files around it; include each once", path, strict.StepLimit.Bytes>>20)
	}
	var joined strings.Builder
	for i, line := range lineEnd.Split(string(text)+"\n", -1) {
		// Ray drops repeated lines, which could tear a continued one apart.
		if strings.HasSuffix(line, `\`) && !pipComment.MatchString(line) {
			joined.WriteString(strings.TrimSuffix(line, `\`))
			continue
		}
		line = strings.TrimSpace(joined.String() + line)
		joined.Reset()
		switch parsed := Parse(line); {
		case line == "" || line[0] == '#':
		case !parsed.IsRelative():
			r.lines = append(r.lines, line)
		case !parsed.includesFile():
			return fmt.Errorf("%s:%d: %s", path, i+1, RelativeAdvice)
		default:
			if err := r.read(filepath.Join(filepath.Dir(path), parsed.Location), append(includers, info)); err != nil {
				return err
			}
		}
	}
	return nil
}
