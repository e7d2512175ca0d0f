package bundle

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/go-git/go-git/v5/plumbing/format/gitignore"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/rayshare/rayshare/internal/files"
)

// Besides what is still arriving, these are what Ray's own client leaves out, and where it looks for more.
var (
	alwaysExcluded = []string{".git", ".venv", "venv", "__pycache__", files.ScratchPattern}
	ignoreFiles    = []string{".gitignore", ".rayignore"}
)

type walker struct {
	root     string
	excludes gitignore.Matcher
	entries  []files.Entry
	// ignored has what only a file of patterns has kept out.
	ignored []string
}

// walk lists what a folder holds, in a fixed order. It follows links, as Ray's own client does.
func walk(root string, excludes []string) (entries []files.Entry, ignored []string, err error) {
	w := walker{root: root, excludes: gitignore.NewMatcher(patterns(slices.Concat(alwaysExcluded, excludes), nil))}
	err = w.visit(nil, nil, nil)
	return w.entries, w.ignored, err
}

// Excluder returns a function that reports whether .gitignore patterns match a relative path.
func Excluder(excludes []string) func(path string, isFolder bool) bool {
	matcher := gitignore.NewMatcher(patterns(excludes, nil))
	return func(path string, isFolder bool) bool { return matcher.Match(strings.Split(path, "/"), isFolder) }
}

func patterns(lines, folder []string) []gitignore.Pattern {
	var parsed []gitignore.Pattern
	for _, line := range lines {
		if line = strings.TrimRight(line, "\r\n"); strings.TrimSpace(line) != "" && !strings.HasPrefix(line, "#") {
			parsed = append(parsed, gitignore.ParsePattern(line, folder))
		}
	}
	return parsed
}

// visit adds a folder. above are the folders that lead to it, and ignored their patterns.
func (w *walker) visit(folder []string, above []fs.FileInfo, ignored []gitignore.Pattern) error {
	location := filepath.Join(w.root, filepath.Join(folder...))
	self, err := os.Stat(location)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(above, func(other fs.FileInfo) bool { return os.SameFile(self, other) }) {
		return fmt.Errorf("%s is a link to a folder that contains it; add it to runtimeEnv.excludes", location)
	}
	for _, name := range ignoreFiles {
		text, err := os.ReadFile(filepath.Join(location, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text); err != nil {
			return fmt.Errorf("%s: %w", filepath.Join(location, name), err)
		}
		ignored = slices.Concat(ignored, patterns(strings.Split(string(text), "\n"), folder))
	}
	children, err := os.ReadDir(location)
	if err != nil {
		return err
	}
	if err := w.add(folder, location, self); err != nil {
		return err
	}
	for _, child := range children {
		path, childLocation := slices.Concat(folder, []string{child.Name()}), filepath.Join(location, child.Name())
		info, err := os.Stat(childLocation)
		isFolder := err == nil && info.IsDir()
		switch {
		case w.excludes.Match(path, isFolder):
		case gitignore.NewMatcher(ignored).Match(path, isFolder):
			w.ignored = append(w.ignored, strings.Join(path, "/"))
		case err != nil:
			return fmt.Errorf("%w; mend it, or add it to runtimeEnv.excludes", err)
		case isFolder:
			if err := w.visit(path, append(above, self), ignored); err != nil {
				return err
			}
		case info.Mode().IsRegular():
			if err := w.add(path, childLocation, info); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *walker) add(path []string, location string, info fs.FileInfo) error {
	entry, err := files.Describe(cmp.Or(strings.Join(path, "/"), "."), location, info)
	if entry.Mode.IsDir() {
		// A folder's time changes with what is left out, too, and the job must be able to write in it.
		entry.Mode, entry.ModTime = files.FolderMode, time.Time{}
	}
	w.entries = append(w.entries, entry)
	return err
}
