package files

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"
)

// Unpack creates a tree at location, which must not exist. It writes only into folders that it has made itself,
// and so through no link. The owner can always read what it makes.
func Unpack(location string, source Source) error {
	u := unpacker{top: location, made: map[string]bool{}}
	if err := source(u.add); err != nil {
		return err
	}
	// A folder may be read-only, and each new entry changes its time.
	for _, folder := range slices.Backward(u.folders) {
		// In a pack, that stands for no time, and a zip file could not have it.
		if folder.ModTime.Unix() == 0 {
			folder.ModTime = time.Time{}
		}
		location := u.locate(folder.Name)
		if err := errors.Join(os.Chmod(location, folder.Mode.Perm()|0o500), os.Chtimes(location, folder.ModTime, folder.ModTime)); err != nil {
			return err
		}
	}
	return nil
}

type unpacker struct {
	top     string
	made    map[string]bool
	folders []Entry
}

func (u *unpacker) locate(name string) string { return filepath.Join(u.top, filepath.FromSlash(name)) }

func (u *unpacker) makeFolder(name string) error {
	if u.made[name] {
		return nil
	}
	if name != "." {
		if err := u.makeFolder(path.Dir(name)); err != nil {
			return err
		}
	}
	u.made[name] = true
	return os.Mkdir(u.locate(name), FolderMode.Perm())
}

func (u *unpacker) add(entry Entry, contents io.Reader) error {
	if entry.Mode.IsDir() {
		u.folders = append(u.folders, entry)
		return u.makeFolder(entry.Name)
	}
	if entry.Name != "." {
		if err := u.makeFolder(path.Dir(entry.Name)); err != nil {
			return err
		}
	}
	location := u.locate(entry.Name)
	switch {
	case entry.Mode.Type() == fs.ModeSymlink:
		return os.Symlink(entry.Link, location)
	case !entry.IsFile():
		return fmt.Errorf("%q is marked as %s", entry.Name, entry.Mark)
	}
	file, err := os.OpenFile(location, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	n, err := io.Copy(file, contents)
	if err == nil && n != entry.Size {
		err = fmt.Errorf("%q: %w", entry.Name, io.ErrUnexpectedEOF)
	}
	// The mode is set apart, past the umask.
	return errors.Join(err, file.Chmod(entry.Mode.Perm()|0o400), file.Close(), os.Chtimes(location, entry.ModTime, entry.ModTime))
}

// Remove deletes a tree, also one with read-only folders.
func Remove(location string) error {
	if os.RemoveAll(location) == nil {
		return nil
	}
	_ = filepath.WalkDir(location, func(folder string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(folder, 0o700) //nolint:gosec // a folder, which RemoveAll reports if it stays shut
		}
		return nil
	})
	return os.RemoveAll(location)
}

// CheckLinks fails if a link in a folder leads out of it.
func CheckLinks(folder string) error {
	entries, err := Scan(folder)
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer root.Close() //nolint:errcheck // it has nothing to flush
	for _, entry := range entries {
		if entry.Link == "" {
			continue
		}
		if _, err := root.Stat(entry.Name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("the link %q, to %q, does not stay within it", entry.Name, entry.Link)
		}
	}
	return nil
}

// Reserve returns how much of a disk is left free, for logs and for what jobs write.
func Reserve(total int64) int64 { return min(total/20, 2<<30) }
