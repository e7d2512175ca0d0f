package files

import (
	"archive/tar"
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
)

const markRecord = "RAYSHARE.mark"

// header returns the entry as tar has it. Only FormatPAX keeps fractions of a second.
func (e Entry) header(format tar.Format) *tar.Header {
	header := &tar.Header{Name: e.Name, Mode: int64(e.Mode.Perm()), ModTime: e.ModTime, Linkname: e.Link, Format: format,
		Typeflag: tar.TypeReg}
	switch {
	case e.Mark == hardLink:
		header.Typeflag = tar.TypeLink
		return header
	case e.Mode.IsDir():
		header.Typeflag = tar.TypeDir
	case e.Mode.Type() == fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
	case e.IsFile():
		header.Size = e.Size
	}
	if e.Mark != Written {
		header.PAXRecords = map[string]string{markRecord: string(e.Mark)}
	}
	return header
}

// WritePack writes a tree as a pack.
func WritePack(w io.Writer, source Source) error { return writeTar(w, source, tar.FormatPAX) }

// WriteTar writes a tree for other programs: in the oldest format that each entry fits, with whole seconds.
func WriteTar(w io.Writer, source Source) error { return writeTar(w, source, tar.FormatUnknown) }

func writeTar(w io.Writer, source Source, format tar.Format) error {
	archive, buffer := tar.NewWriter(w), make([]byte, blockSize)
	if err := source(func(entry Entry, contents io.Reader) error {
		err := archive.WriteHeader(entry.header(format))
		if err == nil && entry.IsFile() {
			_, err = io.CopyBuffer(archive, contents, buffer)
		}
		return cmp.Or(err, archive.Flush())
	}); err != nil {
		return err
	}
	return archive.Close()
}

// ReadTar returns the tree in any tar stream. It leaves out pipes and devices, and fails on a name that leads out.
func ReadTar(stream io.Reader) Source {
	return func(sink Sink) error {
		for archive := tar.NewReader(stream); ; {
			header, err := archive.Next()
			if errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			if err := passOn(header, archive, sink); err != nil {
				return err
			}
		}
	}
}

func passOn(header *tar.Header, contents io.Reader, sink Sink) (err error) {
	entry := Entry{Mode: header.FileInfo().Mode().Perm(), ModTime: header.ModTime}
	if entry.Name, err = localName(header.Name); err != nil {
		return err
	}
	switch entry.Mark = Mark(header.PAXRecords[markRecord]); entry.Mark {
	case Written, Given, Deleted, Unsent:
	default:
		return fmt.Errorf("%q has the unknown mark %q", entry.Name, entry.Mark)
	}
	switch header.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse:
		if entry.IsFile() {
			entry.Size = header.Size
		}
	case tar.TypeDir:
		entry.Mode |= fs.ModeDir
	case tar.TypeSymlink:
		entry.Mode, entry.Link = entry.Mode|fs.ModeSymlink, header.Linkname
	case tar.TypeLink:
		if entry.Link, err = localName(header.Linkname); err != nil {
			return err
		}
		entry.Mark = hardLink
	default:
		return nil
	}
	return sink(entry, contents)
}

// localName takes a leading slash for the tree's top, as tar does.
func localName(name string) (string, error) {
	clean := path.Clean("./" + name)
	if clean == ".." || strings.HasPrefix(clean, "../") {
		return "", fmt.Errorf("the name %q leads out of the archive", name)
	}
	return clean, nil
}

// Index lists a pack without reading its files. Of entries with one name, the last counts. Each comes after its folder.
func Index(pack string) ([]Entry, error) {
	file, err := os.Open(pack)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // it was only read
	stream, byName := &skipper{file: file, buffered: bufio.NewReader(file)}, map[string]Entry{}
	err = ReadTar(stream)(func(entry Entry, _ io.Reader) error {
		if entry.Source, entry.Offset = pack, stream.offset; entry.Mark == hardLink {
			first, found := byName[entry.Link]
			if !found || first.Mode.IsDir() {
				return fmt.Errorf("%q is a hard link to %q, which is no earlier file", entry.Name, entry.Link)
			}
			first.Name = entry.Name
			entry = first
		}
		byName[entry.Name] = entry
		return nil
	})
	return sorted(byName), err
}

func sorted(byName map[string]Entry) []Entry {
	return slices.SortedFunc(maps.Values(byName), func(a, b Entry) int {
		// The top's name is no prefix of the others.
		return cmp.Compare(strings.TrimPrefix(a.Name+"/", "./"), strings.TrimPrefix(b.Name+"/", "./"))
	})
}

// skipper is a buffered file that knows its offset, and that tar can skip ahead in.
type skipper struct {
	file     *os.File
	buffered *bufio.Reader
	offset   int64
}

func (s *skipper) Read(p []byte) (int, error) {
	n, err := s.buffered.Read(p)
	s.offset += int64(n)
	return n, err
}

// Seek takes only io.SeekCurrent.
func (s *skipper) Seek(distance int64, _ int) (_ int64, err error) {
	if s.offset += distance; distance <= int64(s.buffered.Buffered()) {
		_, err = s.buffered.Discard(int(distance))
	} else {
		_, err = s.file.Seek(s.offset, io.SeekStart)
		s.buffered.Reset(s.file)
	}
	return s.offset, err
}

// Unwrap follows Argo: an archive with one entry at its top is that entry, and any other is a folder.
func Unwrap(entries []Entry) []Entry {
	tops := map[string]bool{}
	for _, entry := range entries {
		top, _, _ := strings.Cut(entry.Name, "/")
		tops[top] = true
	}
	if delete(tops, "."); len(tops) == 1 {
		entries = Subtree(entries, slices.Collect(maps.Keys(tops))[0])
	}
	if len(entries) == 0 || entries[0].Name != "." {
		return slices.Insert(entries, 0, Entry{Name: ".", Mode: FolderMode})
	}
	return entries
}
