package job

import (
	"context"
	"slices"
	"time"

	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/internal/lib/rayjobs"
)

// codeDropTimeout bounds the wait for the processes of ended jobs to exit. A detached actor never does.
const codeDropTimeout = 20 * time.Second

// awaitFreshCode returns nil once Ray will download the job's code anew, or no wait would make it. Our clusters
// drop a download with its last process, which may outlive its job by some seconds.
func (m *Manager) awaitFreshCode(ctx context.Context, a *Attempt, ray rayjobs.Client) error {
	uris := a.Step.RuntimeEnv.Downloads()
	if a.codeIsFresh || len(uris) == 0 || a.OnExisting() {
		return nil
	}
	ended, err := endedHolder(ctx, ray, uris)
	switch {
	case err == nil && ended == "":
	case m.Now().Sub(a.Bound) >= codeDropTimeout:
		a.Logger(m.Log).Warn("Ray may use an earlier job's download of the code", "earlierJob", ended, "error", err)
	case err != nil:
		return result.WaitFor("Ray to say whether it has an old copy of the job's code: %v", err)
	default:
		return result.Poll(a.Bound, "waiting for Ray to drop its old copy of the job's code, which a process of job %s still holds", ended)
	}
	a.codeIsFresh = true
	return nil
}

// endedHolder returns a job that holds one of the downloads, if all that hold that one have ended.
func endedHolder(ctx context.Context, ray rayjobs.Client, uris []string) (string, error) {
	held, err := ray.HeldEnvironments(ctx)
	if err != nil {
		return "", err
	}
	for _, uri := range uris {
		var holders []string
		for _, environment := range held {
			if id := environment.Hook.Job; id != "" && environment.Downloads(uri) {
				holders = append(holders, id)
			}
		}
		slices.Sort(holders)
		goesOn := func(id string) bool {
			job, err := ray.Job(ctx, id)
			return err == nil && !job.Status.Ended()
		}
		if len(holders) > 0 && !slices.ContainsFunc(slices.Compact(holders), goesOn) {
			return holders[0], nil
		}
	}
	return "", nil
}
