//go:build linux

package leftovers_test

import (
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/node/leftovers"
)

func TestOrphanOfOverlappingRunsIsADoubtOnlyIfItStays(t *testing.T) {
	survey := func(seconds string) string {
		tracker := leftovers.Tracker{Alone: true}
		tracker.BeginSetUp("ended", "1")
		tracker.BeginSetUp("live", "2")
		orphan := exec.CommandContext(t.Context(), "sleep", seconds)
		require.NoError(t, orphan.Start())
		began := time.Now()
		t.Cleanup(func() { _ = orphan.Wait() })
		// A process's age is known only to a tick.
		older := func() bool { return time.Since(began) > 20*time.Millisecond }
		require.Eventually(t, older, time.Minute, time.Millisecond)
		return tracker.Survey(node.Order{Ended: []string{"ended"}}, nil).Unclean
	}
	assert.Empty(t, survey("0.3"))
	assert.Contains(t, survey("600"), `the process "sleep" may be an ended run's`)
}
