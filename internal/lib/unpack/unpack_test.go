package unpack

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func tarOf(t *testing.T, headers ...tar.Header) *bytes.Buffer {
	var archive bytes.Buffer
	entries := tar.NewWriter(&archive)
	for _, header := range headers {
		require.NoError(t, entries.WriteHeader(&header))
		_, err := entries.Write(make([]byte, header.Size))
		require.NoError(t, err)
	}
	require.NoError(t, entries.Close())
	return &archive
}

func file(name string) tar.Header { return tar.Header{Name: name, Size: 4, Mode: 0o644} }

func link(name, target string) tar.Header {
	return tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}
}

func TestNoNameOrLinkWritesOutside(t *testing.T) {
	outside := t.TempDir()
	for name, headers := range map[string][]tar.Header{
		"parent":               {file("../escaped")},
		"through a link":       {link("out", outside), file("out/escaped")},
		"over a link":          {link("out", "../escaped"), file("out")},
		"through two links":    {link("here", "."), link("up", "here/.."), file("up/escaped")},
		"hard link, then over": {{Typeflag: tar.TypeLink, Name: "out", Linkname: "../precious"}, file("out")},
	} {
		folder, err := os.MkdirTemp(outside, "") //nolint:usetesting // its parent is what is watched
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(outside, "precious"), nil, 0o600))
		assert.ErrorContains(t, Tar(tarOf(t, headers...), folder, 100), "escapes", name)
		assert.NoFileExists(t, filepath.Join(outside, "escaped"), name)
	}
	folder := t.TempDir()
	require.NoError(t, Tar(tarOf(t, file("/etc/absolute")), folder, 100))
	assert.FileExists(t, filepath.Join(folder, "etc/absolute"))
}

func TestLinksMustStayInside(t *testing.T) {
	for target, stays := range map[string]bool{
		"../data": true, "../later": true, "../here/data": true, "../../data": false, "/etc/passwd": false, "/nowhere": false,
		"../here/..": false, "../later/../../x": false, "link": false,
	} {
		folder := t.TempDir()
		require.NoError(t, Tar(tarOf(t, file("data"), link("here", "."), link("a\xff/link", target)), folder, 100))
		assert.Equal(t, stays, CheckLinks(folder) == nil, target)
	}
}

func TestArchivesPastTheLimitAreRefused(t *testing.T) {
	assert.ErrorIs(t, Tar(tarOf(t, file("a"), file("b")), t.TempDir(), 7), ErrTooLarge)
	assert.NoError(t, Tar(tarOf(t, file("a"), file("b")), t.TempDir(), 8))

	source, name := t.TempDir(), filepath.Join(t.TempDir(), "a.zip")
	require.NoError(t, os.WriteFile(filepath.Join(source, "a"), make([]byte, 8), 0o600))
	var archive bytes.Buffer
	entries := zip.NewWriter(&archive)
	require.NoError(t, entries.AddFS(os.DirFS(source)))
	require.NoError(t, entries.Close())
	require.NoError(t, os.WriteFile(name, archive.Bytes(), 0o600))
	assert.ErrorIs(t, Zip(name, t.TempDir(), 7), ErrTooLarge)
	assert.NoError(t, Zip(name, t.TempDir(), 8))
}

func TestMoveMergesFoldersAndFollowsNoLinkOut(t *testing.T) {
	folder, outside := t.TempDir(), t.TempDir()
	require.NoError(t, Tar(tarOf(t, file("new/a/one"), file("new/two"), file("old/a/three"), link("old/two", outside+"/x"), file("more/four"), link("out", outside)), folder, 100))
	root, err := os.OpenRoot(folder)
	require.NoError(t, err)
	require.NoError(t, Move(root, "new", "old"))
	for _, name := range []string{"a/one", "two", "a/three"} {
		assert.FileExists(t, filepath.Join(folder, "old", name))
	}
	assert.Error(t, Move(root, "more", "out"))
	left, err := os.ReadDir(outside)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestZipKeepsLinks(t *testing.T) {
	var archive bytes.Buffer
	entries, header := zip.NewWriter(&archive), &zip.FileHeader{Name: "a/link"}
	header.SetMode(os.ModeSymlink | 0o777)
	entry, err := entries.CreateHeader(header)
	require.NoError(t, err)
	_, err = entry.Write([]byte("target"))
	require.NoError(t, errors.Join(err, entries.Close()))
	folder, name := t.TempDir(), filepath.Join(t.TempDir(), "a.zip")
	require.NoError(t, os.WriteFile(name, archive.Bytes(), 0o600))
	require.NoError(t, Zip(name, folder, 100))
	target, err := os.Readlink(filepath.Join(folder, "a/link"))
	require.NoError(t, err)
	assert.Equal(t, "target", target)
}
