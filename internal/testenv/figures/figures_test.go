package figures

import (
	"encoding/json"
	"encoding/xml"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRatioIsTheMedianOfTheRounds(t *testing.T) {
	f := Ratio("", "s", []float64{1, 30, 4}, []float64{2, 10, 1}, 1)
	assert.Equal(t, Spread{Median: 3, Min: 0.5, Max: 4, Samples: []float64{0.5, 3, 4}}, f.Judged())
	assert.InDelta(t, 2.5, Of([]float64{4, 1, 2, 3}).Median, 0)
}

func TestEachRoundBeginsWithAnotherSide(t *testing.T) {
	t.Setenv("RAYSHARE_BENCH_ROUNDS", "")
	order := ""
	Rounds(3, func() { order += "a" }, func() { order += "b" })
	assert.Equal(t, "abbaab", order)
}

func TestOneRowReplacesOnlyItsOwnFigures(t *testing.T) {
	folder := t.TempDir()
	for _, f := range []Figure{{Row: "A", Name: "old"}, {Row: "B", Name: "a < b"}, {Row: "A", Name: "new"}} {
		f.Ours, f.Target = Of([]float64{3}), 2
		require.NoError(t, store(folder, f.Row, []Figure{f}))
	}
	text, err := os.ReadFile(filepath.Join(folder, "results.json"))
	require.NoError(t, err)
	var stored []Figure
	require.NoError(t, json.Unmarshal(text, &stored))
	require.Len(t, stored, 2)
	assert.Equal(t, "new", stored[0].Name)

	text, err = os.ReadFile(filepath.Join(folder, "chart.svg"))
	require.NoError(t, err)
	var svg struct {
		Labels []string `xml:"g>g>text"`
	}
	require.NoError(t, xml.Unmarshal(text, &svg))
	assert.Equal(t, []string{"new", "3 of 2 ", "a < b", "3 of 2 "}, svg.Labels)
}
