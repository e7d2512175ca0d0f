package bundle

import (
	"crypto/sha256"
	"fmt"
	"io"
	"strings"

	"github.com/rayshare/rayshare/internal/files"
)

// MaxPackage is the largest request that Ray's dashboard takes.
const MaxPackage = 100 << 20

// ErrTooLarge means that a package exceeds MaxPackage.
var ErrTooLarge = fmt.Errorf("the code packs to more than the %d MiB that Ray takes on a cluster without the node agent; "+
	"leave data out with runtimeEnv.excludes or .gitignore",
	MaxPackage>>20)

// Package is code as Ray itself takes it: a wheel, or anything on a cluster without the node agent.
type Package struct {
	URI string
	// Write streams the package, reading the files again.
	Write func(io.Writer) error
}

// Package returns the code as a package for a job.
func (c Code) Package(job string) (Package, error) {
	if c.IsWheel() {
		return c.wheel()
	}
	hash, tree, err := c.hashed(false)
	// Ray lets all jobs with one working_dir write in the same folder.
	if c.Name != "." {
		job = ""
	}
	return Package{
		URI: fmt.Sprintf("gcs://_ray_pkg_%.20x.zip", sha256.Sum256([]byte(hash+c.Name+job))),
		Write: func(w io.Writer) error {
			return files.WriteZip(io.MultiWriter(&limit{left: MaxPackage}, w), tree.Under(c.Name))
		},
	}, err
}

// wheel puts the hash into the name's build tag. pip needs a valid wheel name, and under the name
// alone a shared cluster would go on using an earlier build of the same version.
func (c Code) wheel() (Package, error) {
	hash, tree, err := c.hashed(false)
	parts := strings.Split(c.Name, "-")
	return Package{
		URI: fmt.Sprintf("gcs://%s-%s-0%.16s-%s", parts[0], parts[1], hash, strings.Join(parts[len(parts)-3:], "-")),
		Write: func(w io.Writer) error {
			return tree(func(_ files.Entry, contents io.Reader) error {
				_, err := io.Copy(w, contents)
				return err
			})
		},
	}, err
}

type limit struct{ left int }

func (l *limit) Write(p []byte) (int, error) {
	if l.left -= len(p); l.left < 0 {
		return 0, ErrTooLarge
	}
	return len(p), nil
}
