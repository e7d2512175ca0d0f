// Package unpack writes archives that somebody else has made into a folder, and nowhere else.
package unpack

import (
	"archive/tar"
	"archive/zip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
)

const (
	folderMode = 0o755
	maxLink    = 4096
)

// ErrTooLarge means that an archive unpacks to more than its limit.
var ErrTooLarge = errors.New("the archive unpacks to more than its limit")

// Tar unpacks files, folders and links, of at most limit bytes together.
func Tar(archive io.Reader, folder string, limit int64) error {
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer root.Close() //nolint:errcheck // it has nothing to flush
	for entries := tar.NewReader(archive); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if limit -= header.Size; limit < 0 {
			return ErrTooLarge
		}
		if err := writeEntry(root, header, entries); err != nil {
			return err
		}
	}
}

func writeEntry(root *os.Root, header *tar.Header, contents io.Reader) error {
	// Like tar itself, this takes a leading slash for the folder.
	name := path.Clean("./" + header.Name)
	if err := root.MkdirAll(path.Dir(name), folderMode); err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeDir:
		return root.MkdirAll(name, folderMode)
	case tar.TypeSymlink:
		return root.Symlink(header.Linkname, name)
	case tar.TypeLink:
		return root.Link(path.Clean("./"+header.Linkname), name)
	case tar.TypeReg, tar.TypeGNUSparse:
		// This process has to read the file again. The mode is set apart, past the umask.
		mode := header.FileInfo().Mode().Perm() | 0o400
		file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, contents)
		return errors.Join(err, file.Chmod(mode), file.Close(), root.Chtimes(name, header.ModTime, header.ModTime))
	}
	return nil
}

// Zip is Tar for a zip file.
func Zip(file, folder string, limit int64) error {
	archive, err := zip.OpenReader(file)
	if err != nil {
		return err
	}
	defer archive.Close() //nolint:errcheck // it was only read
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer root.Close() //nolint:errcheck // it has nothing to flush
	left := uint64(max(limit, 0))
	for _, entry := range archive.File {
		// The reader refuses an entry that is longer than it says.
		if entry.UncompressedSize64 > left {
			return ErrTooLarge
		}
		left -= entry.UncompressedSize64
		if err := writeZipEntry(root, entry); err != nil {
			return err
		}
	}
	return nil
}

func writeZipEntry(root *os.Root, entry *zip.File) error {
	contents, err := entry.Open()
	if err != nil {
		return err
	}
	defer contents.Close()
	var target []byte
	if entry.Mode()&fs.ModeSymlink != 0 {
		if target, err = io.ReadAll(io.LimitReader(contents, maxLink)); err != nil {
			return err
		}
	}
	header, err := tar.FileInfoHeader(entry.FileInfo(), string(target))
	if err != nil {
		return err
	}
	header.Name = entry.Name
	return writeEntry(root, header, contents)
}

// Move puts from at to, both within root. Folders merge with those that are there, and each file replaces its namesake in one go.
func Move(root *os.Root, from, to string) error {
	source, err := root.Lstat(from)
	if err != nil {
		return err
	}
	if err := root.MkdirAll(path.Dir(to), folderMode); err != nil {
		return err
	}
	if !source.IsDir() {
		return root.Rename(from, to)
	}
	// Another process may be making the same folder, so it is never renamed into place.
	if err := root.MkdirAll(to, folderMode); err != nil {
		return err
	}
	children, err := readFolder(root, from)
	for _, child := range children {
		if err := Move(root, path.Join(from, child.Name()), path.Join(to, child.Name())); err != nil {
			return err
		}
	}
	return err
}

// readFolder takes any name, whereas io/fs wants UTF-8.
func readFolder(root *os.Root, name string) ([]fs.DirEntry, error) {
	folder, err := root.Open(name)
	if err != nil {
		return nil, err
	}
	defer folder.Close() //nolint:errcheck // it was only read
	return folder.ReadDir(0)
}

// CheckLinks fails if a link in a folder leads out of it.
func CheckLinks(folder string) error {
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer root.Close() //nolint:errcheck // it has nothing to flush
	return checkLinks(root, ".")
}

func checkLinks(root *os.Root, folder string) error {
	children, err := readFolder(root, folder)
	for _, child := range children {
		switch name := path.Join(folder, child.Name()); child.Type() {
		case fs.ModeDir:
			err = checkLinks(root, name)
		case fs.ModeSymlink:
			// One that leads nowhere is judged by its text, since what it lacks may come later.
			target, _ := root.Readlink(name)
			if _, statErr := root.Stat(name); statErr != nil && (!errors.Is(statErr, fs.ErrNotExist) || target != path.Clean(target) || !fs.ValidPath(path.Join(folder, target))) {
				err = fmt.Errorf("the link %q, to %q, does not stay within it", name, target)
			}
		}
		if err != nil {
			break
		}
	}
	return err
}
