package traceback

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
)

const (
	own     = "/var/lib/rayshare/jobs/rayshare-0a1b/work/app/train.py"
	inRay   = "/env/lib/python3.11/site-packages/ray/worker.py"
	inOther = "/env/lib/python3.11/site-packages/pandas/frame.py"
)

func raised(text string, files ...string) string {
	lines := "Traceback (most recent call last):\n"
	for _, file := range files {
		lines += `  File "` + file + "\", line 7, in f\n    code()\n    ^^^^^^\n"
	}
	return lines + text + "\n"
}

var cases = [][2]string{
	{"loss: 0.1\nError: no\n", ""},
	{raised("\x1b[31mKeyError\x1b[0m: 'a'\r", own, inOther) + "a later line\n", "KeyError: 'a' (app/train.py, line 7)"},
	{raised("OSError: handled", own) + raised("ValueError: no such path", own, inRay), "ValueError: no such path (app/train.py, line 7)"},
	{raised("KeyError: 'a'", inRay, "/app/map.py") + raised("ray.exceptions.UserCodeException: UDF failed", inRay) +
		raised("ray.exceptions.RayTaskError(UserCodeException): x", own, inRay), "KeyError: 'a' (/app/map.py, line 7)"},
	{raised("Stop\x1b[32m [repeated 2x across cluster] (Ray deduplicates logs by default.)\x1b[0m", own), "Stop (app/train.py, line 7)"},
	{"(Trial pid=7, ip=10.0.0.1) " + strings.ReplaceAll(raised("Stop", own), "\n", "\n(Trial pid=7, ip=10.0.0.1) "),
		"Stop (app/train.py, line 7)"},
	{raised("ray.exceptions.ActorDiedError: it died", own, inRay), "ray.exceptions.ActorDiedError: it died (app/train.py, line 7)"},
	{raised("TypeError: x", inOther), "TypeError: x (" + inOther + ", line 7)"},
	{"  File \"" + own + "\", line 2\n    def\n       ^\nSyntaxError: invalid syntax\n", "SyntaxError: invalid syntax (app/train.py, line 2)"},
}

func TestCauseIsTheJobsOwnException(t *testing.T) {
	for _, c := range cases {
		assert.Equal(t, c[1], Cause(c[0]), c[0])
	}
}

func FuzzCauseIsOneShortLineOfText(f *testing.F) {
	for _, c := range cases {
		f.Add(c[0])
	}
	f.Fuzz(func(t *testing.T, log string) {
		cause := Cause(log)
		assert.True(t, utf8.ValidString(cause) && utf8.RuneCountInString(cause) < 2*maxLength &&
			!strings.ContainsAny(cause, "\n\r\x00\x1b"), "%q", cause)
	})
}
