package jobdir

import (
	"archive/zip"
	"compress/flate"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"unicode/utf8"

	"github.com/rayshare/rayshare/internal/lib/artifact"
	"github.com/rayshare/rayshare/internal/lib/bundle"
)

// These are the names in an input's package. The second is no name that Python could import.
const (
	aboutFile   = ".rayshare-input.json"
	contentName = "rayshare-input"
)

// about says where an input goes, and has what Ray loses when it unpacks a zip file.
type about struct {
	Path  string                 `json:"path"`
	Links map[string]string      `json:"links"`
	Modes map[string]fs.FileMode `json:"modes"`
}

// Input is a local file or folder that a job is to find in its own folder.
type Input struct {
	Location string
	// Path is its place there. With ".", the package is the job's working_dir, so that pip and uv find its files too.
	Path  string
	Modes artifact.Modes
	// Excludes are .gitignore patterns.
	Excludes []string
}

// Pack writes the input's package to a zip file. Equal inputs give equal URIs, so a fan-out uploads its data once.
func (in Input) Pack(zipFile string) (bundle.Package, error) {
	file, err := os.Create(zipFile)
	if err != nil {
		return bundle.Package{}, err
	}
	archive := zip.NewWriter(bundle.Limited(file))
	archive.RegisterCompressor(zip.Deflate, func(w io.Writer) (io.WriteCloser, error) { return flate.NewWriter(w, flate.BestSpeed) })
	if err = errors.Join(in.write(archive), archive.Close(), file.Close()); errors.Is(err, bundle.ErrTooLarge) {
		return bundle.Package{}, artifact.ErrTooLarge
	} else if err != nil {
		return bundle.Package{}, err
	}
	return bundle.WorkingDir(zipFile, nil)
}

func (in Input) write(archive *zip.Writer) error {
	notes, excluded := about{Path: in.Path, Links: map[string]string{}, Modes: map[string]fs.FileMode{}}, bundle.Excluder(in.Excludes)
	top := contentName
	if in.Path == "." {
		top = "."
	}
	err := filepath.Walk(in.Location, func(location string, info fs.FileInfo, err error) error {
		name, _ := filepath.Rel(in.Location, location)
		switch {
		case err != nil:
			return err
		case !utf8.ValidString(name):
			return fmt.Errorf("the name %q is not UTF-8, which Ray needs", name)
		case name == "." && !info.IsDir() && (top == "." || !info.Mode().IsRegular()):
			return errors.New("it is a single file or a link, so its path must be a name, such as main.py")
		case name != "." && excluded(name, info.IsDir()):
			if info.IsDir() {
				return filepath.SkipDir
			}
			return nil
		case info.Mode()&fs.ModeSymlink != 0:
			notes.Links[name], err = os.Readlink(location)
			return err
		}
		mode, usual := in.modeOf(name, info)
		if mode != usual {
			notes.Modes[name] = mode
		}
		return addEntry(archive, path.Join(top, name), location, info, usual)
	})
	if err != nil {
		return err
	}
	file, err := archive.Create(aboutFile)
	if err != nil {
		return err
	}
	return json.NewEncoder(file).Encode(notes)
}

// modeOf returns the permissions that a file is to have, and those that it has in the package.
func (in Input) modeOf(name string, info fs.FileInfo) (mode, usual fs.FileMode) {
	if mode, usual = info.Mode().Perm(), 0o644; info.IsDir() {
		usual = 0o755
	}
	given := in.Modes.Below
	if name == "." {
		given = in.Modes.Top
	}
	if given != nil {
		mode = fs.FileMode(*given).Perm() //nolint:gosec // Perm drops the other bits
	}
	return mode, usual
}

func addEntry(archive *zip.Writer, name, location string, info fs.FileInfo, mode fs.FileMode) error {
	if name == "." {
		return nil
	}
	if info.IsDir() {
		_, err := archive.Create(name + "/")
		return err
	}
	header := &zip.FileHeader{Name: name, Method: zip.Deflate}
	header.SetMode(mode)
	entry, err := archive.CreateHeader(header)
	if err != nil {
		return err
	}
	file, err := os.Open(location)
	if err != nil {
		return err
	}
	_, err = io.Copy(entry, file)
	return errors.Join(err, file.Close())
}
