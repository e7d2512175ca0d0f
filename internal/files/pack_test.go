package files

import (
	"archive/tar"
	"bytes"
	"errors"
	"flag"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// -rapid.seed=0 draws other cases.
var _ = flag.Set("rapid.seed", "1")

// oddTree has what a transfer is likely to lose.
func oddTree(t *testing.T) []Entry {
	top := t.TempDir()
	require.NoError(t, os.MkdirAll(filepath.Join(top, "-first/empty"), 0o750))
	for name, text := range map[string]string{"nothing": "", "caf\xe9 \n.bin": "\xff\x00",
		"-first/" + strings.Repeat("long", 60): strings.Repeat("x", 513)} {
		require.NoError(t, os.WriteFile(filepath.Join(top, name), []byte(text), 0o600))
		require.NoError(t, os.Chtimes(filepath.Join(top, name), time.Time{}, time.Unix(1e9, 123)))
	}
	require.NoError(t, os.Chmod(filepath.Join(top, "nothing"), 0o777)) //nolint:gosec // past the umask
	require.NoError(t, os.Symlink("/no/\xff", filepath.Join(top, "link")))
	entries, err := Scan(top)
	require.NoError(t, err)
	return entries
}

func describeTree(t *testing.T, source Source) map[string][]any {
	described := map[string][]any{}
	require.NoError(t, source(func(entry Entry, contents io.Reader) error {
		text, err := io.ReadAll(contents)
		if described[entry.Name] = []any{entry.Mode, string(text), entry.ModTime.UnixNano()}; entry.Link != "" {
			described[entry.Name] = []any{entry.Link}
		}
		return err
	}))
	return described
}

func packOf(tb testing.TB, data []byte) string {
	pack := filepath.Join(tb.TempDir(), "pack")
	require.NoError(tb, os.WriteFile(pack, data, 0o600))
	return pack
}

func TestTreeSurvivesAPackWhole(t *testing.T) {
	tree := oddTree(t)
	var pack bytes.Buffer
	require.NoError(t, WritePack(&pack, From(tree).Under("top")))
	indexed, err := Index(packOf(t, pack.Bytes()))
	require.NoError(t, err)
	location := filepath.Join(t.TempDir(), "copy")
	require.NoError(t, Unpack(location, From(Unwrap(indexed))))
	copied, err := Scan(location)
	require.NoError(t, err)
	assert.Len(t, copied, 7)
	assert.Equal(t, describeTree(t, From(tree)), describeTree(t, From(copied)))
}

func TestAnyPartOfALayoutIsThatOfThePack(t *testing.T) {
	tree := oddTree(t)
	var pack bytes.Buffer
	require.NoError(t, WritePack(&pack, From(tree)))
	layout, err := NewLayout(tree)
	require.NoError(t, err)
	require.EqualValues(t, pack.Len(), layout.Size())
	rapid.Check(t, func(t *rapid.T) {
		offset := rapid.IntRange(0, pack.Len()).Draw(t, "offset")
		part := make([]byte, rapid.IntRange(0, pack.Len()-offset).Draw(t, "length"))
		_, err := layout.ReadAt(part, int64(offset))
		require.NoError(t, err)
		assert.Equal(t, pack.Bytes()[offset:][:len(part)], part)
	})
	_, err = layout.ReadAt(make([]byte, 2), layout.Size()-1)
	assert.ErrorIs(t, err, io.EOF)
}

func TestFileThatChangesIsNotPassedOffAsWhole(t *testing.T) {
	for text, want := range map[string]error{"a": ErrChanged, "xy": ErrChanged, "abc": nil} {
		file := packOf(t, []byte("ab"))
		require.NoError(t, os.Chtimes(file, time.Time{}, time.Unix(1e9, 0)))
		entries, err := Scan(file)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
		assert.ErrorIs(t, WritePack(io.Discard, From(entries)), want, text)
	}
}

func tarOf(tb testing.TB, headers ...tar.Header) []byte {
	var archive bytes.Buffer
	entries := tar.NewWriter(&archive)
	for _, header := range headers {
		require.NoError(tb, entries.WriteHeader(&header))
		_, err := entries.Write(make([]byte, header.Size))
		require.NoError(tb, err)
	}
	require.NoError(tb, entries.Close())
	return archive.Bytes()
}

func link(kind byte, name, target string) tar.Header {
	return tar.Header{Typeflag: kind, Name: name, Linkname: target}
}

func TestArchivesAreUnwrappedAsArgoDoes(t *testing.T) {
	folder := func(name string) tar.Header { return tar.Header{Typeflag: tar.TypeDir, Name: name} }
	for want, headers := range map[string][]tar.Header{
		".":         {{Name: "/only", Size: 1}},
		". a":       {folder("./"), {Name: "./top/a"}},
		". -a b":    {{Name: "b"}, {Name: "-a"}, {Name: "b"}},
		". a again": {{Name: "top/a", Size: 3}, link(tar.TypeLink, "top/again", "top/a"), {Name: "top/pipe", Typeflag: tar.TypeFifo}},
	} {
		entries, err := Index(packOf(t, tarOf(t, headers...)))
		require.NoError(t, err)
		var names []string
		for _, entry := range Unwrap(entries) {
			names = append(names, entry.Name)
		}
		assert.Equal(t, want, strings.Join(names, " "))
	}
}

func escapes(tb testing.TB) [][]byte {
	return [][]byte{
		tarOf(tb, tar.Header{Name: "../outside/file", Size: 1}),
		tarOf(tb, link(tar.TypeSymlink, "a", "../outside"), tar.Header{Name: "a/file", Size: 1}),
		tarOf(tb, link(tar.TypeSymlink, ".", "outside"), tar.Header{Name: "file", Size: 1}),
		tarOf(tb, link(tar.TypeSymlink, "a", "../outside"), tar.Header{Name: "a/b", Typeflag: tar.TypeDir}),
		tarOf(tb, link(tar.TypeLink, "a", "../outside")),
	}
}

// unpackBothWays returns how many of the two ways have failed, and checks that neither has written outside.
func unpackBothWays(t *testing.T, pack []byte) (failed int) {
	indexed := func(sink Sink) error {
		entries, err := Index(packOf(t, pack))
		if err != nil {
			return err
		}
		return From(entries)(sink)
	}
	for _, source := range []Source{ReadTar(bytes.NewReader(pack)), indexed} {
		parent := t.TempDir()
		require.NoError(t, os.Mkdir(filepath.Join(parent, "outside"), 0o700))
		if Unpack(filepath.Join(parent, "inside"), func(sink Sink) error {
			return source(func(entry Entry, contents io.Reader) error {
				// A sparse file is of any size.
				return sink(entry, io.LimitReader(contents, 1<<20))
			})
		}) != nil {
			failed++
		}
		require.NoError(t, Remove(filepath.Join(parent, "inside")))
		left, err := Scan(parent)
		require.NoError(t, err)
		require.Len(t, left, 2)
		require.Equal(t, fs.ModeDir|0o700, left[1].Mode)
	}
	return failed
}

func TestNoNameOrLinkWritesOutside(t *testing.T) {
	for i, pack := range escapes(t) {
		assert.Equal(t, 2, unpackBothWays(t, pack), i)
	}
}

func FuzzPack(f *testing.F) {
	for _, pack := range escapes(f) {
		f.Add(pack)
	}
	f.Add(tarOf(f, tar.Header{Name: "a/b", Size: 600}, link(tar.TypeLink, "c", "a/b"),
		tar.Header{Name: "d", PAXRecords: map[string]string{markRecord: string(Deleted)}}))
	f.Fuzz(func(t *testing.T, pack []byte) { unpackBothWays(t, pack) })
}

func TestZipKeepsFilesAndRefusesLinks(t *testing.T) {
	tree := oddTree(t)
	assert.ErrorContains(t, WriteZip(io.Discard, From(tree)), `"link" is a link`)
	var zipped bytes.Buffer
	require.NoError(t, WriteZip(&zipped, From(Subtree(tree, "-first"))))
	got := describeTree(t, ReadZip(packOf(t, zipped.Bytes())))
	assert.Equal(t, []any{fs.FileMode(0o600), strings.Repeat("x", 513), int64(1e18)}, got[strings.Repeat("long", 60)])
	assert.Equal(t, FolderMode, got["empty"][0])
}

func TestLinksMustStayInside(t *testing.T) {
	for target, stays := range map[string]bool{"file": true, "absent": true, "..": false, "/etc": false, "here/..": false} {
		folder := t.TempDir()
		require.NoError(t, errors.Join(os.WriteFile(folder+"/file", nil, 0o600), os.Symlink(".", folder+"/here"),
			os.Symlink(target, folder+"/link")))
		assert.Equal(t, stays, CheckLinks(folder) == nil, target)
	}
}
