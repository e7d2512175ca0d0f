package submitter

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/ray/raytest"
)

// followed is a job whose log is being followed, and is already too long to be read whole each time.
type followed struct {
	*testing.T
	ray        *raytest.Ray
	job        ray.Job
	log        *Log
	out        output
	text       string
	wholeReads atomic.Int64
}

func numbered(label string, lines int) string {
	var text strings.Builder
	for i := range lines {
		fmt.Fprintf(&text, "%s %d\n", label, i)
	}
	return text.String()
}

func follow(t *testing.T, end string) *followed {
	t.Parallel()
	f := &followed{T: t, ray: raytest.Start(t), job: ray.Job{ID: "job", DriverNode: raytest.Node}}
	require.NoError(t, f.ray.Client().Submit(t.Context(), ray.Submission{ID: "job"}))
	f.ray.Intercept(func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		if request.URL.Query().Get("lines") == "-1" {
			f.wholeReads.Add(1)
		}
		next.ServeHTTP(w, request)
	})
	f.print(numbered("the beginning", smallLog/10) + end)
	f.log = NewLog(&f.out)
	f.log.Follow(t.Context(), f.ray.Client(), f.job)
	t.Cleanup(f.log.Close)
	f.awaitAll()
	return f
}

func (f *followed) print(text string) {
	f.text += text
	f.ray.Run("job", text)
}

func (f *followed) awaitAll() { await(f.T, func() bool { return f.out.String() == f.text }) }

func TestLongLogIsFollowedByItsEnd(t *testing.T) {
	f := follow(t, "")
	for _, text := range []string{"half a ", "line\n", numbered("a burst", 20*firstLines)} {
		f.print(text)
		f.awaitAll()
	}
	assert.EqualValues(t, 1, f.wholeReads.Load())
}

func TestLogOfEqualLinesIsFollowedWithoutAGap(t *testing.T) {
	const line = "still waiting for the same thing as before\n"
	f := follow(t, strings.Repeat(line, anchorSize))
	f.print(strings.Repeat(line, 3))
	f.awaitAll()
}

func TestLogThatWasMisreadIsPrintedAgain(t *testing.T) {
	// The block comes a second time, so far on that only the second is among the last lines.
	block := numbered(strings.Repeat("x", 100), anchorSize/100)
	f := follow(t, block)
	before := f.text
	f.print(numbered("hidden", 2*firstLines) + block + "the end\n")
	await(t, func() bool { return f.out.String() == before+"the end\n" })
	require.NoError(t, f.log.Finish(t.Context(), f.ray.Client(), f.job))
	assert.Equal(t, before+"the end\n"+restartNote+f.text, f.out.String())
}
