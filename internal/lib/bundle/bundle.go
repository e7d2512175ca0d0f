// Package bundle turns local code into the packages that Ray's runtime environments name by URI.
// A package's URI comes from its contents, so a cluster that has the URI has the code.
package bundle

import (
	"archive/zip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// MaxSize is the largest request that Ray's dashboard takes.
const MaxSize = 100 << 20

// Package is code that can be uploaded.
type Package struct {
	URI string
	// Write streams the package, reading the files again.
	Write func(io.Writer) error
}

// entry is a file or an empty folder in a package.
type entry struct {
	name string
	mode fs.FileMode
	open func() (io.ReadCloser, error)
}

// Source returns a package with one file.
func Source(name, text string) Package {
	// Reading text from memory cannot fail.
	p, _ := zipOf([]entry{{name: name, mode: 0o644, open: func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(text)), nil }}})
	return p
}

// WorkingDir returns the package for a folder's contents, or for a zip file.
func WorkingDir(location string, excludes []string) (Package, error) {
	info, err := os.Stat(location)
	switch {
	case err != nil:
		return Package{}, err
	case info.IsDir():
		return folder(location, "", excludes)
	case filepath.Ext(location) == ".zip":
		return archive(location, uri)
	}
	return Package{}, fmt.Errorf("%s is neither a folder nor a zip file", location)
}

// Module returns the package that makes a folder, a .py file or a wheel importable.
func Module(location string, excludes []string) (Package, error) {
	absolute, err := filepath.Abs(location)
	if err != nil {
		return Package{}, err
	}
	name := filepath.Base(absolute)
	info, err := os.Stat(location)
	switch {
	case err != nil:
		return Package{}, err
	case info.IsDir():
		return folder(location, name, excludes)
	case filepath.Ext(name) == ".py":
		return zipOf([]entry{fileEntry(name, location, info)})
	case filepath.Ext(name) == ".whl":
		return wheel(location, name)
	}
	return Package{}, fmt.Errorf("%s is neither a folder, a .py file nor a wheel", location)
}

// wheel puts the hash into the name's build tag. pip needs a valid wheel name, and under the name
// alone a shared cluster would go on using an earlier build of the same version.
func wheel(location, name string) (Package, error) {
	parts := strings.Split(name, "-")
	if len(parts) < 5 {
		return Package{}, fmt.Errorf("%s is not the name of a wheel, such as tool-1.0-py3-none-any.whl", name)
	}
	return archive(location, func(hash []byte) string {
		return fmt.Sprintf("gcs://%s-%s-0%x-%s", parts[0], parts[1], hash[:8], strings.Join(parts[len(parts)-3:], "-"))
	})
}

func uri(hash []byte) string { return fmt.Sprintf("gcs://_ray_pkg_%x.zip", hash[:20]) }

func fileEntry(name, location string, info fs.FileInfo) entry {
	return entry{name: name, mode: info.Mode().Perm(), open: func() (io.ReadCloser, error) { return os.Open(location) }}
}

func (e entry) copyTo(w io.Writer) error {
	if e.open == nil {
		return nil
	}
	file, err := e.open()
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(w, file)
	return err
}

func archive(location string, name func(hash []byte) string) (Package, error) {
	file := entry{open: func() (io.ReadCloser, error) { return os.Open(location) }}
	return digest(name, func(w, hash io.Writer, _ bool) error { return file.copyTo(io.MultiWriter(w, hash)) })
}

func zipOf(entries []entry) (Package, error) {
	return digest(uri, func(w, hash io.Writer, compress bool) error {
		archive := zip.NewWriter(w)
		for _, e := range entries {
			header, contents := &zip.FileHeader{Name: e.name}, sha256.New()
			if header.SetMode(e.mode); compress {
				header.Method = zip.Deflate
			}
			file, err := archive.CreateHeader(header)
			if err == nil {
				err = e.copyTo(io.MultiWriter(file, contents))
			}
			if err != nil {
				return err
			}
			_, _ = fmt.Fprintf(hash, "%q %o %x\n", e.name, e.mode, contents.Sum(nil))
		}
		return archive.Close()
	})
}

// ErrTooLarge means that a package exceeds MaxSize.
var ErrTooLarge = fmt.Errorf("packs to more than the %d MiB that Ray takes; leave data out with runtimeEnv.excludes or .gitignore", MaxSize>>20)

// digest names a package by its files, so it is compressed only to be uploaded, or to see whether a large one fits.
// Its Write fails if the files have changed since, which would leave the wrong code under that name for every later job.
func digest(name func(hash []byte) string, write func(w, hash io.Writer, compress bool) error) (Package, error) {
	hashed := func(w io.Writer, compress bool) (string, error) {
		hash := sha256.New()
		err := write(Limited(w), hash, compress)
		return name(hash.Sum(nil)), err
	}
	first, err := hashed(io.Discard, false)
	if errors.Is(err, ErrTooLarge) {
		first, err = hashed(io.Discard, true)
	}
	return Package{URI: first, Write: func(w io.Writer) error {
		again, err := hashed(w, true)
		if err == nil && again != first {
			return errors.New("the files changed while they were being uploaded")
		}
		return err
	}}, err
}

// Limited returns a writer that fails with ErrTooLarge past MaxSize.
func Limited(w io.Writer) io.Writer { return io.MultiWriter(&limit{left: MaxSize}, w) }

type limit struct{ left int }

func (l *limit) Write(p []byte) (int, error) {
	if l.left -= len(p); l.left < 0 {
		return 0, ErrTooLarge
	}
	return len(p), nil
}

func folder(root, prefix string, excludes []string) (Package, error) {
	entries, err := walk(root, excludes)
	if err != nil {
		return Package{}, err
	}
	for i := range entries {
		if prefix != "" {
			entries[i].name = prefix + "/" + entries[i].name
		}
	}
	return zipOf(entries)
}
