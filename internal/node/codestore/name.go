package codestore

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/rayshare/rayshare/internal/pip"
	"github.com/rayshare/rayshare/internal/strict"
)

const (
	// CodeVariable is how a requirement names the job's working directory.
	CodeVariable = "RAY_RUNTIME_ENV_CREATE_WORKING_DIR"
	// maxFiles ends requirements files that include each other.
	maxFiles = 200
	// maxHashed is the size past which a file in a folder goes by its time.
	maxHashed = 1 << 20
)

var (
	variable = regexp.MustCompile(`\$\{(\w+)\}`)
	// installerVariable matches those that say where packages come from.
	installerVariable = regexp.MustCompile(`^(?:PIP|UV|CONDA)_`)
	// built matches what installing a folder leaves in it.
	built = regexp.MustCompile(`^(?:build|__pycache__|\.git|.*\.egg-info)$`)
	// localPath cuts the extras and the fragment off a location.
	localPath = regexp.MustCompile(`^(?:file://)?([^#\[]*)`)
)

// namer works out what decides the outcome of an installation.
type namer struct {
	hash.Hash
	variables map[string]string
	// moves is set if that may change under the same name.
	moves bool
	files int
	// used has the variables that it depends on.
	used []string
}

// name returns the same for two parts only if they would be set up alike now, and whether they also would later.
// secret is set if the installer is given one of the step's private variables.
func (p Part) name() (name string, pinned, secret bool) {
	n := &namer{Hash: sha256.New(), variables: p.Variables}
	n.add(p.Field, string(p.Value))
	if p.Downloads() {
		var uri string
		pinned = json.Unmarshal(p.Value, &uri) == nil && pip.HasDigest(uri)
		return hex.EncodeToString(n.Sum(nil)), pinned, false
	}
	for _, name := range slices.Sorted(maps.Keys(p.Variables)) {
		if installerVariable.MatchString(name) {
			n.use(name)
			n.moves = n.moves || strings.HasSuffix(name, "_FIND_LINKS")
		}
	}
	var value struct {
		Packages     []string          `json:"packages"`
		PipOptions   []string          `json:"pip_install_options"`
		UVOptions    []string          `json:"uv_pip_install_options"`
		Dependencies []json.RawMessage `json:"dependencies"`
	}
	// Ray has turned a list into this form.
	n.moves = json.Unmarshal(p.Value, &value) != nil || n.moves
	for _, dependency := range value.Dependencies {
		var nested struct{ Pip []string }
		if n.moves = n.moves || pip.CondaMoves(dependency); json.Unmarshal(dependency, &nested) == nil {
			value.Packages = append(value.Packages, nested.Pip...)
		}
	}
	// An option's value may be a word of its own.
	for option := range strings.SplitSeq(" "+strings.Join(append(value.PipOptions, value.UVOptions...), " "), " -") {
		value.Packages = append(value.Packages, "-"+option)
	}
	n.addLines(value.Packages, "")
	secret = slices.ContainsFunc(n.used, func(name string) bool { return slices.Contains(p.Private, name) })
	return hex.EncodeToString(n.Sum(nil)), !n.moves, secret
}

func (n *namer) use(variable string) {
	n.add(variable, n.variables[variable])
	n.used = append(n.used, variable)
}

func (n *namer) add(values ...any) { _, _ = fmt.Fprintf(n, "%q\n", values) }

func (n *namer) expand(line string) string {
	return variable.ReplaceAllStringFunc(line, func(reference string) string {
		name := reference[2 : len(reference)-1]
		value, found := n.variables[name]
		if name != CodeVariable {
			n.use(name)
		}
		if !found {
			return os.Getenv(name)
		}
		return value
	})
}

// addLines names local files by their contents. Relative ones are in folder.
func (n *namer) addLines(lines []string, folder string) {
	for _, line := range lines {
		line = n.expand(line)
		requirement := pip.Parse(line)
		path := localPath.FindStringSubmatch(requirement.Location)[1]
		if requirement.IsRelative() && folder != "" {
			path = filepath.Join(folder, path)
		}
		switch info, err := os.Stat(path); {
		case err != nil || !filepath.IsAbs(path):
			n.moves = n.moves || !pip.Pinned(line)
		case requirement.Editable():
			n.add(path)
			n.moves = true
		case info.IsDir():
			n.addFolder(path)
		case requirement.NamesLines():
			text, err := strict.StepLimit.ReadFile(path)
			n.add(string(text))
			if n.files++; err != nil || n.files > maxFiles {
				n.moves = true
				return
			}
			n.addLines(pip.Lines(string(text)), filepath.Dir(path))
		default:
			n.addFile(path)
		}
	}
}

func (n *namer) addFile(path string) {
	file, err := os.Open(path)
	if err == nil {
		defer file.Close() //nolint:errcheck // it was only read
		_, err = io.Copy(n, file)
	}
	n.moves = n.moves || err != nil
}

// addFolder is for a project that is built, which may fetch anything.
func (n *namer) addFolder(top string) {
	n.moves = true
	_ = filepath.WalkDir(top+"/", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != top+"/" && built.MatchString(entry.Name()):
			return fs.SkipDir
		case !entry.IsDir():
			n.add(strings.TrimPrefix(path, filepath.Clean(top)))
			if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() <= maxHashed {
				n.addFile(path)
			} else if err == nil {
				n.add(info.ModTime().String(), fmt.Sprint(info.Size()))
			}
		}
		return nil
	})
}
