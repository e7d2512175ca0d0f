package agent

import (
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/rayshare/rayshare/internal/lib/files"
)

// mainFolder is where a job's processes start, unless they have a working_dir of their own.
const mainFolder = "work"

// folder is one of a job's folders on this node. It knows how its outputs differ from what the head has.
type folder struct {
	name, path string
	outputs    []string
	made       *task

	mu sync.Mutex
	// known has each name as the head has it. A zero stamp means that the head may have anything.
	known map[string]files.Stamp
	// given has what the job found here, and the head lacks since it is from no input.
	given map[string]files.Stamp
	// closed has the changes that nobody was writing at the last look, and whole those of them that are known to be finished.
	closed, whole []files.Entry
}

// list returns the outputs as they are now. Each one's names begin with its number.
func (f *folder) list() ([]files.Entry, error) {
	var all []files.Entry
	for i, output := range f.outputs {
		entries, err := files.Scan(filepath.Join(f.path, output))
		if err != nil && !files.IsAbsent(err) {
			return nil, err
		}
		for _, entry := range entries {
			// The job's folder has another path wherever the output goes.
			if target, within := files.Within(filepath.Join(f.path, output), entry.Link); within {
				entry.Link, _ = filepath.Rel(path.Dir(entry.Name), target)
			}
			entry.Name = path.Join(strconv.Itoa(i), entry.Name)
			all = append(all, entry)
		}
	}
	return all, nil
}

// begin notes what the folder holds before any process has run. tree is what it was made of.
func (f *folder) begin(tree []files.Entry, packs string, onImage bool) error {
	if len(f.outputs) == 0 {
		return nil
	}
	listed, err := f.list()
	if err != nil {
		return err
	}
	fromInput := map[string]fs.FileMode{}
	for _, entry := range tree {
		if filepath.Dir(entry.Source) == packs {
			fromInput[entry.Name] = entry.Mode
		}
	}
	f.known, f.given = map[string]files.Stamp{}, map[string]files.Stamp{}
	for _, entry := range listed {
		number, name, _ := strings.Cut(entry.Name, "/")
		i, _ := strconv.Atoi(number)
		mode, found := fromInput[path.Join(f.outputs[i], name)]
		// The whole folder as an output does not mean the image's files.
		if found && mode.Type() == entry.Mode.Type() || f.name != mainFolder || onImage && f.outputs[i] == "." && name != "" {
			f.known[entry.Name] = entry.Stamp
		} else {
			f.known[entry.Name], f.given[entry.Name] = files.Stamp{}, entry.Stamp
		}
	}
	return nil
}

// changes returns all that the head lacks.
func (f *folder) changes() ([]files.Entry, error) {
	listed, err := f.list()
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	var changes []files.Entry
	gone := maps.Clone(f.known)
	for _, entry := range listed {
		delete(gone, entry.Name)
		if f.given[entry.Name] == entry.Stamp {
			entry.Mark = files.Given
		}
		if f.known[entry.Name] != entry.Stamp {
			changes = append(changes, entry)
		}
	}
	for name := range gone {
		changes = append(changes, files.Entry{Name: name, Mark: files.Deleted})
	}
	return changes, nil
}

// note says what the head has of some entries. Until it is sure to have them, it may have anything.
func (f *folder) note(entries []files.Entry, arrived bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, entry := range entries {
		switch {
		case !arrived:
			f.known[entry.Name] = files.Stamp{}
		case entry.Mark == files.Deleted:
			delete(f.known, entry.Name)
		default:
			f.known[entry.Name] = entry.Stamp
		}
	}
}

// noteClosed takes the result of a look. In doubt, only what the look before has found too is whole.
func (f *folder) noteClosed(changes []files.Entry, doubt bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.whole = changes; doubt {
		before := stampsOf(f.closed)
		f.whole = slices.DeleteFunc(slices.Clone(changes), func(entry files.Entry) bool { return entry.IsFile() && before[entry.Name] != entry.Stamp })
	}
	f.closed = changes
}

func stampsOf(entries []files.Entry) map[string]files.Stamp {
	stamps := map[string]files.Stamp{}
	for _, entry := range entries {
		stamps[entry.Name] = entry.Stamp
	}
	return stamps
}

// unsentWhole returns the whole changes that have not been sent since they were found.
func (f *folder) unsentWhole() []files.Entry {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(f.whole), func(entry files.Entry) bool {
		stamp, found := f.known[entry.Name]
		if entry.Mark == files.Deleted {
			return !found
		}
		return stamp == entry.Stamp
	})
}
