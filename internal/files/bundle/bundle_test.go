package bundle

import (
	"archive/zip"
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func tree(t *testing.T, files map[string]string) string {
	root := filepath.Join(t.TempDir(), "app")
	for name, text := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o750))
		require.NoError(t, os.WriteFile(filepath.Join(root, name), []byte(text), 0o600))
	}
	return root
}

func namesIn(t *testing.T, code Code) []string {
	p, err := code.Package("job")
	require.NoError(t, err)
	var packed bytes.Buffer
	require.NoError(t, p.Write(&packed))
	archive, err := zip.NewReader(bytes.NewReader(packed.Bytes()), int64(packed.Len()))
	require.NoError(t, err)
	var names []string
	for _, file := range archive.File {
		if !file.Mode().IsDir() {
			names = append(names, file.Name)
		}
	}
	return names
}

func TestIgnoredFilesAreLeftOut(t *testing.T) {
	root := tree(t, map[string]string{
		".gitignore": "# data\r\n*.ckpt\r\n!small.ckpt\r\n/build/\r\n", "big.ckpt": "", "small.ckpt": "", "build/a": "", "main.py": "",
		"lib/.gitignore": "secret*", "lib/secret.txt": "", "lib/build/b.py": "", "secret.py": "",
		".git/HEAD": "", "lib/__pycache__/b.pyc": "", "notes/a.md": "",
	})
	require.NoError(t, os.Symlink("main.py", filepath.Join(root, "link.py")))
	p, err := WorkingDir(root, []string{"notes/", ".gitignore"})
	require.NoError(t, err)
	assert.Equal(t, []string{"lib/build/b.py", "link.py", "main.py", "secret.py", "small.ckpt"}, namesIn(t, p))

	p, err = Module(filepath.Join(root, "lib")+"/", []string{".gitignore"})
	require.NoError(t, err)
	assert.Equal(t, []string{"lib/build/b.py"}, namesIn(t, p))
}

func TestURIFollowsTheContents(t *testing.T) {
	const wheel = "tool-1.0-py3-none-any.whl"
	for name, list := range map[string]func(root string) (Code, error){
		"folder": func(root string) (Code, error) { return WorkingDir(root, nil) },
		"wheel":  func(root string) (Code, error) { return Module(filepath.Join(root, wheel), nil) },
	} {
		pack := func(root string) (Package, error) {
			code, err := list(root)
			require.NoError(t, err)
			return code.Package("job")
		}
		t.Run(name, func(t *testing.T) {
			root, twin := tree(t, map[string]string{wheel: "one"}), tree(t, map[string]string{wheel: "one"})
			require.NoError(t, os.Chtimes(filepath.Join(twin, wheel), time.Time{}, time.Unix(1e9, 0)))
			first, err := pack(root)
			require.NoError(t, err)
			same, err := pack(twin)
			require.NoError(t, err)
			assert.Equal(t, first.URI, same.URI)

			require.NoError(t, os.WriteFile(filepath.Join(root, wheel), []byte("two"), 0o600))
			changed, err := pack(root)
			require.NoError(t, err)
			assert.NotEqual(t, first.URI, changed.URI)
			assert.ErrorContains(t, first.Write(io.Discard), "changed while")
		})
	}
}

func TestWhatCannotBePacked(t *testing.T) {
	const wheel = "huge-1-py3-none-any.whl"
	root := tree(t, map[string]string{"a/b.txt": "", "bad.zip": "", wheel: ""})
	require.NoError(t, os.Symlink("..", filepath.Join(root, "a", "up")))
	for location, problem := range map[string]string{".": "a folder that contains it", "a/b.txt": "neither a folder nor a zip file",
		"bad.zip": "not a valid zip"} {
		_, err := WorkingDir(filepath.Join(root, location), nil)
		require.ErrorContains(t, err, problem)
	}
	require.NoError(t, os.Truncate(filepath.Join(root, wheel), MaxPackage+1))
	_, err := Module(filepath.Join(root, wheel), nil)
	require.ErrorContains(t, err, "100 MiB")
}

func TestJobsShareAModuleOnRayAndNeverAWorkingDir(t *testing.T) {
	uri := func(name, job string) string {
		p, err := Source(name, "text").Package(job)
		require.NoError(t, err)
		return p.URI
	}
	assert.Equal(t, uri("lib.py", "a"), uri("lib.py", "b"))
	assert.NotEqual(t, uri(".", "a"), uri(".", "b"))
}

func TestTouchedCodeIsAnotherPack(t *testing.T) {
	root := tree(t, map[string]string{"main.py": "code"})
	name := func() string {
		code, err := WorkingDir(root, nil)
		require.NoError(t, err)
		name, _, err := code.Hashed()
		require.NoError(t, err)
		return name
	}
	first := name()
	require.NoError(t, os.Mkdir(filepath.Join(root, "__pycache__"), 0o750))
	assert.Equal(t, first, name())
	require.NoError(t, os.Chtimes(filepath.Join(root, "main.py"), time.Time{}, time.Unix(1e9, 0)))
	assert.NotEqual(t, first, name())
}
