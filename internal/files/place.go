package files

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// ScratchPattern names what is still arriving. Steps that share a workspace must not upload each other's.
const ScratchPattern = scratchPrefix + "*"

const scratchPrefix = ".rayshare-fetch-"

// CheckpointsPrefix begins the name of a folder that has a step's saved checkpoints.
const CheckpointsPrefix = ".rayshare-checkpoints-"

// IsScratch reports whether a name lies in what is still arriving, or in saved checkpoints.
func IsScratch(name string) bool {
	return strings.Contains("/"+name, "/"+scratchPrefix) || strings.Contains("/"+name, "/"+CheckpointsPrefix)
}

// Update applies what a job has made of a tree, which is at from unless the job has deleted it. seen is what the job was given of
// the destination. Only what it has changed is touched, and nothing is deleted that somebody else has changed since.
func Update(from, to string, seen []Entry) error {
	made, err := Scan(from)
	if err != nil && !IsAbsent(err) {
		return err
	}
	now := map[string]Entry{}
	for _, entry := range made {
		now[entry.Name] = entry
	}
	for _, was := range slices.Backward(seen) {
		is, kept := now[was.Name]
		info, err := os.Lstat(was.Source)
		switch {
		case kept && is.Mode.IsDir() == was.Mode.IsDir():
			if !is.Mode.IsDir() && is.Mode|0o400 == was.Mode|0o400 && is.Size == was.Size && is.Link == was.Link &&
				(is.Link != "" || is.ModTime.Equal(was.ModTime)) {
				// If it stays, it only takes its own place.
				_ = os.Remove(is.Source)
			}
		case err == nil && StampOf(info) == was.Stamp:
			// A folder that holds something else stays.
			if err := os.Remove(was.Source); err != nil && !IsAbsent(err) && !was.Mode.IsDir() {
				return err
			}
		}
	}
	if _, err := os.Lstat(from); IsAbsent(err) {
		return nil
	}
	return Place(from, to)
}

// Place moves a tree to a destination. Folders merge with those that are there, and anything else replaces its namesake
// in one go. If the destination is a link, its owner has made that, and it is followed. No link below it is, since a job may
// have. If a file would replace a folder, Place moves nothing. After any other error, what has not been moved is still at from.
func Place(from, to string) error {
	entries, err := Scan(from)
	if err != nil {
		return err
	}
	if to, err = resolve(to); err != nil {
		return err
	}
	there := map[string]bool{}
	for _, entry := range entries {
		info, err := os.Lstat(filepath.Join(to, entry.Name))
		there[entry.Name] = err == nil && info.IsDir() && (entry.Name == "." || there[filepath.Dir(entry.Name)])
		if there[entry.Name] && !entry.Mode.IsDir() {
			return fmt.Errorf("%s is a folder here, and none in the job", filepath.Join(to, entry.Name))
		}
	}
	if err := os.MkdirAll(filepath.Dir(to), FolderMode.Perm()); err != nil {
		return err
	}
	for _, entry := range entries {
		if err := Move(entry, filepath.Join(to, entry.Name)); err != nil {
			return err
		}
	}
	for _, entry := range slices.Backward(entries) {
		if entry.Mode.IsDir() && !there[entry.Name] {
			// Another process may have made it meanwhile, and own it.
			_ = os.Chtimes(filepath.Join(to, entry.Name), entry.ModTime, entry.ModTime)
		}
	}
	return Remove(from)
}

// resolve follows a link, also one whose target does not exist yet.
func resolve(location string) (string, error) {
	resolved, err := filepath.EvalSymlinks(location)
	if !errors.Is(err, fs.ErrNotExist) {
		return resolved, err
	}
	target, err := os.Readlink(location)
	if err != nil {
		return location, nil //nolint:nilerr // it is no link
	} else if !filepath.IsAbs(target) {
		target = filepath.Join(filepath.Dir(location), target)
	}
	return target, nil
}

// Move puts one entry in a place, also on another file system.
func Move(entry Entry, to string) error {
	if entry.Mode.IsDir() {
		// What it holds has to be taken out of it.
		if err := os.Chmod(entry.Source, FolderMode.Perm()); err != nil {
			return err
		}
		if info, err := os.Lstat(to); err == nil && !info.IsDir() {
			if err := os.Remove(to); err != nil {
				return err
			}
		}
		// Another process may be making the same folder, so it is never renamed into place.
		return os.MkdirAll(to, FolderMode.Perm())
	}
	err := os.Rename(entry.Source, to)
	if !errors.Is(err, syscall.EXDEV) {
		return err
	}
	near := filepath.Join(filepath.Dir(to), scratchPrefix+rand.Text())
	defer os.Remove(near) //nolint:errcheck // it is gone unless something has failed
	entry.Name = "."
	if err := Unpack(near, From([]Entry{entry})); err != nil {
		return err
	}
	return os.Rename(near, to)
}
