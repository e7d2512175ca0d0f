// Package install puts the node agent, and the Python that Ray needs to call it, into a pod.
package install

import (
	"embed"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/rayshare/rayshare/internal/node"
)

//go:embed installed/*.py installed/bin
var installed embed.FS

// Into copies this program and what Ray needs of it into a folder, for any user.
func Into(folder string) error {
	put := func(name string, from fs.FS, source string) error {
		contents, err := from.Open(source)
		if err != nil {
			return err
		}
		defer contents.Close() //nolint:errcheck // it was only read
		file, err := os.Create(filepath.Join(folder, name))
		if err != nil {
			return err
		}
		_, err = io.Copy(file, contents)
		return errors.Join(err, file.Chmod(0o755), file.Close())
	}
	//nolint:gosec // Ray may run as another user
	err := errors.Join(os.MkdirAll(filepath.Join(folder, "bin"), 0o755), put(node.Program, os.DirFS("/proc/self"), "exe"))
	modules, _ := fs.Glob(installed, "installed/*.py")
	for _, source := range append(modules, "installed/bin/ray") {
		err = errors.Join(err, put(strings.TrimPrefix(source, "installed/"), installed, source))
	}
	err = errors.Join(err, put("usercustomize.py", installed, "installed/sitecustomize.py"))
	return err
}
