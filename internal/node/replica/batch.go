package replica

import (
	"bufio"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"github.com/rayshare/rayshare/internal/files"
)

// On the way, a batch of changes is a pack and then its checksum.

const bufferSize = 256 << 10

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	errDamaged = errors.New("a batch of files arrived damaged")
)

// writeBatch gives each file as it is when its turn comes, and tells sent of that. One that changes meanwhile is part of a later batch too.
func (f *Folder) writeBatch(w io.Writer, entries []files.Entry, sent func(files.Entry)) error {
	buffered, sum := bufio.NewWriterSize(w, bufferSize), crc32.New(castagnoli)
	if err := files.WritePack(io.MultiWriter(buffered, sum), func(sink files.Sink) error {
		for _, entry := range entries {
			if err := writeEntry(entry, func(entry files.Entry, contents io.Reader) error {
				sent(entry)
				return sink(entry, contents)
			}); err != nil {
				return err
			}
		}
		return nil
	}); err != nil {
		return err
	}
	_, err := buffered.Write(sum.Sum(nil))
	return errors.Join(err, buffered.Flush())
}

func writeEntry(entry files.Entry, sink files.Sink) error {
	if !entry.IsFile() {
		return sink(entry, nil)
	}
	gone := files.Entry{Name: entry.Name, Mark: files.Deleted}
	// A pipe may have taken its place.
	file, err := os.OpenFile(entry.Source, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if files.IsAbsent(err) {
		return sink(gone, nil)
	} else if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // it was only read
	info, err := file.Stat()
	if err == nil {
		entry, err = files.Describe(entry.Name, entry.Source, info)
	}
	if err != nil {
		return err
	} else if !entry.IsFile() {
		return sink(gone, nil)
	}
	return sink(entry, io.LimitReader(io.MultiReader(file, zeros{}), entry.Size))
}

// zeros fills up a file that has shrunk since its length was written.
type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

// withBatch has use take a batch once that is whole. Its files and links are then in the scratch folder, and what use leaves there goes.
func (f *Folder) withBatch(r io.Reader, use func([]files.Entry) error) error {
	var entries []files.Entry
	var staged string
	defer func() { _ = os.RemoveAll(staged) }()
	buffered, sum := bufio.NewReaderSize(r, bufferSize), crc32.New(castagnoli)
	if err := files.ReadTar(io.TeeReader(buffered, sum))(func(entry files.Entry, contents io.Reader) (err error) {
		if entry.Mark == files.Written && !entry.Mode.IsDir() {
			if staged == "" {
				if staged, err = os.MkdirTemp(f.Scratch, "arriving-"); err != nil {
					return err
				}
			}
			entry.Source = filepath.Join(staged, strconv.Itoa(len(entries)))
			err = f.stage(entry, contents)
		}
		entries = append(entries, entry)
		return err
	}); err != nil {
		return err
	}
	var sent uint32
	if err := binary.Read(buffered, binary.BigEndian, &sent); err != nil || sent != sum.Sum32() {
		return errors.Join(errDamaged, err)
	}
	inOrder(entries)
	return use(entries)
}

func (f *Folder) stage(entry files.Entry, contents io.Reader) error {
	if err := f.Room(entry.Size); err != nil {
		return err
	}
	entry.Name = "."
	return files.Unpack(entry.Source, func(sink files.Sink) error { return sink(entry, contents) })
}

// applying puts others' changes into a folder. The caller holds its lock.
type applying struct {
	*look
	// folders get their permissions and times at the end, since they may be read-only.
	folders map[string]files.Entry
}

func (l *look) applying() *applying { return &applying{l, map[string]files.Entry{}} }

// apply reports whether the name is then as the entry says. A folder that still holds something is not deleted.
func (a *applying) apply(entry files.Entry) (bool, error) {
	location := a.locate(entry.Name)
	if below, leads := a.relate(entry.Name); !below && !leads || entry.Name == "." {
		return false, nil
	}
	if entry.Mark == files.Deleted {
		// A name that is not known here may lie behind a link.
		if _, known := a.stampOf(entry.Name); !known {
			return true, nil
		}
		a.unlock(path.Dir(entry.Name))
		err := os.Remove(location)
		if errors.Is(err, syscall.ENOTEMPTY) {
			return false, nil
		} else if err != nil && !files.IsAbsent(err) {
			return false, err
		}
		delete(a.folders, entry.Name)
		a.note(entry)
		return true, nil
	}
	if entry.Mode.IsDir() {
		err := a.makeFolder(entry.Name)
		a.folders[entry.Name] = entry
		return true, err
	}
	if err := a.makeFolder(path.Dir(entry.Name)); err != nil {
		return false, err
	}
	return true, a.put(entry)
}

func (a *applying) unlock(folder string) {
	if stamp, _ := a.stampOf(folder); stamp.Mode.IsDir() && stamp.Mode&0o300 != 0o300 && os.Chmod(a.locate(folder), stamp.Mode|0o700) == nil {
		if _, noted := a.folders[folder]; !noted {
			a.folders[folder] = files.Entry{Name: folder, Mode: stamp.Mode}
		}
	}
}

func (a *applying) makeFolder(name string) error {
	if _, made := a.folders[name]; made || name == "." {
		return nil
	}
	if err := a.makeFolder(path.Dir(name)); err != nil {
		return err
	}
	there, err := a.describe(name)
	if err != nil || there.Mode.IsDir() {
		a.unlock(name)
		return err
	}
	// What is in the way is outdated. If it stays, the next call says so.
	_ = os.Remove(a.locate(name))
	a.folders[name] = files.Entry{Name: name, Mode: files.FolderMode}
	return os.MkdirAll(a.locate(name), files.FolderMode.Perm())
}

func (a *applying) put(entry files.Entry) error {
	location := a.locate(entry.Name)
	there, err := a.describe(entry.Name)
	switch {
	case err != nil:
	case there.Mode.IsDir():
		a.forgetBelow(entry.Name)
		err = errors.Join(files.Remove(location), files.Move(entry, location))
	case there.IsFile() && entry.IsFile() && a.isOpen(there):
		// What its writer adds would else go to a file without a name.
		err = overwrite(location, entry)
		a.Watcher.with(func() { a.watch.dirty[entry.Name] = false })
	default:
		err = files.Move(entry, location)
	}
	if err != nil {
		return err
	}
	now, err := a.describe(entry.Name)
	if now.Size != entry.Size {
		// The job has changed it already.
		now = files.Entry{Name: entry.Name}
	}
	a.note(now)
	return err
}

func (f *Folder) forgetBelow(folder string) {
	for child := range f.known[folder] {
		f.forgetBelow(path.Join(folder, child))
	}
	delete(f.known, folder)
}

func overwrite(location string, entry files.Entry) error {
	file, err := os.OpenFile(location, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	err = entry.Read(0, func(contents io.Reader) error {
		_, err := io.Copy(file, contents)
		return err
	})
	return errors.Join(err, file.Truncate(entry.Size), file.Close())
}

// finish gives the folders what is theirs.
func (a *applying) finish() error {
	folders := make([]files.Entry, 0, len(a.folders))
	for _, folder := range a.folders {
		folders = append(folders, folder)
	}
	inOrder(folders)
	for _, folder := range slices.Backward(folders) {
		location, mode := a.locate(folder.Name), folder.Mode.Perm()|0o500
		if err := os.Chmod(location, mode); err != nil && !files.IsAbsent(err) && !errors.Is(err, fs.ErrPermission) {
			return err
		}
		// One behind a link may be somebody else's.
		_ = os.Chtimes(location, folder.ModTime, folder.ModTime)
		a.note(files.Entry{Name: folder.Name, Stamp: files.Stamp{Mode: fs.ModeDir | mode}})
	}
	return nil
}
