// Package figures is what the benchmarks share: interleaved rounds, medians, and the files of results.
package figures

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Spread is the median and the extremes of some samples.
type Spread struct {
	Median  float64   `json:"median"`
	Min     float64   `json:"min"`
	Max     float64   `json:"max"`
	Samples []float64 `json:"samples"`
}

// Of returns the spread of at least one sample.
func Of(samples []float64) Spread {
	sorted := slices.Sorted(slices.Values(samples))
	n := len(sorted)
	return Spread{Median: (sorted[(n-1)/2] + sorted[n/2]) / 2, Min: sorted[0], Max: sorted[n-1], Samples: samples}
}

// Stage is a part of a measured time, and whose it is.
type Stage struct {
	Name    string  `json:"name"`
	Owner   string  `json:"owner"`
	Seconds float64 `json:"seconds"`
}

// Figure is one result of a benchmark.
type Figure struct {
	// Row is the benchmark's name. Report sets it.
	Row  string `json:"row"`
	Name string `json:"name"`
	// Unit is that of Ours and Against.
	Unit    string `json:"unit"`
	Ours    Spread `json:"ours"`
	Against Spread `json:"against,omitzero"`
	// Ratio has a sample for each round.
	Ratio Spread `json:"ratio,omitzero"`
	// Target is the most that the ratio may be, or Ours if there is none. Zero is no target.
	Target float64 `json:"target,omitempty"`
	// CPU has the medians of the whole machine's CPU seconds, for Ours and Against.
	CPU      []float64 `json:"cpuSeconds,omitempty"`
	Timeline []Stage   `json:"timeline,omitempty"`
	Note     string    `json:"note,omitempty"`
}

// Ratio compares two sides round by round, so that a slow spell of the machine weighs on both.
func Ratio(name, unit string, ours, against []float64, target float64) Figure {
	ratios := make([]float64, len(ours))
	for i := range ours {
		ratios[i] = ours[i] / against[i]
	}
	return Figure{Name: name, Unit: unit, Ours: Of(ours), Against: Of(against), Ratio: Of(ratios), Target: target}
}

// Memory is a figure of resident memory.
func Memory(name string, mebibytes []float64, target float64) Figure {
	return Figure{Name: name, Unit: "MiB", Ours: Of(mebibytes), Target: target}
}

// Judged returns what the target applies to.
func (f Figure) Judged() Spread {
	if len(f.Ratio.Samples) > 0 {
		return f.Ratio
	}
	return f.Ours
}

// Rounds calls each side once in each round, and begins each round with another one.
// $RAYSHARE_BENCH_ROUNDS replaces the number of rounds.
func Rounds(rounds int, sides ...func()) {
	given, _ := strconv.Atoi(os.Getenv("RAYSHARE_BENCH_ROUNDS"))
	for round := range cmp.Or(given, rounds) {
		for i := range sides {
			sides[(round+i)%len(sides)]()
		}
	}
}

// Report logs a benchmark's figures. If $RAYSHARE_BENCH_OUT names a folder, they replace the benchmark's
// earlier ones in its results.json and chart.svg.
func Report(tb testing.TB, figures ...Figure) {
	row := strings.TrimPrefix(tb.Name(), "Benchmark")
	for i, f := range figures {
		figures[i].Row = row
		judged := f.Judged()
		tb.Logf("%s: %.4g (%.4g to %.4g), target %g; %.4g against %.4g %s, CPU %.3v %s %.3v", f.Name, judged.Median, judged.Min, judged.Max,
			f.Target, f.Ours.Median, f.Against.Median, f.Unit, f.CPU, f.Note, seconds(f.Timeline))
	}
	if folder := os.Getenv("RAYSHARE_BENCH_OUT"); folder != "" {
		require.NoError(tb, store(folder, row, figures))
	}
}

func seconds(timeline []Stage) []float64 {
	var all []float64
	for _, stage := range timeline {
		all = append(all, stage.Seconds)
	}
	return all
}

//nolint:gosec // whoever runs the benchmarks names the folder
func store(folder, row string, figures []Figure) error {
	var all []Figure
	path := filepath.Join(folder, "results.json")
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &all)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	ofRow := func(f Figure) bool { return f.Row == row }
	place := slices.IndexFunc(all, ofRow)
	if all = slices.DeleteFunc(all, ofRow); place < 0 {
		place = len(all)
	}
	all = slices.Insert(all, place, figures...)
	if text, err = json.MarshalIndent(all, "", "  "); err != nil {
		return err
	}
	chart, err := draw(all)
	return errors.Join(err, os.MkdirAll(folder, 0o750), os.WriteFile(path, text, 0o600),
		os.WriteFile(filepath.Join(folder, "chart.svg"), chart, 0o600))
}

// The measures of a process's resident memory.
const (
	Now  = "VmRSS"
	Peak = "VmHWM"
)

// ResidentMiB reads a measure of a running process.
func ResidentMiB(pid int, measure string) (float64, error) {
	status, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	match := regexp.MustCompile(measure + `:\s*(\d+)`).FindSubmatch(status)
	if match == nil {
		return 0, cmp.Or(err, errors.New("the process has ended"))
	}
	kibibytes, err := strconv.ParseFloat(string(match[1]), 64)
	return kibibytes / 1024, err
}
