package figures

import (
	"bytes"
	"fmt"
	"html/template"
)

const (
	// A bar that just meets its target is targetWidth long.
	targetWidth, widest = 200, 330
	lineHeight, top     = 22, 40
)

var chart = template.Must(template.New("").Parse(`<svg xmlns="http://www.w3.org/2000/svg" width="960" height="{{.Height}}"
 font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
<g transform="translate(490)">
<text x="{{.Target}}" y="18" text-anchor="middle">target</text>
{{range .Bars}}<g transform="translate(0 {{.Y}})"><text x="-8" y="4" text-anchor="end">{{.Name}}</text>
<rect y="-7" width="{{.Median}}" height="14" fill="{{if .Met}}#7fb3d5{{else}}#f0a35e{{end}}"/>
<path d="M{{.Min}} -4v8m0 -4H{{.Max}}m0 -4v8" stroke="black" fill="none"/>
<text x="340" y="4">{{.Label}}</text></g>
{{end}}<path d="M{{.Target}} 24V{{.Height}}" stroke="black" stroke-dasharray="3"/>
</g>
</svg>
`))

// draw shows each figure that has a target as a share of it: a bar for the median, and a line for the spread.
func draw(figures []Figure) ([]byte, error) {
	type bar struct {
		Name, Label         string
		Y, Median, Min, Max int
		Met                 bool
	}
	var bars []bar
	for _, f := range figures {
		if f.Target == 0 {
			continue
		}
		judged, label := f.Judged(), fmt.Sprintf("%.3g of %g %s", f.Ours.Median, f.Target, f.Unit)
		if len(f.Ratio.Samples) > 0 {
			label = fmt.Sprintf("%.2f of %.2f", judged.Median, f.Target)
		}
		width := func(value float64) int { return min(max(int(value/f.Target*targetWidth), 0), widest) }
		bars = append(bars, bar{
			Name: f.Name, Label: label, Y: top + len(bars)*lineHeight, Met: judged.Median <= f.Target,
			Median: width(judged.Median), Min: width(judged.Min), Max: width(judged.Max),
		})
	}
	var svg bytes.Buffer
	err := chart.Execute(&svg, struct {
		Bars           []bar
		Target, Height int
	}{bars, targetWidth, top + len(bars)*lineHeight})
	return svg.Bytes(), err
}
