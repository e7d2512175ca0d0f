package record

import (
	"log/slog"
	"time"
)

// Timeline gives the seconds from when the step was seen to each later stage that it reached.
func (r *Record) Timeline() slog.Attr {
	var stages []slog.Attr
	for _, stage := range []struct {
		name string
		at   time.Time
	}{{"locked", r.Locked}, {"ready", r.Bound}, {"submitted", r.Submitted}, {"ended", r.Ended}, {"reported", r.Verdict.At}} {
		if !stage.at.IsZero() {
			stages = append(stages, slog.Float64(stage.name, float64(stage.at.Sub(r.Created).Milliseconds())/1000))
		}
	}
	return slog.GroupAttrs("seconds", stages...)
}
