package codestore

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/internal/node"
)

type fixture struct {
	*testing.T
	*Store
	// code is the working directory of its jobs.
	code string
}

func newFixture(t *testing.T) fixture { return fixture{t, &Store{Folder: t.TempDir()}, t.TempDir()} }

// use has a job set a part up and end.
func (f fixture) use(run, job, field, value string) string {
	folder := f.hold(run, job, field, value)
	f.Return(job)
	return folder
}

func (f fixture) hold(run, job, field, value string) string {
	place, err := f.Lease(Part{Hook: node.Hook{Run: run, Job: job}, Lease: job, Field: field, Value: json.RawMessage(value),
		Variables: map[string]string{CodeVariable: f.code}})
	require.NoError(f, err)
	f.Complete(job)
	return place.Folder
}

func (f fixture) write(name, text string) {
	require.NoError(f, os.MkdirAll(filepath.Dir(filepath.Join(f.code, name)), 0o750))
	require.NoError(f, os.WriteFile(filepath.Join(f.code, name), []byte(text), 0o600))
}

func TestOnlyWhatIsPinnedIsSharedBetweenRuns(t *testing.T) {
	for part, pinned := range map[[2]string]bool{
		{"pip", `{"packages": ["a==1", "b==2"], "pip_check": false}`}:                        true,
		{"pip", `{"packages": ["a==1", "b"]}`}:                                               false,
		{"pip", `{"packages": ["a==1"], "pip_install_options": ["--no-deps"]}`}:              true,
		{"pip", `{"packages": ["a==1"], "pip_install_options": ["--find-links", "/wheel"]}`}: false,
		{"uv", `{"packages": ["git+https://example.com/a@main"]}`}:                           false,
		{"conda", `{"dependencies": ["zlib==1.3", "pip", {"pip": ["a==1"]}]}`}:               true,
		{"conda", `{"dependencies": ["zlib==1.3", {"pip": ["a"]}]}`}:                         false,
		{"conda", `{"dependencies": ["zlib"]}`}:                                              false,
		{"working_dir", `"s3://bucket/code-v2.zip"`}:                                         false,
		{"py_modules", `"https://example.com/` + strings.Repeat("ab", 20) + `.zip"`}:         true,
	} {
		f := newFixture(t)
		first := f.use("a", "1", part[0], part[1])
		assert.Equal(t, first, f.use("a", "2", part[0], part[1]), part)
		assert.Equal(t, pinned, first == f.use("b", "3", part[0], part[1]), part)
	}
}

func TestFilesThatAListNamesGoByTheirContents(t *testing.T) {
	f := newFixture(t)
	use := func(run, line string) string {
		f.code = t.TempDir() + "/"
		return f.use(run, run, "pip", `{"packages": ["`+strings.ReplaceAll(line, "$", "${"+CodeVariable+"}")+`"]}`)
	}
	for line, file := range map[string]string{"-r $/outer.txt": "more/inner.txt", "lib[extra] @ file://$/lib.whl": "lib.whl",
		"$/project": "project/lib.py"} {
		folders := map[string]bool{}
		for _, text := range []string{"a==1", "a==1", "a==2"} {
			code := t.TempDir()
			f.code = code
			f.write("outer.txt", "\ufeff-r \\\r\n more/inner.txt\r\n")
			f.write("project/build/made", code)
			f.write(file, text)
			folders[f.use("run", "job", "pip", `{"packages": ["`+strings.ReplaceAll(line, "$", "${"+CodeVariable+"}")+`"]}`)] = true
		}
		assert.Len(t, folders, 2, line)
	}
	first := use("run", "-e $")
	assert.NotEqual(t, first, use("run", "-e $"), "it refers to the job's own folder")

	f.write("loop.txt", "-r loop.txt\n-r loop.txt")
	loop := `{"packages": ["-r ${` + CodeVariable + `}/loop.txt"]}`
	assert.NotEqual(t, f.use("a", "1", "pip", loop), f.use("b", "2", "pip", loop))
}

func TestLaterStepGetsNoEarlierDownload(t *testing.T) {
	f := newFixture(t)
	const uri = `"s3://bucket/code.zip"`
	first := f.hold("run", "1", "working_dir", uri)
	for job, same := range map[string]bool{"1": true, "2": false} {
		place, err := f.Lease(Part{Hook: node.Hook{Run: "run", Job: job, Since: time.Now().Add(time.Second).UnixMilli()}, Lease: "x" + job,
			Field: "working_dir", Value: json.RawMessage(uri)})
		require.NoError(t, err)
		assert.Equal(t, same, place.Folder == first, job)
	}
}

func TestPinnedEnvironmentThatAJobHasAddedToIsInstalledAnew(t *testing.T) {
	f := newFixture(t)
	const list = `{"packages": ["a==1"]}`
	f.code = f.use("a", "1", "pip", list)
	f.write("__pycache__/a.pyc", "")
	require.Equal(t, f.code, f.use("b", "2", "pip", list))
	f.write("added.py", "")
	assert.NotEqual(t, f.code, f.use("c", "3", "pip", list))
	f.Trim(func(int64) bool { return false })
	assert.NoDirExists(t, f.code)
}

func TestFoldersGoWithTheirRunOrWhenRoomIsShort(t *testing.T) {
	f := newFixture(t)
	pinned, own := f.use("a", "1", "pip", `{"packages": ["a==1"]}`), f.hold("a", "2", "pip", `{"packages": ["a"]}`)
	spared, live := f.hold("a", "3", "pip", `{"packages": ["b"]}`), f.hold("b", "4", "pip", `{"packages": ["a"]}`)
	f.EndRuns([]string{"a"}, []string{"3"})
	f.Trim(func(int64) bool { return false })
	assert.DirExists(t, pinned)
	assert.NoDirExists(t, own)
	f.Trim(func(int64) bool { return true })
	assert.NoDirExists(t, pinned)
	assert.DirExists(t, spared)
	assert.DirExists(t, live)
}

func FuzzName(f *testing.F) {
	f.Add(`{"packages": ["-r ${A}/b", "a @ file:///x#y", "-e ."], "pip_install_options": ["-f", "x"], "dependencies": ["a=1", {"pip": ["b"]}]}`)
	f.Fuzz(func(t *testing.T, value string) {
		// Paths of this machine would be read.
		part := Part{Field: "pip", Value: json.RawMessage(strings.NewReplacer("/", "_", `\`, "_", "${", "${X").Replace(value))}
		first, _, _ := part.name()
		second, _, _ := part.name()
		assert.Equal(t, first, second)
	})
}

func (f fixture) install(part Part, packages string) Place {
	part.Lease, part.Field, part.Value = packages, "pip", json.RawMessage(`{"packages": ["`+packages+`"]}`)
	place, err := f.Lease(part)
	require.NoError(f, err)
	return place
}

func TestInstallersShareACacheUnlessTheyAreGivenASecret(t *testing.T) {
	f := newFixture(t)
	cache := f.install(Part{}, "a==1").Cache
	require.DirExists(t, cache)
	with := func(name string) Part { return Part{Variables: map[string]string{name: "x"}, Private: []string{name}} }
	assert.Equal(t, cache, f.install(with("TOKEN"), "b").Cache)
	assert.Empty(t, f.install(with("TOKEN"), "c @ https://${TOKEN}@example.com/c.whl").Cache)
	assert.Empty(t, f.install(with("PIP_INDEX_URL"), "d").Cache)

	require.NoError(t, os.WriteFile(filepath.Join(cache, "download"), make([]byte, 1<<20), 0o600))
	f.Return("b")
	crowded := func(idle int64) bool { return idle >= 1<<20 }
	f.Trim(crowded)
	require.DirExists(t, cache, "an installer is at work")
	f.Complete("a==1")
	f.Trim(crowded)
	assert.NoDirExists(t, cache)
}

func TestJobGetsWhatWasInstalledAheadOnlyIfThatIsPinned(t *testing.T) {
	for packages, same := range map[string]bool{"a==1": true, "a": false} {
		f := newFixture(t)
		ahead := f.install(Part{Ahead: true}, packages)
		f.Complete(packages)
		f.Return(packages)
		f.Trim(func(int64) bool { return false })
		assert.Equal(t, same, ahead.Folder == f.install(Part{}, packages).Folder, packages)
		assert.DirExists(t, ahead.Cache)
	}
}
