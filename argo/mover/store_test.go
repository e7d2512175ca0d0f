package mover

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/rayshare/rayshare/argo/artifacts"
	"github.com/rayshare/rayshare/internal/lib/artifact"
)

// shelf is a store that speaks HTTP, and wants a password.
type shelf struct {
	*testing.T
	*Store
	url   string
	files sync.Map
}

func newShelf(t *testing.T) *shelf {
	s, folder := &shelf{T: t}, t.TempDir()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		stored, found := s.files.Load(request.URL.Path)
		switch _, password, _ := request.BasicAuth(); {
		case password != "hunter2":
			w.WriteHeader(http.StatusUnauthorized)
		case request.Method == http.MethodPut:
			body, _ := io.ReadAll(request.Body)
			s.files.Store(request.URL.Path, body)
		case found:
			_, _ = w.Write(stored.([]byte))
		default:
			http.NotFound(w, request)
		}
	}))
	t.Cleanup(server.Close)
	password := filepath.Join(folder, artifacts.SecretPath("shelf", "password"))
	require.NoError(t, os.MkdirAll(filepath.Dir(password), 0o750))
	require.NoError(t, os.WriteFile(password, []byte("hunter2"), 0o600))
	store, err := Open(&artifact.Set{}, folder)
	require.NoError(t, err)
	s.Store, s.url = store, server.URL
	return s
}

func (s *shelf) artifact(fields string) artifact.Artifact {
	const secret = "{name: shelf, key: password}" //nolint:gosec // its name
	location, err := yaml.YAMLToJSON([]byte("{name: model, path: out/model, " + fields +
		"http: {url: '" + s.url + "/model', auth: {basicAuth: {usernameSecret: " + secret + ", passwordSecret: " + secret + "}}}}"))
	require.NoError(s, err)
	return artifact.Artifact{Location: location}
}

func (s *shelf) save(fields string) {
	folder := filepath.Join(s.TempDir(), "0")
	require.NoError(s, os.MkdirAll(folder+"/empty", 0o750))
	require.NoError(s, os.WriteFile(folder+"/run", []byte("code"), 0o700)) //nolint:gosec // an executable
	require.NoError(s, s.Save(s.Context(), s.artifact(fields), folder))
}

func (s *shelf) load(fields string) (string, error) {
	path := filepath.Join(s.TempDir(), "loaded")
	_, err := s.Load(s.Context(), s.artifact(fields), path, 1<<20)
	return path, err
}

func TestArchivesAreTreatedAsArgoDoes(t *testing.T) {
	const tar, zip, none = "archive: {tar: {compressionLevel: 0}},", "archive: {zip: {}},", "archive: {none: {}},"
	for _, c := range []struct {
		saved, loaded string
		unpacked      bool
	}{{"", "", true}, {tar, tar, true}, {zip, zip, true}, {zip, "", false}, {"", none, false}} {
		s := newShelf(t)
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

func TestDamagedOrMissingInputIsNoInput(t *testing.T) {
	s := newShelf(t)
	_, err := s.load("")
	assert.ErrorIs(t, err, artifact.ErrNotFound)

	s.save("")
	stored, _ := s.files.Load("/model")
	s.files.Store("/model", stored.([]byte)[:len(stored.([]byte))-4])
	_, err = s.load("")
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF)

	s.files.Store("/model", make([]byte, 1<<20+1))
	_, err = s.load("")
	assert.ErrorIs(t, err, artifact.ErrTooLarge)
}

func TestInputIsRefusedWhileItStillArrives(t *testing.T) {
	var finished atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(make([]byte, 1<<20))
		<-t.Context().Done()
		finished.Store(true)
	}))
	t.Cleanup(server.Close)
	_, err := new(Store).Load(t.Context(), artifact.Artifact{Location: []byte(`{"http": {"url": "` + server.URL + `"}}`)}, filepath.Join(t.TempDir(), "loaded"), 1000)
	assert.ErrorIs(t, err, artifact.ErrTooLarge)
	assert.False(t, finished.Load())
}

func TestLinkToThePodsOwnFilesIsNotFollowed(t *testing.T) {
	s, folder := newShelf(t), filepath.Join(t.TempDir(), "0")
	require.NoError(t, os.Mkdir(folder, 0o750))
	require.NoError(t, os.Symlink(string(s.credentials), folder+"/link"))
	assert.ErrorContains(t, s.Save(t.Context(), s.artifact("archive: {none: {}},"), folder), `the link "model/link"`)
}
