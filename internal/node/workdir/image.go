// Package workdir says what a job's folder starts with, and what of it is an output at the end.
package workdir

import (
	"encoding/gob"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/files/listing"
	"github.com/rayshare/rayshare/internal/node"
)

// imageStamps lies beside a job's folder if the whole of that is an output, which does not mean the image's files.
const imageStamps = "image"

// A job gets copies of this much of the image's working directory, shallow files first, and links to the rest.
const maxImageEntries, maxImageBytes = 10_000, 256 << 20

// systemFolders are what a working directory of / has besides the user's files.
var systemFolders = strings.Fields("bin boot dev etc home lib lib32 lib64 libx32 media mnt opt proc root run sbin srv sys tmp usr var")

// ImageTree returns what a job without code finds in its folder. Nothing is linked where the job has an input or an output.
func ImageTree(top, agentFolder string, onVolume bool, inputs []node.Input, outputs []string) []files.Entry {
	var own []string
	for _, input := range inputs {
		own = append(own, input.Path)
	}
	own = slices.DeleteFunc(append(own, outputs...), func(name string) bool { return name == "." })
	type place struct {
		name string
		// foreign is set within what is no part of the user's code.
		foreign bool
	}
	var tree []files.Entry
	mounts, bytes := append(listing.Mounts(), agentFolder), int64(0)
	for queue := []place{{".", onVolume}}; len(queue) > 0; queue = queue[1:] {
		// What cannot be read here, the job could not read either.
		children, _ := os.ReadDir(filepath.Join(top, queue[0].name))
		for _, child := range children {
			name := path.Join(queue[0].name, child.Name())
			location := filepath.Join(top, name)
			info, err := child.Info()
			if err != nil {
				continue
			}
			entry, err := files.Describe(name, location, info)
			if err != nil {
				continue
			}
			foreign := queue[0].foreign || isForeign(top, entry, mounts)
			tooMuch := len(tree) >= maxImageEntries || bytes+entry.Size > maxImageBytes
			leadsToOwn := slices.ContainsFunc(own, func(other string) bool { return strings.HasPrefix(other, name+"/") })
			switch isOwn := Touches(name, own); {
			case leadsToOwn && entry.Mode.IsDir():
			case leadsToOwn, isOwn && foreign:
				continue
			case foreign, tooMuch && !isOwn:
				entry = files.Entry{Name: name, Mode: fs.ModeSymlink, Link: location}
			case entry.Link != "" && !filepath.IsAbs(entry.Link) && !filepath.IsLocal(path.Join(path.Dir(name), entry.Link)):
				entry.Link = filepath.Join(filepath.Dir(location), entry.Link)
			}
			// The image's owner is mostly another user, and the copy is the job's to write.
			if entry.Mode |= 0o200; entry.Mode.IsDir() {
				queue = append(queue, place{name, foreign})
			}
			tree, bytes = append(tree, entry), bytes+entry.Size
		}
	}
	return tree
}

// isForeign finds volumes, Python environments, the system's folders and those of tools in the home folder, and what cannot be copied.
func isForeign(top string, entry files.Entry, mounts []string) bool {
	exists := func(name string) bool {
		_, err := os.Lstat(filepath.Join(entry.Source, name))
		return err == nil
	}
	switch {
	case slices.Contains(mounts, entry.Source), top == "/" && slices.Contains(systemFolders, entry.Name):
		return true
	case entry.Mode.Type() == fs.ModeSymlink:
		return false
	case entry.Mode.IsDir() &&
		(exists("conda-meta") || exists("pyvenv.cfg") || top == os.Getenv("HOME") && strings.HasPrefix(entry.Name, ".")):
		return true
	}
	return entry.Mode.Type()&^fs.ModeDir != 0 || unix.Access(entry.Source, unix.R_OK) != nil
}

// NoteImage writes down which files of a new folder are the image's.
func NoteImage(location string, fromInput map[string]bool) error {
	entries, err := files.Scan(location)
	if err != nil {
		return err
	}
	stamps := map[string]files.Stamp{}
	for _, entry := range entries[1:] {
		if !fromInput[entry.Name] {
			stamps[entry.Name] = entry.Stamp
		}
	}
	file, err := os.Create(filepath.Join(filepath.Dir(location), imageStamps))
	if err != nil {
		return err
	}
	return errors.Join(gob.NewEncoder(file).Encode(stamps), file.Close())
}

// withoutImage takes out of a whole folder what is still as the image has it.
func withoutImage(top string, entries []files.Entry) ([]files.Entry, error) {
	file, err := os.Open(filepath.Join(filepath.Dir(top), imageStamps))
	if errors.Is(err, fs.ErrNotExist) {
		return entries, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // it was only read
	var stamps map[string]files.Stamp
	if err := gob.NewDecoder(file).Decode(&stamps); err != nil {
		return nil, err
	}
	kept := map[string]bool{".": true}
	for _, entry := range entries {
		for name := entry.Name; stamps[entry.Name] != entry.Stamp && !kept[name]; name = path.Dir(name) {
			kept[name] = true
		}
	}
	return slices.DeleteFunc(entries, func(entry files.Entry) bool { return !kept[entry.Name] }), nil
}
