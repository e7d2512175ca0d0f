package config

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/executor/validate"
)

// aliasBomb is 2 KB of YAML that stands for 10 MB.
var aliasBomb = fmt.Sprintf("{a: &a %s, b: &b [%s], c: [%s]}", strings.Repeat("x", 1000), strings.Repeat("*a,", 100),
	strings.Repeat("*b,", 100))

const tooLarge = "is too large or too deep once its aliases are expanded"

func TestOversizedStepsAreRefused(t *testing.T) {
	fromEngine := func(runtimeEnv string) spec.Source {
		return spec.Source{Text: []byte(`{"entrypoint": "x", "runtimeEnv": ` + runtimeEnv + "}"), FromEngine: true}
	}
	step := func(fields string) spec.Source { return spec.Source{Text: []byte("entrypoint: x\n" + fields)} }
	var groups strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&groups, "{name: g%d},", i)
	}
	for name, c := range map[string]struct {
		source   spec.Source
		expected string
	}{
		"aliases":          {step("runtimeEnv: {nsight: " + aliasBomb + "}"), tooLarge},
		"aliases in text":  {fromEngine(`"nsight: ` + aliasBomb + `"`), tooLarge},
		"aliases in conda": {fromEngine(`{"conda": "` + aliasBomb + `"}`), tooLarge},
		"aliased keys": {step("runtimeEnv: {nsight: {t: [&a {" + strings.Repeat("k", 1000) + ": 1}" + strings.Repeat(",*a", 5000) +
			"]}}"), tooLarge},
		"deep aliases": {step("runtimeEnv: {nsight: {a: &a " + strings.Repeat("x", 30_000) + ", b: " + strings.Repeat("[", 90) +
			strings.Repeat("*a,", 100) + strings.Repeat("]", 90) + "}}"), tooLarge},
		"empty objects": {step("cluster: {spec: {workerGroupSpecs: [" + strings.Repeat("{},", 20_000) + "]}}"), tooLarge},
		"long":          {step("#" + strings.Repeat("x", 2<<20)), "is larger than 2 MiB"},
		"dense":         {fromEngine(`{"excludes": [` + strings.Repeat("1,", 250_000) + "1]}"), "has more than 250000 values"},
		"options for each pod": {step("cluster: {workers: [" + groups.String() + "], annotations: {a: " + strings.Repeat("x", 10_000) + "}}"),
			"cluster: is larger than 4 MiB"},
	} {
		_, err := platform(t).Effective(c.source)
		assert.ErrorContains(t, err, c.expected, name)
	}
	_, err := Parse([]byte("defaults: {runtimeEnv: {nsight: " + aliasBomb + "}}"))
	assert.ErrorContains(t, err, tooLarge)
}

func BenchmarkRefusingAliases(b *testing.B) {
	source := spec.Source{Text: []byte("{entrypoint: x, runtimeEnv: {nsight: " + aliasBomb + "}}")}
	b.ReportAllocs()
	for b.Loop() {
		_, err := Config{}.Effective(source)
		require.ErrorContains(b, err, tooLarge)
	}
}

// Another maker's build of Ray may download from other places.
func TestOnlyRaysOwnImagesAreHeldToItsRules(t *testing.T) {
	_, err := Config{}.Effective(spec.Source{Text: []byte("{entrypoint: x, runtimeEnv: {working_dir: 'hdfs://a/b.zip'}, cluster: {image: " +
		"corp/app, rayVersion: 2.54.0}}")})
	assert.NoError(t, err)
}

// The message goes into the engine's own object, which has a limit too.
func TestMessageOfAnInvalidStepStaysShort(t *testing.T) {
	for _, fields := range []string{
		"cluster: {env: [" + strings.Repeat("{nme: a},", 5000) + "]}",
		"cluster: {env: [" + strings.Repeat("{},", 5000) + "]}",
		"? " + strings.Repeat("k", 500_000),
		"sharing: {keep: " + strings.Repeat("k", 500_000) + "}",
	} {
		_, err := platform(t).Effective(spec.Source{Text: []byte("entrypoint: x\n" + fields)})
		require.Error(t, err)
		assert.Less(t, len(err.Error()), 16<<10, fields[:20])
	}
}

func TestTextStandsForRaysOwnValues(t *testing.T) {
	for given, expected := range map[string]string{
		`pip: '["numpy"]'`:     "pip: [numpy]",
		`uv: "- a\n- b\n"`:     "uv: [a, b]",
		`pip: ""`:              "{}",
		`pip: "packages: [a]"`: "pip: {packages: [a]}",
		`pip: {packages: '["a"]', pip_check: "true", later: 1}`: "pip: {packages: [a], pip_check: true, later: 1}",
		`conda: '{"dependencies": ["a"]}'`:                      "conda: {dependencies: [a]}",
		`conda: base`:                                           "conda: base",
		`nsight: '{t: cuda}'`:                                   "nsight: {t: cuda}",
	} {
		merged, err := platform(t).Effective(spec.Source{Text: []byte("{entrypoint: x, cluster: {image: 'rayproject/ray:2.99.0'}, runtimeEnv: " +
			"{" + given + "}}")})
		if assert.NoError(t, err, given) {
			merged.RuntimeEnv.EnvVars = nil
			assertYAML(t, expected, merged.RuntimeEnv)
		}
	}
}

// readFiles writes files, and reads the one called main.yaml as the value of a field.
func readFiles(t *testing.T, field string, files map[string]string) (spec.RuntimeEnv, error) {
	folder := t.TempDir()
	for name, text := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(folder, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600))
	}
	var environment spec.RuntimeEnv
	require.NoError(t, json.Unmarshal(fmt.Appendf(nil, "{%q: %q}", field, filepath.Join(folder, "main.yaml")), &environment))
	_, err := validate.ReadLocalFiles(&environment)
	return environment, err
}

func TestRequirementsFilesAsPeopleWriteThem(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("a==1\r\nb\r\n")
	require.NoError(t, err)
	for main, expected := range map[string]string{
		utf16:                               `["a==1", "b"]`,
		"a\n--requirement more/b.txt\nd":    `["a", "b", "c", "d"]`,
		"--requirement=more/b.txt # base":   `["b", "c"]`,
		"a==1 \\\r\n--hash=sha256:0\r\n":    `["a==1 --hash=sha256:0"]`,
		"# pinned\ra\rb":                    `["a", "b"]`,
		"-rmore/c.txt\n-r\tmore/c.txt":      `["c", "c"]`,
		"--requirement /app/base.txt\n-f .": `["--requirement /app/base.txt", "-f ."]`,
	} {
		environment, err := readFiles(t, "pip", map[string]string{"main.yaml": main, "more/b.txt": "b\n-r c.txt", "more/c.txt": "c"})
		if assert.NoError(t, err, main) {
			assert.JSONEq(t, expected, string(environment.Pip))
		}
	}
}

func TestFilesThatCannotWorkAreRefused(t *testing.T) {
	for main, expected := range map[string]string{
		"a\n-e .":                            "main.yaml:2: names a relative path",
		"--editable=src":                     "names a relative path",
		".[train]":                           "names a relative path",
		"dist/a-1-py3-none-any.whl":          "names a relative path",
		"--constraint pins.txt":              "names a relative path",
		"--requirement missing.txt":          "missing.txt: no such file",
		"--requirement main.yaml":            "includes itself",
		"a\x00=\x00=\x001\x00":               "is not text in UTF-8",
		"#" + strings.Repeat("x", 2<<20+100): "is larger than 2 MiB",
	} {
		_, err := readFiles(t, "uv", map[string]string{"main.yaml": main})
		assert.ErrorContains(t, err, expected)
	}
	_, err := readFiles(t, "conda", map[string]string{"main.yaml": aliasBomb})
	assert.ErrorContains(t, err, tooLarge)
}
