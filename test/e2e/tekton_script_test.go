//go:build e2e

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestKilledRunInATektonScriptLosesItsJob(t *testing.T) {
	t.Parallel()
	for name, afterwards := range map[string]string{
		"the script goes on":  "kill -KILL $!; /workspace/busybox sleep 600",
		"its container exits": "exit 0",
	} {
		t.Run(name, func(t *testing.T) {
			s := parallel(t)
			// rayshare's image has no shell, so the first step lends it one. The last keeps the TaskRun going.
			run := s.taskRun(commonPool, `
spec:
  taskSpec:
    steps:
    - {name: lend, image: "lab.local/busybox:1", command: [cp, /bin/busybox, /workspace/]}
    - name: script
      image: lab.local/rayshare:current
      command: [/workspace/busybox, sh, -c]
      args:
      - |
        /rayshare run --entrypoint 'sleep 600' 2>/workspace/said &
        until /workspace/busybox grep 'is running' /workspace/said; do /workspace/busybox sleep 0.2; done
        `+afterwards+`
    - {name: wait, image: "lab.local/busybox:1", command: [sleep, "600"]}
`)
			s.eventually("the job has begun", func(c *assert.CollectT) { assert.Equal(c, 1, s.jobsBegun(run)) })
			begun := s.records(run)[0]
			require.EventuallyWithT(t, func(c *assert.CollectT) { assert.NotNil(c, s.records(run)[0].Verdict) }, patience/2, tick)
			s.awaitStopped(begun, begun.Started)
			assert.False(t, s.taskRunsOf(run)[0].IsDone())
			require.NoError(t, api.Delete(t.Context(), run))
		})
	}
}
