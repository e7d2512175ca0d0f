//go:build e2e

package e2e

import (
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/sharing"
)

// audit collects, all through a soak, what Ray and the API server say. Ray forgets its jobs with its head.
type audit struct {
	*scenario
	stop func()

	mu       sync.Mutex
	jobs     map[string]ray.Job
	verdicts map[string]record
	kills    map[node][]time.Time
	// deleted and claimed are of clusters.
	deleted, claimed map[types.UID]bool
	// controller has samples of each of the controller's gauges.
	controller map[string][]float64
}

var controllerGauges = regexp.MustCompile(`(?m)^(go_goroutines|process_resident_memory_bytes|process_start_time_seconds) (\S+)$`)

func startAudit(s *scenario) *audit {
	a := &audit{
		scenario: s, jobs: map[string]ray.Job{}, verdicts: map[string]record{}, kills: map[node][]time.Time{},
		deleted: map[types.UID]bool{}, claimed: map[types.UID]bool{}, controller: map[string][]float64{},
	}
	ctx, cancel := context.WithCancel(s.Context())
	var watchers sync.WaitGroup
	for period, look := range map[time.Duration]func(){time.Second: a.lookAtClusters, 5 * time.Second: a.lookAtRay,
		15 * time.Second: a.lookAtController} {
		watchers.Go(func() { wait.Until(look, period, ctx.Done()) })
	}
	a.stop = func() {
		cancel()
		watchers.Wait()
	}
	s.Cleanup(a.stop)
	return a
}

func (a *audit) soakClusters() []rayv1.RayCluster {
	return a.clusters(client.MatchingLabels{sharing.PoolLabel: soakPool})
}

// lookAtClusters sees each deletion, since a foreground delete lasts for seconds. Only rayshare deletes clusters in a soak.
func (a *audit) lookAtClusters() {
	for _, cluster := range a.soakClusters() {
		if cluster.DeletionTimestamp != nil {
			locks, _ := sharing.Locks(&cluster)
			assert.False(a, slices.ContainsFunc(locks, func(lock sharing.Lock) bool {
				return lock.Held() && lock.Purpose == ""
			}), "%s was deleted in use", cluster.Name)
			a.mu.Lock()
			if a.deleted[cluster.UID] = true; sharing.Claimed(&cluster) {
				a.claimed[cluster.UID] = true
			}
			a.mu.Unlock()
		}
	}
}

func (a *audit) lookAtRay() {
	for _, cluster := range a.soakClusters() {
		// A head that does not answer is one of the faults.
		jobs, _ := a.listJobs(sharing.RefTo(&cluster))
		a.mu.Lock()
		for _, job := range jobs {
			if known, found := a.jobs[job.ID]; found {
				assert.Equal(a, known.StartTime, job.StartTime, "Ray has had job %s twice", job.ID)
			}
			a.jobs[job.ID] = job
		}
		a.mu.Unlock()
	}
}

func (a *audit) lookAtController() {
	for _, pod := range a.pods(ourController) {
		// The controller may be frozen.
		text, _ := a.command("kubectl", "get", "--raw", "/api/v1/namespaces/"+pod.Namespace+"/pods/"+pod.Name+":8080/proxy/metrics").Output()
		for _, match := range controllerGauges.FindAllStringSubmatch(string(text), -1) {
			value, err := strconv.ParseFloat(match[2], 64)
			assert.NoError(a, err)
			a.controller[match[1]] = append(a.controller[match[1]], value)
		}
	}
}

func (a *audit) noteVerdict(r record) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.verdicts[r.Job] = r
}

type node struct {
	cluster types.UID
	kind    string
}

func (a *audit) noteKill(cluster sharing.ClusterRef, kind string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.kills[node{cluster.UID, kind}] = append(a.kills[node{cluster.UID, kind}], time.Now())
}

// killedUnder allows for the time that a kill may go unnoticed.
func (a *audit) killedUnder(r record, kind string, unnoticed time.Duration) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.ContainsFunc(a.kills[node{r.Cluster.UID, kind}], func(at time.Time) bool {
		return at.Add(unnoticed).After(r.HandedOver) && at.Before(r.Verdict.At)
	})
}

func (a *audit) finish(l *ledger) {
	a.eventually("nothing is left", func(c *assert.CollectT) { assert.Empty(c, a.soakClusters()) })
	a.stop()
	compared := 0
	for id, r := range a.verdicts {
		if job := a.jobs[id]; job.Status.Ended() && job.Metadata["rayshare.dev/fence"] == "" && r.Verdict.Phase != "Error" {
			compared++
			assert.Equal(a, job.Status == ray.Succeeded, r.Verdict.Phase == "Succeeded", "Ray says %s of %s: %s", job.Status, id, r.Verdict.Message)
		}
	}
	ran := len(slices.DeleteFunc(l.lines(), func(line string) bool { return !strings.HasPrefix(line, "ran ") }))
	a.Logf("%d jobs ran; Ray listed %d; %d of %d verdicts were compared with its own; %d clusters were deleted", ran, len(a.jobs),
		compared, len(a.verdicts), len(a.deleted))
	a.Logf("%d of them had been standbys", len(a.claimed))
	assert.NotEmpty(a, a.claimed)
	assert.Greater(a, compared, len(a.verdicts)/2)

	starts := a.controller["process_start_time_seconds"]
	require.NotEmpty(a, starts)
	assert.InDelta(a, starts[0], starts[len(starts)-1], 2, "the controller restarted")
	for _, gauge := range []string{"go_goroutines", "process_resident_memory_bytes"} {
		// The first quarter warms up.
		samples := a.controller[gauge]
		early, late := median(samples[len(samples)/4:len(samples)/2]), median(samples[len(samples)*3/4:])
		a.Logf("%s: %.0f in the second quarter, %.0f in the last", gauge, early, late)
		assert.Less(a, late/early, 1.15, gauge)
	}
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
