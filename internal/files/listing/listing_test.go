package listing

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func write(t *testing.T, root string, names ...string) {
	for _, name := range names {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o750))
		require.NoError(t, os.WriteFile(filepath.Join(root, name), []byte(time.Now().String()), 0o600))
	}
}

// later returns a time that is after all that has been written, and not after anything that will be. Files have a coarse clock.
func later(t *testing.T) (since time.Time) {
	clock, began := filepath.Join(t.TempDir(), "clock"), time.Now()
	require.Eventually(t, func() bool {
		write(t, clock, "now")
		info, err := os.Stat(clock + "/now")
		since = info.ModTime()
		return err == nil && since.After(began)
	}, time.Minute, time.Millisecond)
	return since
}

func kinds(root string, changes []Change) map[string]Kind {
	found := map[string]Kind{}
	for _, change := range changes {
		found[strings.TrimPrefix(change.Path, root+"/")] = change.Kind
	}
	return found
}

func TestChangesAreThoseOfJobs(t *testing.T) {
	root, outside := t.TempDir(), t.TempDir()
	write(t, root, "lib/same", "lib/edited", "lib/gone", "lib/linked", "was/file", "ray/log", "home/.cache/old", "home/.cache/python/module")
	require.NoError(t, os.Mkdir(root+"/lib/shut", 0o750))
	l := Take(root, root+"/ray")
	write(t, root, "set-up/done", "lib/set-up")
	since := later(t)

	write(t, root, "lib/edited", "lib/__pycache__/same.pyc", "ray/more", "home/.cache/new", "home/.cache/python/installed",
		"home/.cache/old", "new/deep/file", "set-up/job", "results/a/file", "results/b/file", "odd\xff")
	write(t, outside, "file")
	for _, err := range []error{
		os.Remove(root + "/lib/gone"), os.Link(root+"/lib/linked", root+"/second-name"), os.Symlink(outside,
			root+"/link"), os.Chmod(root+"/lib/shut", 0),
		os.RemoveAll(root + "/was"), os.Symlink(outside, root+"/was"),
	} {
		require.NoError(t, err)
	}
	changes := l.Changes(Scope{Since: since, Skip: []string{root + "/ray", root + "/home/.cache"}, Apart: []string{root + "/results/a"},
		Despite: root + "/home/.cache/python"})
	found := kinds(root, changes)
	// It is as old as its first name, where the file system tells.
	assert.Contains(t, found, "second-name")
	delete(found, "second-name")
	assert.Equal(t, map[string]Kind{
		"lib/edited": Changed, "lib/gone": Deleted, "lib/shut": Changed, "was": Changed,
		"home/.cache/python/installed": Added, "new": Added, "link": Added, "set-up/job": Added, "odd\xff": Added, "results": Parent,
		"results/a": Added, "results/b": Added,
	}, found)
}

func TestNewFolderIsAsNewAsAnythingInIt(t *testing.T) {
	root := t.TempDir()
	l, since := Take(root), later(t)
	write(t, root, "new/deep/file")
	between := later(t)
	write(t, root, "new/deep/file")
	change := l.Changes(Scope{Since: since})[0]
	assert.False(t, change.At.Before(between))
	assert.True(t, change.Born.Before(between))
}

func TestRemoveTouchesNoMountAndFollowsNoLink(t *testing.T) {
	root, volume := t.TempDir(), t.TempDir()
	write(t, root, "a/mounted/file", "b/file")
	write(t, volume, "file")
	require.NoError(t, os.Symlink(volume, root+"/b/link"))
	mounts := []string{"/", root + "/a/mounted"}
	require.ErrorContains(t, Remove(root+"/a", mounts), "mounted")
	require.NoError(t, Remove(root+"/b", mounts))
	assert.FileExists(t, root+"/a/mounted/file")
	assert.FileExists(t, volume+"/file")
	assert.NoDirExists(t, root+"/b")
}
