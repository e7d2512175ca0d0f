//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/internal/ray"
)

// print runs a step from a terminal in the common pool, and returns its log.
func (s *scenario) print(step string) string {
	s.Helper()
	log, _ := s.finish(s.terminal(commonPool, step), 0)
	return log
}

func TestJobsWithTheSameCodeHaveTheirOwnFolders(t *testing.T) {
	s := parallel(t)
	folder := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(folder, "main.py"), []byte(`
import os, ray

@ray.remote(num_cpus=0.1)
def task():
    found = sorted(os.listdir())
    open("task.json", "w").close()
    return found

@ray.remote(num_cpus=0.1)
class Actor:
    def look(self):
        return sorted(os.listdir())

print("driver found", os.listdir(), os.getcwd() == os.environ.get("RAYSHARE_JOB_DIR"))
open("driver.json", "w").close()
print("task found", ray.get(task.remote()))
actor = Actor.remote()
print("actor found", ray.get(actor.look.remote()))
`), 0o600))
	for range 2 {
		log := s.print("entrypoint: python main.py\nruntimeEnv: {working_dir: " + folder + "}")
		assert.Contains(t, log, "driver found ['main.py'] True\n")
		// The task and the actor are on the one worker, and the driver is on the head.
		assert.Contains(t, log, "task found ['main.py']\n")
		assert.Contains(t, log, "actor found ['main.py', 'task.json']\n")
	}
}

func TestJobThatWasGivenUpAsksForNothing(t *testing.T) {
	s := parallel(t)
	wf := s.submit(commonPool, oneStep("entrypoint: echo", "driver: {gpus: 1}"))
	s.awaitSaid(wf, "a node with the resources under driver free")
	s.run("argo", "terminate", wf.Name)
	_, r := s.ends(wf)
	require.NotEqual(t, ray.Pending, s.job(r).Status)
	var actors struct {
		Data struct {
			Result struct {
				Result []struct{ Name, State string }
			}
		}
	}
	s.answered("Ray lists its actors", func() error { return s.askRay(r.Cluster, "/api/v0/actors?limit=10000", &actors) })
	assert.Contains(t, actors.Data.Result.Result, struct{ Name, State string }{"_ray_internal_job_actor_" + r.Job, "DEAD"})
}

func TestEmptyOutputsFileMeansNoOutputs(t *testing.T) {
	s := parallel(t)
	assert.Empty(t, s.succeeds(argoInline(s, commonPool, "entrypoint: touch $RAYSHARE_OUTPUTS")).Outputs)
}

// This head has 100 slots for requests, and a stream of a log would take one for good.
func TestSoakFollowingLogsUsesUpNothing(t *testing.T) {
	const wanted, atOnce = 150, 8
	s := alone(t)
	const own = `
sharing: {idleTimeout: 2m}
cluster: {workers: [], head: {rayStartParams: {num-cpus: "2"}, env: [{name: RAY_STATE_SERVER_MAX_HTTP_REQUEST, value: "100"}]}}`
	var begun, followed atomic.Int64
	var runners sync.WaitGroup
	for range atOnce {
		runners.Go(func() {
			for followed.Load() < wanted && begun.Load() < 2*wanted && !t.Failed() {
				n := begun.Add(1)
				said, err := s.terminal(s.pool,
					fmt.Sprintf("entrypoint: printf 'begin-%%s\\n' %d; sleep 3; printf 'end-%%s\\n' %[1]d", n)+own).CombinedOutput()
				assert.NoError(t, err, "%s", said)
				assert.Equal(t, 1, strings.Count(string(said), fmt.Sprintf("begin-%d\n", n)), "%s", said)
				assert.Equal(t, 1, strings.Count(string(said), fmt.Sprintf("end-%d\n", n)), "%s", said)
				if strings.Contains(string(said), "is running on cluster") {
					followed.Add(1)
				}
			}
		})
	}
	runners.Wait()
	t.Logf("%d of %d jobs were followed while they ran", followed.Load(), begun.Load())
	assert.GreaterOrEqual(t, followed.Load(), int64(wanted))

	r := s.succeeds(argoPod(s, s.pool, `entrypoint: echo '{"a":1}' >$RAYSHARE_OUTPUTS`+own))
	assert.JSONEq(t, `{"a": 1}`, r.Outputs)
	jobs, err := s.listJobs(r.Cluster)
	require.NoError(t, err)
	assert.Len(t, jobs, int(begun.Load())+1, "all ran on one cluster")
}
