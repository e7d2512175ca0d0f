// Package bundle lists local code, and names it by its contents, so that a cluster which has the name has the code.
package bundle

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rayshare/rayshare/internal/files"
)

// Code is a working_dir or one of py_modules.
type Code struct {
	// Name is what Python finds it under, or "." for a working_dir.
	Name string
	// Tree reads the files anew each time. Size is their bytes, if that is known.
	Tree files.Source
	Size int64
	// Ignored has the files and folders that .gitignore or .rayignore has kept out.
	Ignored []string
}

// Source returns a module with this text.
func Source(name, text string) Code {
	size := int64(len(text))
	return Code{Name: name, Size: size, Tree: func(sink files.Sink) error {
		return sink(files.Entry{Name: ".", Mode: files.FileMode, Size: size}, strings.NewReader(text))
	}}
}

// WorkingDir lists a folder or a zip file.
func WorkingDir(location string, excludes []string) (Code, error) {
	info, err := os.Stat(location)
	switch {
	case err != nil:
		return Code{}, err
	case info.IsDir():
		return folder(location, ".", excludes)
	case filepath.Ext(location) == ".zip":
		code := Code{Name: ".", Tree: files.ReadZip(location)}
		err := code.Tree(func(entry files.Entry, _ io.Reader) error {
			code.Size += entry.Size
			return nil
		})
		return code, err
	}
	return Code{}, fmt.Errorf("%s is neither a folder nor a zip file", location)
}

// Module lists a folder, a .py file or a wheel.
func Module(location string, excludes []string) (Code, error) {
	absolute, err := filepath.Abs(location)
	if err != nil {
		return Code{}, err
	}
	code := Code{Name: filepath.Base(absolute)}
	info, err := os.Stat(location)
	switch {
	case err != nil:
		return code, err
	case info.IsDir():
		return folder(location, code.Name, excludes)
	case !code.IsWheel() && filepath.Ext(code.Name) != ".py":
		return code, fmt.Errorf("%s is neither a folder, a .py file nor a wheel", location)
	case code.IsWheel() && strings.Count(code.Name, "-") < 4:
		return code, fmt.Errorf("%s is not the name of a wheel, such as tool-1.0-py3-none-any.whl", code.Name)
	case code.IsWheel() && info.Size() > MaxPackage:
		return code, fmt.Errorf("is more than the %d MiB that Ray takes of a wheel; put it into working_dir, and name it under pip",
			MaxPackage>>20)
	}
	entry, err := files.Describe(".", location, info)
	code.Tree, code.Size = files.From([]files.Entry{entry}), entry.Size
	return code, err
}

func folder(location, name string, excludes []string) (Code, error) {
	entries, ignored, err := walk(location, excludes)
	return Code{Name: name, Tree: files.From(entries), Size: files.TotalSize(entries), Ignored: ignored}, err
}

// Data lists all of a file or a folder, with its links as they are.
func Data(location string) (Code, []files.Entry, error) {
	entries, err := files.Scan(location)
	entries = slices.DeleteFunc(entries, func(entry files.Entry) bool { return files.IsScratch(entry.Name) })
	return Code{Name: filepath.Clean(location), Tree: files.From(entries), Size: files.TotalSize(entries)}, entries, err
}

// IsWheel reports whether it has to be installed, which is Ray's work.
func (c Code) IsWheel() bool { return filepath.Ext(c.Name) == ".whl" }

// Hashed returns a name for the contents and their times, and a tree that fails unless it still has them. Other contents under
// that name would be the wrong code for every later job.
func (c Code) Hashed() (string, files.Source, error) { return c.hashed(true) }

func (c Code) hashed(withTimes bool) (string, files.Source, error) {
	hashing := func(sink files.Sink) (string, error) {
		hash := sha256.New()
		err := c.Tree(func(entry files.Entry, contents io.Reader) error {
			if _, _ = fmt.Fprintf(hash, "%q %o %d %q\n", entry.Name, entry.Mode, entry.Size, entry.Link); withTimes {
				_, _ = fmt.Fprintln(hash, entry.ModTime.UnixNano())
			}
			return sink(entry, io.TeeReader(contents, hash))
		})
		return hex.EncodeToString(hash.Sum(nil)[:20]), err
	}
	first, err := hashing(func(_ files.Entry, contents io.Reader) error {
		_, err := io.Copy(io.Discard, contents)
		return err
	})
	return first, func(sink files.Sink) error {
		again, err := hashing(sink)
		if err == nil && again != first {
			return fmt.Errorf("the code: %w", files.ErrChanged)
		}
		return err
	}, err
}
