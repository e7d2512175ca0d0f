package spec

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	day         = 24 * time.Hour
	maxDuration = 100 * 365 * day
)

var (
	leadingDays    = regexp.MustCompile(`^(\d+(?:\.\d+)?)d`)
	errNotDuration = errors.New("must be a duration with a unit, such as 90s, 1h30m or 2d")
)

// Duration is a length of time that is written as 90s, 1h30m or 2d.
type Duration time.Duration

// UnmarshalJSON implements json.Unmarshaler.
func (d *Duration) UnmarshalJSON(data []byte) error {
	text := strings.ReplaceAll(strings.Trim(string(data), `"`), " ", "")
	var days float64
	if match := leadingDays.FindStringSubmatch(text); match != nil {
		days, _ = strconv.ParseFloat(match[1], 64)
		if text = text[len(match[0]):]; text == "" {
			text = "0"
		}
	}
	rest, err := time.ParseDuration(text)
	switch {
	case err != nil:
		return errNotDuration
	case rest < 0:
		return errors.New("must not be negative")
	case days*float64(day)+float64(rest) > float64(maxDuration):
		return errors.New("must be at most 100 years")
	}
	*d = Duration(time.Duration(days*float64(day)) + rest)
	return nil
}

// MarshalJSON implements json.Marshaler.
func (d Duration) MarshalJSON() ([]byte, error) { return json.Marshal(d.String()) }

// String leaves out the zero units at the end: 15m, not 15m0s.
func (d Duration) String() string {
	text := time.Duration(d).String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// Passed reports whether a limit is set, and that much time lies between since and now.
func (d *Duration) Passed(since, now time.Time) bool {
	return d != nil && now.Sub(since) >= time.Duration(*d)
}

// KeepDuration is a Duration, or the word forever.
type KeepDuration struct {
	Duration Duration
	Forever  bool
}

// UnmarshalJSON implements json.Unmarshaler.
func (k *KeepDuration) UnmarshalJSON(data []byte) error {
	if *k = (KeepDuration{Forever: strings.EqualFold(string(data), `"forever"`)}); k.Forever {
		return nil
	}
	err := k.Duration.UnmarshalJSON(data)
	if errors.Is(err, errNotDuration) {
		return fmt.Errorf("%w, or forever", err)
	}
	return err
}

// MarshalJSON implements json.Marshaler.
func (k KeepDuration) MarshalJSON() ([]byte, error) { return json.Marshal(k.String()) }

func (k KeepDuration) String() string {
	if k.Forever {
		return "forever"
	}
	return k.Duration.String()
}
