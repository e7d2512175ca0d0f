package strict

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

type sample struct {
	Text   string            `json:"text"`
	Count  int32             `json:"count"`
	Share  float64           `json:"share"`
	Flag   *bool             `json:"flag"`
	Vars   map[string]string `json:"vars"`
	Items  []sample          `json:"items"`
	Opaque json.RawMessage   `json:"opaque"`
}

func read(t require.TestingT, parse func([]byte) (Document, error), text string) (string, []string) {
	document, err := parse([]byte(text))
	require.NoError(t, err, text)
	result := Normalize[sample](document)
	return string(result.JSON), Describe(result.Errors)
}

func TestYAMLAsPeopleWriteIt(t *testing.T) {
	for text, expected := range map[string]string{
		"vars: {a: 1e-5, b: 007, c: on, d: 2.50, e: '', f: 2026-01-01, g: " +
			"True}": `{"vars": {"a": "1e-5", "b": "007", "c": "on", "d": "2.50", "e": "", "f": "2026-01-01", "g": "True"}}`,
		`{count: "2", share: "0.5", flag: "true"}`:                `{"count": 2, "share": 0.5, "flag": true}`,
		"\uFEFF# note\r\n---\r\ntext: |\r\n  a\r\n  b\r\n---\r\n": `{"text": "a\nb\n"}`,
		"items: [&base {text: a, count: 1}, {<<: *base, count: " +
			"2}]": `{"items": [{"text": "a", "count": 1}, {"text": "a", "count": 2}]}`,
		`vars: "{a: 1.10}"`:                 `{"vars": {"a": "1.10"}}`,
		"text:\nflag: no":                   `{"flag": false}`,
		"":                                  `{}`,
		`{"text": "\ud83d\ude00"}`:          `{"text": "😀"}`,
		"opaque: {a: [1, 1.5, true, 0x1F]}": `{"opaque": {"a": [1, 1.5, true, "0x1F"]}}`,
	} {
		normalized, mistakes := read(t, ParseYAML, text)
		assert.Empty(t, mistakes, text)
		assert.JSONEq(t, expected, normalized, text)
	}
}

func TestFloatFromAnEngineIsNotTakenAsText(t *testing.T) {
	normalized, mistakes := read(t, ParseJSON, `{"vars": {"a": 3, "b": true, "c": 0.00001}, "share": 0.5}`)
	assert.JSONEq(t, `{"vars": {"a": "3", "b": "true"}, "share": 0.5}`, normalized)
	assert.Equal(t, []string{"vars[c]: was read as a number, which may have changed its spelling; put quotes around it"}, mistakes)
}

func TestTextThatAnEngineWillRespellIsFoundBeforehand(t *testing.T) {
	document, err := ParseYAML([]byte(`vars: {a: 007, b: on, c: 1e-5, d: 0.5, e: 1_000, f: True, y: x, ok1: 7, ok2: true, ok3: "007", ok4: 1.2.3}`))
	require.NoError(t, err)
	document.ParsedByEngine = true
	var paths []string
	for _, mistake := range Normalize[sample](document).Errors {
		paths = append(paths, mistake.Field)
	}
	assert.ElementsMatch(t, []string{"vars[a]", "vars[b]", "vars[c]", "vars[d]", "vars[e]", "vars[f]", "vars[y]"}, paths)
}

func TestMistakes(t *testing.T) {
	for text, expected := range map[string]string{
		"items: [{}, {cuont: 1}]": `items[1].cuont: unknown field; did you mean "count"?`,
		"zebra: 1":                "zebra: unknown field; the choices are count, flag, items, opaque, share, text, vars",
		"text: a\ntext: b":        "text: is given twice; remove one",
		"count: 3000000000":       "count: must be a whole number",
		"count: 1.5":              "count: must be a whole number",
		"share: .nan":             "share: must be a number, such as 1 or 0.5",
		"flag: maybe":             "flag: must be true or false",
		"vars: [a]":               "vars: must be an object, such as {key: value}",
		"vars: {a: }":             `vars[a]: has no value; write "" for empty text, and quote null to mean the word`,
		"items: [~]":              "items[0]: is empty; remove it",
		"count: {{inputs.n}}":     "count: begins with {{, which YAML reads as an object; put quotes around it",
		"just words":              "must be an object, such as {key: value}",
	} {
		_, mistakes := read(t, ParseYAML, text)
		assert.Equal(t, []string{expected}, mistakes, text)
	}
	_, err := ParseYAML([]byte("text: a\n---\ntext: b"))
	assert.ErrorContains(t, err, "line 3: a second YAML document")
}

func TestSyntaxErrorsNameALikelyCause(t *testing.T) {
	for text, cause := range map[string]string{
		`text: python -c "print({a: 1})"`:  `line 1 has ": " inside a value`,
		`text: "python" a.py`:              "line 1 has text after a quoted value",
		"vars:\n\ta: b":                    "line 2 is indented with a tab",
		"text: a\ncount:\u00a01\nflag: on": "line 2 has a no-break space",
	} {
		_, err := ParseYAML([]byte(text))
		require.ErrorContains(t, err, cause)
	}
}

func TestAliasesCannotExhaustMemory(t *testing.T) {
	bomb := "opaque:\n  a0: &a0 [x]\n"
	for i := 1; i < 12; i++ {
		bomb += fmt.Sprintf("  a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	for _, text := range []string{bomb, "opaque: &a [*a]", "vars: &a {<<: *a}"} {
		_, mistakes := read(t, ParseYAML, text)
		assert.Equal(t, []string{"is too large or too deep once its aliases are expanded; the limits are 4 MiB and 100 levels"}, mistakes)
	}
}

func TestAnyTextSurvives(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.String().Draw(t, "text")
		given, err := json.Marshal(map[string]string{"text": text})
		require.NoError(t, err)
		normalized, mistakes := read(t, ParseJSON, string(given))
		require.Empty(t, mistakes)
		var got sample
		require.NoError(t, json.Unmarshal([]byte(normalized), &got))
		assert.Equal(t, text, got.Text)
	})
}
