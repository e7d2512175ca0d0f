package cargo

import (
	"encoding/json"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/executor/engine"
)

func TestOutputsFile(t *testing.T) {
	object, err := parseOutputs([]byte("\uFEFF{\r\n \"big\": 12345678901234567890, \"lr\": 1e-05\r\n}\n"))
	require.NoError(t, err)
	assert.Equal(t, []byte(`{"big":12345678901234567890,"lr":1e-05}`), []byte(object), "numbers keep their spelling")
	for text, problem := range map[string]string{"": "is not JSON", `{"loss": NaN}`: "no NaN", "{}{}": "is not JSON",
		"null": "not a JSON object", "{\"a\": \"\xff\"}": "UTF-8"} {
		_, err := parseOutputs([]byte(text))
		require.ErrorContains(t, err, problem, text)
	}
}

func FuzzParseOutputs(f *testing.F) {
	for _, seed := range []string{`{"a": "b\n", "c": [1, null], "d": null}`, "[]", "\uFEFF{}", `{"a": NaN}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		object, err := parseOutputs(text)
		if err != nil {
			require.ErrorAs(t, err, new(*BadOutputsError))
			return
		}
		// What is accepted is an object that a ConfigMap can hold, and all of whose keys can be read.
		var values map[string]json.RawMessage
		require.NoError(t, json.Unmarshal(object, &values))
		require.True(t, utf8.Valid(object))
		outputs := engine.Outputs{Object: object}
		require.Len(t, outputs.Names(), len(values))
		for name := range values {
			_, found := outputs.Lookup(name)
			require.True(t, found, name)
		}
	})
}
