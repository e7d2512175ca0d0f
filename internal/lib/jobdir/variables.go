package jobdir

import (
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/rayshare/rayshare/internal/lib/bundle"
)

// bashOwns are the variables that bash lets nobody set.
var bashOwns = []string{"BASHOPTS", "BASH_VERSINFO", "EUID", "PPID", "SHELLOPTS", "UID"}

// ValidName reports whether a job can have a variable of this name. Ray starts its processes through a shell.
func ValidName(name string) bool { return syntax.ValidName(name) && !slices.Contains(bashOwns, name) }

// Variables returns a package that sets variables without their being in the job's listing. Its URI is
// random, since that is listed, and a hash would let anybody try guesses.
func Variables(jobID string, values map[string]string) (bundle.Package, error) {
	var script strings.Builder
	for _, name := range slices.Sorted(maps.Keys(values)) {
		quoted, err := syntax.Quote(values[name], syntax.LangBash)
		if err != nil || !ValidName(name) {
			return bundle.Package{}, fmt.Errorf("the variable %q has a name or a value that a shell cannot take", name)
		}
		if name == "PYTHONPATH" {
			// Ray's own entries lead to the job's code.
			quoted = `"$PYTHONPATH":` + quoted
		}
		fmt.Fprintf(&script, "export %s=%s\n", name, quoted)
	}
	p := bundle.Source("variables", script.String())
	p.URI = "gcs://_ray_pkg_" + jobID + "_" + rand.Text() + ".zip"
	return p, nil
}
