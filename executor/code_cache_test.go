package executor

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestJobIsSubmittedOnceRayHasDroppedAnEarlierJobsDownload(t *testing.T) {
	const remote = anyJob + "runtimeEnv: {py_modules: ['s3://bucket/lib.zip']}"
	const waits, submitted = "waiting for Ray to drop its old copy of the job's code", "waiting for Ray to start"
	w := newWorld(t)
	first := w.running("first", remote)
	w.ray.HoldEnvironments(w.ray.Accepted()[0].RuntimeEnv)
	w.expect(w.step("overlaps", remote), Pending, submitted)

	w.ray.Exit(jobID(first), 0)
	w.expect(w.step("other code", anyJob+"runtimeEnv: {working_dir: 's3://bucket/other.zip'}"), Pending, submitted)
	next, last := w.step("next", remote), w.step("last", remote)
	w.expect(next, Pending, waits)
	w.expect(last, Pending, waits)
	assert.Len(t, w.ray.Accepted(), 3)

	w.ray.HoldEnvironments()
	w.expect(next, Pending, submitted)

	// A detached actor holds it for good.
	w.ray.HoldEnvironments(w.ray.Accepted()[0].RuntimeEnv)
	w.clock.Step(time.Minute)
	w.expect(last, Pending, submitted)
}
