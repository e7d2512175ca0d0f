package record

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/sharing"
)

func TestEachFieldOfARecordTakesItToTheNextState(t *testing.T) {
	r, now := &Record{}, time.Now()
	assert.Equal(t, Queued, r.State())
	for i, set := range []func(){
		func() { r.Cluster = &sharing.ClusterRef{} },
		func() { r.Bound = now },
		func() { r.Seen = true },
		func() { r.Started = now },
		func() { r.Storing = &result.Verdict{} },
		func() { r.Stopping = &result.Verdict{} },
		func() { r.Verdict = &result.Verdict{} },
	} {
		set()
		assert.Equal(t, []State{Locked, Bound, Submitted, Running, Storing, Stopping, Done}[i], r.State())
	}
}
