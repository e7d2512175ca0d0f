package strict

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Read returns the text in reader as UTF-8. It reads no further than the limit.
func (l Limit) Read(reader io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(reader, int64(l.Bytes)+1))
	if err != nil {
		return nil, err
	}
	return l.decode(data)
}

// ReadFile is Read for a file.
func (l Limit) ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return l.Read(file)
}

// decode returns data as UTF-8 without a byte order mark.
func (l Limit) decode(data []byte) ([]byte, error) {
	if err := l.checkBytes(data); err != nil {
		return nil, err
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, errors.New("the text cannot be decoded; save the file as UTF-8")
	}
	number := 0
	for line := range bytes.Lines(text) {
		if number++; !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, fmt.Errorf("line %d is not text in UTF-8; save the file as UTF-8", number)
		}
	}
	return text, nil
}
