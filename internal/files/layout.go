package files

import (
	"archive/tar"
	"bytes"
	"io"
	"slices"
)

const tarBlock = 512

var zeros [2 * tarBlock]byte

// Layout is the pack that some entries would make. Any part of it can be read, and none is stored.
type Layout struct {
	entries []Entry
	// starts has the offset of each entry, and then that of the pack's closing blocks.
	starts []int64
}

// NewLayout lays entries out.
func NewLayout(entries []Entry) (*Layout, error) {
	l := &Layout{entries: entries, starts: make([]int64, len(entries)+1)}
	for i, entry := range entries {
		header, err := entry.encodedHeader()
		if err != nil {
			return nil, err
		}
		l.starts[i+1] = l.starts[i] + int64(len(header)) + entry.Size + padding(entry.Size)
	}
	return l, nil
}

func padding(size int64) int64 { return -size & (tarBlock - 1) }

func (e Entry) encodedHeader() ([]byte, error) {
	var header bytes.Buffer
	err := tar.NewWriter(&header).WriteHeader(e.header(tar.FormatPAX))
	return header.Bytes(), err
}

// Size returns the pack's length.
func (l *Layout) Size() int64 { return l.starts[len(l.entries)] + int64(len(zeros)) }

// ReadAt implements io.ReaderAt.
func (l *Layout) ReadAt(p []byte, offset int64) (int, error) {
	i, exact := slices.BinarySearch(l.starts, offset)
	if !exact {
		i--
	}
	rest, skip := p, offset-l.starts[i]
	take := func(piece []byte) {
		skipped := min(skip, int64(len(piece)))
		rest, skip = rest[copy(rest, piece[skipped:]):], skip-skipped
	}
	for ; i < len(l.entries) && len(rest) > 0; i++ {
		entry := l.entries[i]
		header, err := entry.encodedHeader()
		if take(header); err == nil && skip < entry.Size && len(rest) > 0 {
			n := min(int64(len(rest)), entry.Size-skip)
			err = entry.Read(skip, func(contents io.Reader) error {
				_, err := io.ReadFull(contents, rest[:n])
				return err
			})
			rest = rest[n:]
		}
		if err != nil {
			return 0, err
		}
		skip = max(skip-entry.Size, 0)
		take(zeros[:padding(entry.Size)])
	}
	if take(zeros[:]); len(rest) > 0 {
		return len(p) - len(rest), io.EOF
	}
	return len(p), nil
}
