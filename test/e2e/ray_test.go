//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/sharing"
)

// headOnly is the cheapest cluster, for tests that need their own.
const headOnly = `cluster: {workers: [], head: {rayStartParams: {num-cpus: "2"}}}`

// ray returns a client for a cluster, through the API server.
func (s *scenario) ray(cluster sharing.ClusterRef) ray.Client {
	secret, name := corev1.Secret{}, "rayshare-ray-token"
	if !strings.HasPrefix(cluster.Name, "rayshare-") {
		name = cluster.Name + "-token"
	}
	assert.NoError(s, api.Get(s.Context(), s.key(name), &secret))
	dashboard := ray.Client{Token: string(secret.Data["auth_token"])}
	dashboard.URL, dashboard.HTTP = route(clusterStub(cluster), "8265")
	return dashboard
}

// listJobs asks Ray itself, so that tests count jobs and do not infer them. It leaves out the warm-up, which any head may have had.
func (s *scenario) listJobs(cluster sharing.ClusterRef) ([]ray.Job, error) {
	var jobs []ray.Job
	err := s.askRay(cluster, "/api/jobs/", &jobs)
	return slices.DeleteFunc(jobs, func(job ray.Job) bool { return job.ID == warmUpJob }), err
}

func (s *scenario) askRay(cluster sharing.ClusterRef, path string, answer any) error {
	ctx, cancel := context.WithTimeout(s.Context(), time.Minute)
	defer cancel()
	ray := s.ray(cluster)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, ray.URL+path, nil)
	if err != nil {
		return err
	}
	request.Header.Set("X-Ray-Authorization", "Bearer "+ray.Token)
	response, err := ray.HTTP.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("asking %s for %s: %s", cluster.Name, path, response.Status)
	}
	return json.NewDecoder(response.Body).Decode(answer)
}

// answered repeats a request while it times out, as a dashboard's can on busy cores. Any other error fails the test.
func (s *scenario) answered(what string, request func() error) {
	s.Helper()
	var err error
	s.eventually(what, func(c *assert.CollectT) {
		err = request()
		assert.NotErrorIs(c, err, context.DeadlineExceeded)
	})
	require.NoError(s, err)
}

func (s *scenario) jobs(cluster sharing.ClusterRef, run client.Object) []ray.Job {
	s.Helper()
	var jobs []ray.Job
	s.answered(cluster.Name+" lists its jobs", func() (err error) {
		jobs, err = s.listJobs(cluster)
		return err
	})
	return jobsOf(jobs, run)
}

func jobsOf(jobs []ray.Job, run client.Object) []ray.Job {
	return slices.DeleteFunc(jobs, func(job ray.Job) bool { return job.Metadata["rayshare.dev/run-uid"] != string(run.GetUID()) })
}

func (s *scenario) job(r record) ray.Job {
	s.Helper()
	var job ray.Job
	s.answered("Ray answers for job "+r.Job, func() (err error) {
		job, err = s.ray(r.Cluster).Job(s.Context(), r.Job)
		return err
	})
	return job
}

// awaitStopped waits until Ray lists the job as stopped, and logs how long after since that was.
func (s *scenario) awaitStopped(r record, since time.Time) {
	s.Helper()
	var job ray.Job
	s.eventually("job "+r.Job+" has ended", func(c *assert.CollectT) {
		var err error
		job, err = s.ray(r.Cluster).Job(s.Context(), r.Job)
		require.NoError(c, err)
		assert.True(c, job.Status.Ended(), job.Status)
	})
	require.Equal(s, ray.Stopped, job.Status)
	s.Logf("Ray stopped the job after %s", time.UnixMilli(job.EndTime).Sub(since).Round(100*time.Millisecond))
}

// untilOpened is an entrypoint that runs until the test calls open.
const untilOpened = `until [ -f /dev/shm/$POOL ]; do sleep 0.2; done`

// open may repeat its submission, which is safe since Ray takes an ID once.
func (s *scenario) open(cluster sharing.ClusterRef) {
	s.Helper()
	s.answered(cluster.Name+" takes the job that opens it", func() error {
		return s.ray(cluster).Submit(s.Context(), ray.Submission{ID: "open-" + s.pool, Entrypoint: "touch /dev/shm/" + s.pool})
	})
}
