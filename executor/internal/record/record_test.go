package record

import (
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// goldenRecord has every field of the format set, which no real record has at once.
func goldenRecord(t *testing.T) *corev1.ConfigMap {
	text, err := os.ReadFile("testdata/record-v1.json")
	require.NoError(t, err)
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "rayshare-8213cb1eb257515678be"},
		Data:       map[string]string{"record.json": string(text), "log": "boom\n", "outputs.json": `{"a":1}`},
	}
}

// keeping writes out what a record without sharing.leftovers means. Of a key that stands twice, the last counts.
func keeping(stored string) string {
	return regexp.MustCompile(`"sharing":\s*\{`).ReplaceAllString(stored, `$0"leftovers": "keep", `)
}

func TestStoredRecordOpensWhole(t *testing.T) {
	golden := goldenRecord(t)
	r, err := Decode(golden)
	require.NoError(t, err)
	again, err := r.encode()
	require.NoError(t, err)
	assert.JSONEq(t, keeping(golden.Data["record.json"]), again.Data["record.json"])
	again.Data["record.json"] = golden.Data["record.json"]
	assert.Equal(t, golden.Data, again.Data)
	assert.Equal(t, map[string]string{"rayshare.dev/record": "closed"}, again.Labels)
}

func TestStoredRecordWithFilesAndVariablesOpensWhole(t *testing.T) {
	for _, sample := range []string{"testdata/record-v2.json", "testdata/record-v3.json"} {
		golden := goldenRecord(t)
		text, err := os.ReadFile(sample)
		require.NoError(t, err)
		golden.Data[DataKey] = string(text)
		r, err := Decode(golden)
		require.NoError(t, err)
		again, err := r.encode()
		require.NoError(t, err)
		assert.JSONEq(t, keeping(string(text)), again.Data[DataKey])
		assert.Equal(t, Done, r.State)
		assert.Len(t, r.Outputs().Artifacts, 2)
	}
}

func TestStoredRecordTellsItsTimeline(t *testing.T) {
	r, err := Decode(goldenRecord(t))
	require.NoError(t, err)
	assert.Equal(t, "seconds=[locked=0.25 ready=240 submitted=241 ended=599 reported=600]", r.Timeline().String())
}

func TestRecordOfANewerFormatIsNotGuessedAt(t *testing.T) {
	newer := goldenRecord(t)
	newer.Data[DataKey] = strings.Replace(newer.Data[DataKey], `"version": 1`, `"version": 4`, 1)
	_, err := Decode(newer)
	assert.ErrorContains(t, err, "needs a newer rayshare")
}

func TestEarlierRecordLosesNothingInTheLatestFormat(t *testing.T) {
	for _, sample := range []string{"testdata/record-v1.json", "testdata/record-v2.json"} {
		text, err := os.ReadFile(sample)
		require.NoError(t, err)
		var earlier, latest Record
		require.NoError(t, earlier.unmarshal(text))
		earlier.Version = Version
		text, err = earlier.marshal()
		require.NoError(t, err)
		require.Contains(t, string(text), `"state":"done","request":{`)
		require.NoError(t, latest.unmarshal(text))
		again, err := latest.marshal()
		require.NoError(t, err)
		assert.JSONEq(t, string(text), string(again))
		assert.Equal(t, earlier.Placement, latest.Placement)
	}
}

func TestLatestSampleHasEveryField(t *testing.T) {
	text, err := os.ReadFile("testdata/record-v3.json")
	require.NoError(t, err)
	var r Record
	require.NoError(t, r.unmarshal(text))
	for _, part := range []any{r.Request, r.Waits, r.Placement, r.Job, r.Outcome} {
		for field, value := range reflect.ValueOf(part).Fields() {
			assert.True(t, field.Tag.Get("json") == "-" || !value.IsZero(), field.Name)
		}
	}
}
