package record

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/sharing"
)

func TestStateMustAgreeWithTheFields(t *testing.T) {
	r, now := &Record{State: Queued}, time.Now()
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
		_, err := r.marshal()
		assert.Error(t, err)
		r.State = []State{Locked, Bound, Submitted, Running, Storing, Stopping, Done}[i]
		text, err := r.marshal()
		require.NoError(t, err)
		var migrated Record
		require.NoError(t, migrated.unmarshal(text))
		assert.Equal(t, r.State, migrated.State)
	}
}
