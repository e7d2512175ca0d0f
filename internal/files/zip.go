package files

import (
	"archive/tar"
	"archive/zip"
	"fmt"
	"io"
	"io/fs"

	"github.com/klauspost/compress/flate"
)

const maxLink = 4096

// ReadZip returns the tree in a zip file.
func ReadZip(file string) Source {
	return func(sink Sink) error {
		archive, err := zip.OpenReader(file)
		if err != nil {
			return err
		}
		defer archive.Close() //nolint:errcheck // it was only read
		for _, entry := range archive.File {
			if err := passOnZipped(entry, sink); err != nil {
				return err
			}
		}
		return nil
	}
}

func passOnZipped(entry *zip.File, sink Sink) error {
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
	// A zip file from Windows has no permissions, and its folders could not be entered.
	if header.Name = entry.Name; header.Typeflag == tar.TypeDir {
		header.Mode = int64(FolderMode.Perm())
	}
	return passOn(header, contents, sink)
}

// WriteZip writes a tree as a zip file. It fails on a link, of which Argo and Ray would make a file.
func WriteZip(w io.Writer, source Source) error {
	archive := zip.NewWriter(w)
	compressor, err := flate.NewWriter(nil, flate.DefaultCompression)
	if err != nil {
		return err
	}
	archive.RegisterCompressor(zip.Deflate, func(w io.Writer) (io.WriteCloser, error) {
		compressor.Reset(w)
		return compressor, nil
	})
	if err := source(func(entry Entry, contents io.Reader) error {
		header := &zip.FileHeader{Name: entry.Name, Method: zip.Deflate, Modified: entry.ModTime}
		switch header.SetMode(entry.Mode); {
		case entry.Name == ".":
			return nil
		case entry.Mode.IsDir():
			header.Name += "/"
		case !entry.IsFile():
			return fmt.Errorf("%q is a link, which a zip file cannot carry", entry.Name)
		}
		file, err := archive.CreateHeader(header)
		if err == nil && entry.IsFile() {
			_, err = io.Copy(file, contents)
		}
		return err
	}); err != nil {
		return err
	}
	return archive.Close()
}
