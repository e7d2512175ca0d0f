package agent_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/internal/node"
)

func TestNodeHearsOnlyOfOtherNodesPackagesThatARunningJobHasBegunWith(t *testing.T) {
	c := newCluster(t, 0)
	announce := func(job, from, packages string) {
		require.NoError(t, c.Announce(t.Context(), job, from, []byte(`"`+packages+`"`)))
	}
	announce("own", "listener", "its own")
	announce("over", "other", "of a step that is over")
	require.NoError(t, c.Dismiss(t.Context(), "over", node.Dismissal{}))
	c.register("begun", nil)
	c.enter(0, "begun")
	announce("begun", "other", "of a task")
	announce("a", "other", "first")
	announce("a", "other", "repeated")
	announce("b", "other", "second")

	var next node.Announcement
	for _, want := range []string{`"first"`, `"second"`} {
		var err error
		next, err = c.AwaitAnnouncement(t.Context(), "listener", next.Number)
		require.NoError(t, err)
		assert.JSONEq(t, want, string(next.RuntimeEnv))
	}
}
