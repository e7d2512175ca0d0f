package ray

import (
	"context"
	"errors"
	"fmt"
	"strconv"
)

const (
	// KillsKey is in the metadata of a job that ends a pending one, and holds that one's ID.
	KillsKey = "rayshare.dev/kills"
	// killAttempts bounds the jobs that are spent on one pending job.
	killAttempts = 3
)

// killEntrypoint ends the actor that a pending job is. Ray creates that shortly after it lists the job,
// and removes it if the job has ended meanwhile.
const killEntrypoint = `"$(command -v python || command -v python3)" -c '
import time, ray
ray.init(address="auto", log_to_driver=False)
for _ in range(10):
    try:
        supervisor = ray.get_actor("_ray_internal_job_actor_%s", namespace="SUPERVISOR_ACTOR_RAY_NAMESPACE")
    except ValueError:
        time.sleep(0.5)
    else:
        ray.kill(supervisor)
        break
else:
    raise SystemExit("the job has no actor")
'`

// KillPending sees to it that a pending job fails without starting, and gives up what it asks for. Call it
// until the job has ended. Ray has no route for this, so it takes a job of its own. id must be safe in a shell line.
func (c Client) KillPending(ctx context.Context, id string) error {
	var killer Job
	for attempt := range killAttempts {
		killerID := id + "-kill-" + strconv.Itoa(attempt)
		var err error
		switch killer, err = c.Job(ctx, killerID); {
		case errors.Is(err, ErrNotFound):
			return c.Submit(ctx, Submission{ID: killerID, Entrypoint: fmt.Sprintf(killEntrypoint, id), Metadata: map[string]string{KillsKey: id}})
		case err != nil, killer.Status != Failed && killer.Status != Stopped:
			return err
		}
	}
	return fmt.Errorf("job %s, which was to end it, is %s: %.300s", killer.ID, killer.Status, killer.Message)
}
