package mover

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/internal/artifact"
	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/submitter"
)

// fakeS3 is for what the lab's real server cannot be made to do. It has one bucket, and one upload at a time.
type fakeS3 struct {
	mu             sync.Mutex
	objects, parts map[string][]byte
	// unreadable may be listed, and not read.
	unreadable string
	endpoint   string
}

func newFakeS3(t *testing.T) *fakeS3 {
	f := &fakeS3{objects: map[string][]byte{}, parts: map[string][]byte{}}
	server := httptest.NewServer(f)
	t.Cleanup(server.Close)
	f.endpoint = strings.TrimPrefix(server.URL, "http://")
	return f
}

func (f *fakeS3) artifact(t *testing.T, key, fields string) artifact.Artifact {
	return artifactOf(t, fmt.Sprintf("%s s3: {endpoint: '%s', region: here, insecure: true, bucket: bucket, key: %s, accessKeySecret: %s, "+
		"secretKeySecret: %[4]s}", fields, f.endpoint, key, secret))
}

func (f *fakeS3) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	body, _ := io.ReadAll(request.Body)
	f.mu.Lock()
	defer f.mu.Unlock()
	key, query := strings.TrimPrefix(request.URL.Path, "/bucket/"), request.URL.Query()
	stored, found := f.objects[key]
	switch {
	case query.Has("list-type"):
		_, _ = io.WriteString(w, "<ListBucketResult>")
		for _, key := range slices.Sorted(maps.Keys(f.objects)) {
			if strings.HasPrefix(key, query.Get("prefix")) {
				_, _ = fmt.Fprintf(w, "<Contents><Key>%s</Key><Size>%d</Size><ETag>%s</ETag></Contents>", key, len(f.objects[key]),
					tagOf(f.objects[key]))
			}
		}
		_, _ = io.WriteString(w, "</ListBucketResult>")
	case query.Has("uploads"):
		_, _ = io.WriteString(w, "<InitiateMultipartUploadResult><UploadId>one</UploadId></InitiateMultipartUploadResult>")
	case query.Has("partNumber"):
		f.parts[query.Get("partNumber")] = body
	case query.Has("uploadId") && request.Method == http.MethodPost:
		for _, number := range slices.Sorted(maps.Keys(f.parts)) {
			f.objects[key] = append(f.objects[key], f.parts[number]...)
		}
		clear(f.parts)
		_, _ = io.WriteString(w, "<CompleteMultipartUploadResult><Bucket>bucket</Bucket></CompleteMultipartUploadResult>")
	case query.Has("uploadId"):
		clear(f.parts)
		w.WriteHeader(http.StatusNoContent)
	case request.Method == http.MethodPut:
		f.objects[key] = body
	case key == f.unreadable:
		w.WriteHeader(http.StatusForbidden)
	case !found:
		w.WriteHeader(http.StatusNotFound)
	default:
		serveObject(w, request, stored)
	}
}

func TestLargeArchiveIsAnOrdinaryOneAndIsStoredWholeOrNotAtAll(t *testing.T) {
	s3, store, data := newFakeS3(t), newStore(t), randomBytes(2*leastPart+1)
	entry := files.Entry{Name: ".", Mode: files.FileMode, Size: int64(len(data))}
	tree := func(contents io.Reader) files.Source {
		return func(sink files.Sink) error { return sink(entry, contents) }
	}
	for _, fields := range []string{"", "archive: {none: {}},"} {
		cut := io.MultiReader(bytes.NewReader(data[1:]), iotest.ErrReader(io.ErrUnexpectedEOF))
		require.ErrorIs(t, store.Save(t.Context(), s3.artifact(t, "model.tgz", fields), tree(cut), entry.Size), io.ErrUnexpectedEOF)
		assert.Empty(t, s3.objects)
	}

	require.NoError(t, store.Save(t.Context(), s3.artifact(t, "model.tgz", ""), tree(bytes.NewReader(data)), entry.Size))
	unzipped, err := gzip.NewReader(bytes.NewReader(s3.objects["model.tgz"]))
	require.NoError(t, err)
	archive := tar.NewReader(unzipped)
	header, err := archive.Next()
	require.NoError(t, err)
	stored, err := io.ReadAll(archive)
	require.NoError(t, err)
	assert.Equal(t, "model", header.Name)
	assert.True(t, bytes.Equal(data, stored))
}

func TestFolderOfObjectsGoesBothWaysAndEachStepShowsItsRightToIt(t *testing.T) {
	s3, store, folder := newFakeS3(t), newStore(t), t.TempDir()
	require.NoError(t, errors.Join(os.Mkdir(folder+"/sub", 0o750), os.WriteFile(folder+"/sub/a", []byte("a"), 0o600),
		os.WriteFile(folder+"/empty", nil, 0o600)))
	s3.objects["model-2/other"] = nil
	model := s3.artifact(t, "model", "archive: {none: {}},")
	_, _, err := load(t, store, model)
	require.ErrorIs(t, err, submitter.ErrNotFound)

	require.NoError(t, store.Save(t.Context(), model, treeIn(t, folder), 1<<20))
	path, first, err := load(t, store, model)
	require.NoError(t, err)
	loaded, err := filepath.Glob(path + "/*")
	require.NoError(t, err)
	assert.Equal(t, []string{path + "/empty", path + "/sub"}, loaded)
	assert.FileExists(t, path+"/sub/a")

	s3.objects["model/sub/a"], s3.unreadable = []byte("b"), "model/empty"
	input, err := store.Open(t.Context(), model, &node.Meter{})
	require.NoError(t, err)
	assert.NotEqual(t, first, input.Version)
	assert.ErrorContains(t, input.CheckAccess(), "Access Denied")
}

func TestCheckTellsAFolderFromAFile(t *testing.T) {
	s3, store := newFakeS3(t), newStore(t)
	s3.objects = map[string][]byte{"file": nil, "folder-2": nil, "folder/part": nil, "both": nil, "both/part": nil}
	for key, want := range map[string]bool{"file": false, "folder": true, "both": false} {
		folder, err := store.Check(t.Context(), s3.artifact(t, key, ""))
		require.NoError(t, err)
		assert.Equal(t, want, folder, key)
	}
	_, err := store.Check(t.Context(), s3.artifact(t, "fold", ""))
	assert.ErrorIs(t, err, submitter.ErrNotFound)
}
