package executor

import (
	"log/slog"
	"time"
)

// timeline gives the seconds from when the step was seen to each later stage that it reached.
func (r *record) timeline() slog.Attr {
	var stages []slog.Attr
	for _, stage := range []struct {
		name string
		at   time.Time
	}{{"locked", r.Locked}, {"ready", r.HandedOver}, {"submitted", r.Submitted}, {"ended", r.Ended}, {"reported", r.Verdict.At}} {
		if !stage.at.IsZero() {
			stages = append(stages, slog.Float64(stage.name, float64(stage.at.Sub(r.Created).Milliseconds())/1000))
		}
	}
	return slog.GroupAttrs("seconds", stages...)
}

// rayTime converts one of Ray's timestamps, of which zero is none.
func rayTime(milliseconds int64) time.Time {
	if milliseconds <= 0 {
		return time.Time{}
	}
	return time.UnixMilli(milliseconds).UTC()
}
