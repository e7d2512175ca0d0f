// Package install puts the node agent, and the Python that Ray needs to call it, into a pod.
package install

import (
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/rayshare/rayshare/internal/node"
)

//go:embed installed/*.py installed/bin installed/bash_env
var installed embed.FS

// ImportHooks is the module rayshare_imports, for a Python that is not on a node.
//
//go:embed installed/rayshare_imports.py
var ImportHooks []byte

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
	for _, source := range append(modules, "installed/bin/ray", "installed/"+node.BashEnv) {
		err = errors.Join(err, put(strings.TrimPrefix(source, "installed/"), installed, source))
	}
	err = errors.Join(err, put("usercustomize.py", installed, "installed/sitecustomize.py"))
	return err
}

// KeepBashEnv notes this process's BASH_ENV in that folder, for the shells that get the node agent's in its place.
func KeepBashEnv(folder string) error {
	script := "unset BASH_ENV\n"
	if own := os.Getenv("BASH_ENV"); own != "" {
		// Bash expands the name as if it stood between double quotes.
		script = fmt.Sprintf("BASH_ENV=%s\nif [[ -e \"%s\" ]]; then source \"%[2]s\"; fi\n", node.ShellQuote(own), own)
	}
	return os.WriteFile(filepath.Join(folder, "images_bash_env"), []byte(script), 0o644) //nolint:gosec // any user may start a shell
}
