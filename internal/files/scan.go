package files

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"
)

// Scan lists a file or a folder, each folder before what it holds. It follows no link but location itself. It
// leaves out pipes, sockets and devices, and what goes away meanwhile.
func Scan(location string) ([]Entry, error) {
	top, err := filepath.EvalSymlinks(location)
	if err != nil {
		return nil, err
	}
	var entries []Entry
	err = filepath.Walk(top, func(location string, info fs.FileInfo, err error) error {
		var entry Entry
		if err == nil {
			name, _ := filepath.Rel(top, location)
			entry, err = Describe(filepath.ToSlash(name), location, info)
		}
		switch {
		case IsAbsent(err):
			return nil
		case err == nil && entry.Mode.Type()&^(fs.ModeDir|fs.ModeSymlink) == 0:
			entries = append(entries, entry)
		}
		return err
	})
	return entries, err
}

// IsAbsent reports whether err says that a path leads to nothing.
func IsAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// Describe returns the entry for what is at location.
func Describe(name, location string, info fs.FileInfo) (entry Entry, err error) {
	entry = Entry{Name: name, Mode: info.Mode().Type() | info.Mode().Perm(), ModTime: info.ModTime(), Source: location, Stamp: StampOf(info)}
	switch entry.Mode.Type() {
	case 0:
		entry.Size = info.Size()
	case fs.ModeSymlink:
		entry.Link, err = os.Readlink(location)
	}
	return entry, err
}

// Subtree returns the entries at and below top, named from there.
func Subtree(entries []Entry, top string) (below []Entry) {
	for _, entry := range entries {
		if name, found := Within(top, entry.Name); found {
			entry.Name = name
			below = append(below, entry)
		}
	}
	return below
}

// Overlay returns a tree in which upper, put at a name, has taken the place of what lower has there.
func Overlay(lower []Entry, at string, upper []Entry) (all []Entry) {
	for _, entry := range lower {
		_, replaced := Within(at, entry.Name)
		if _, above := Within(entry.Name, at); !replaced && (!above || entry.Mode.IsDir()) {
			all = append(all, entry)
		}
	}
	for _, entry := range upper {
		entry.Name = path.Join(at, entry.Name)
		all = append(all, entry)
	}
	return all
}
