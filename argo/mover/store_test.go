package mover

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/rayshare/rayshare/argo/artifacts"
	"github.com/rayshare/rayshare/internal/artifact"
	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/files/parts"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/submitter"
)

// shelf is a store that speaks HTTP, and wants a password.
type shelf struct {
	*testing.T
	*Store
	url   string
	files sync.Map
	// With tagged it has ranges and ETags. before may answer in its place.
	tagged bool
	before func(http.ResponseWriter, *http.Request) bool
}

func newStore(t *testing.T) *Store {
	folder := t.TempDir()
	password := filepath.Join(folder, artifacts.SecretPath("shelf", "password"))
	require.NoError(t, os.MkdirAll(filepath.Dir(password), 0o750))
	require.NoError(t, os.WriteFile(password, []byte("hunter2"), 0o600))
	store, err := Open(&artifact.Set{}, folder, t.TempDir(), t.Logf)
	require.NoError(t, err)
	return store
}

func newShelf(t *testing.T, tagged bool) *shelf {
	s := &shelf{T: t, Store: newStore(t), tagged: tagged}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		stored, found := s.files.Load(request.URL.Path)
		switch _, password, _ := request.BasicAuth(); {
		case s.before != nil && s.before(w, request):
		case password != "hunter2":
			w.WriteHeader(http.StatusUnauthorized)
		case request.Method == http.MethodPut:
			body, _ := io.ReadAll(request.Body)
			s.files.Store(request.URL.Path, body)
		case !found:
			http.NotFound(w, request)
		case s.tagged:
			serveObject(w, request, stored.([]byte))
		default:
			_, _ = w.Write(stored.([]byte))
		}
	}))
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

func tagOf(data []byte) string { return fmt.Sprintf(`"%x"`, crc32.ChecksumIEEE(data)) }

func serveObject(w http.ResponseWriter, request *http.Request, data []byte) {
	w.Header().Set("ETag", tagOf(data))
	http.ServeContent(w, request, "", time.Unix(1e9, 0), bytes.NewReader(data))
}

const secret = "{name: shelf, key: password}" //nolint:gosec // its name

func artifactOf(t *testing.T, fields string) artifact.Artifact {
	location, err := yaml.YAMLToJSON([]byte("{name: model, path: out/model, " + fields + "}"))
	require.NoError(t, err)
	return artifact.Artifact{Location: location}
}

func (s *shelf) artifact(fields string) artifact.Artifact {
	return artifactOf(s.T, fields+"http: {url: '"+s.url+"/model', auth: {basicAuth: {usernameSecret: "+
		""+secret+", passwordSecret: "+secret+"}}}")
}

func treeIn(t *testing.T, folder string) files.Source {
	entries, err := files.Scan(folder)
	require.NoError(t, err)
	return files.From(entries)
}

func (s *shelf) save(fields string) {
	folder := s.TempDir()
	require.NoError(s, os.MkdirAll(folder+"/empty", 0o750))
	require.NoError(s, os.WriteFile(folder+"/run", []byte("code"), 0o700)) //nolint:gosec // an executable
	require.NoError(s, s.Save(s.Context(), s.artifact(fields), treeIn(s.T, folder), 1<<20))
}

// load returns where it has put an input, as a node would.
func load(t *testing.T, store *Store, a artifact.Artifact) (path, version string, err error) {
	input, err := store.Open(t.Context(), a, &node.Meter{})
	pack, path := filepath.Join(t.TempDir(), "pack"), filepath.Join(t.TempDir(), "loaded")
	if err == nil {
		err = writeFile(pack, func(w io.Writer) error { return files.WritePack(w, input.Tree) })
	}
	if err != nil {
		return "", "", err
	}
	entries, err := files.Index(pack)
	require.NoError(t, err)
	return path, input.Version, files.Unpack(path, files.From(files.Unwrap(entries)))
}

func (s *shelf) load(fields string) (string, error) {
	path, _, err := load(s.T, s.Store, s.artifact(fields))
	return path, err
}

func TestArchivesAreTreatedAsArgoDoes(t *testing.T) {
	const tar, zip, none = "archive: {tar: {compressionLevel: 0}},", "archive: {zip: {}},", "archive: {none: {}},"
	for _, c := range []struct {
		saved, loaded string
		unpacked      bool
	}{{"", "", true}, {tar, tar, true}, {zip, zip, true}, {zip, "", false}, {"", none, false}} {
		for _, tagged := range []bool{false, true} {
			s := newShelf(t, tagged)
			s.save(c.saved)
			path, err := s.load(c.loaded)
			require.NoError(t, err)
			if !c.unpacked {
				assert.FileExists(t, path, c)
				continue
			}
			assert.DirExists(t, path+"/empty", c)
			info, err := os.Stat(path + "/run")
			require.NoError(t, err)
			assert.NotZero(t, info.Mode()&0o100, c)
		}
	}
}

func TestDamagedOrMissingInputIsNoInput(t *testing.T) {
	for _, tagged := range []bool{false, true} {
		s := newShelf(t, tagged)
		_, err := s.load("")
		assert.ErrorIs(t, err, submitter.ErrNotFound)

		s.save("")
		stored, _ := s.files.Load("/model")
		s.files.Store("/model", stored.([]byte)[:len(stored.([]byte))-4])
		_, err = s.load("")
		assert.ErrorIs(t, err, io.ErrUnexpectedEOF)

		s.files.Store("/model", []byte{})
		path, err := s.load("")
		require.NoError(t, err)
		assert.FileExists(t, path)
	}
}

func randomBytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func TestInputResumesAndIsNeverAMixOfTwoVersions(t *testing.T) {
	s, data := newShelf(t, true), randomBytes(2*parts.Size+1)
	s.files.Store("/model", data)
	var broken sync.Map
	s.before = func(_ http.ResponseWriter, request *http.Request) bool {
		if _, again := broken.LoadOrStore(request.Header.Get("Range"), true); !again && request.Header.Get("Range") != "bytes=0-0" {
			panic(http.ErrAbortHandler)
		}
		return false
	}
	path, first, err := load(t, s.Store, s.artifact(""))
	require.NoError(t, err)
	loaded, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(data, loaded))

	input, err := s.Open(t.Context(), s.artifact(""), &node.Meter{})
	require.NoError(t, err)
	assert.Equal(t, first, input.Version)
	s.files.Store("/model", append([]byte{1}, data[1:]...))
	assert.ErrorIs(t, files.WritePack(io.Discard, input.Tree), errReplaced)
	for _, fields := range []string{"", "archive: {none: {}},"} {
		_, version, err := load(t, s.Store, s.artifact(fields))
		require.NoError(t, err)
		assert.NotEqual(t, first, version)
		first = version
	}
}

func TestLinkToThePodsOwnFilesIsNotFollowed(t *testing.T) {
	s, folder := newShelf(t, false), t.TempDir()
	require.NoError(t, os.Symlink(string(s.credentials), folder+"/link"))
	assert.ErrorContains(t, s.Save(t.Context(), s.artifact("archive: {none: {}},"), treeIn(t, folder), 1), `the link "model/link"`)
}
