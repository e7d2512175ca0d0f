//go:build e2e

package e2e

import (
	"slices"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/sharing"
)

// checkNothingLeft runs after every test: first with its runs ended, and then with them deleted.
func (s *scenario) checkNothingLeft() {
	if !s.Failed() {
		assert.EventuallyWithT(s, func(c *assert.CollectT) {
			for _, run := range s.runs {
				s.checkEnded(c, run)
			}
			s.checkNoCluster(c)
		}, patience, tick, "something outlives its run")
	}
	for _, run := range s.runs {
		if s.Failed() {
			for _, r := range s.records(run) {
				s.Logf("%s, job %s on %s: seen by Ray: %t; verdict: %+v", run.GetName(), r.Job, r.Cluster.Name, r.Seen, r.Verdict)
			}
		}
		assert.NoError(s, client.IgnoreNotFound(api.Delete(s.Context(), run)))
	}
	for _, run := range s.runs {
		s.awaitGone(run)
		s.eventually("all that "+run.GetName()+" owned is gone", func(c *assert.CollectT) {
			var rayJobs rayv1.RayJobList
			var pods corev1.PodList
			assert.NoError(c, api.List(s.Context(), &rayJobs, ownedBy(run)...))
			assert.NoError(c, api.List(s.Context(), &pods, ownedBy(run)...))
			assert.Zero(c, len(rayJobs.Items)+len(pods.Items), "RayJobs and submitter pods")
			assert.Empty(c, s.records(run), "records")
		})
	}
}

func (s *scenario) checkEnded(c *assert.CollectT, run client.Object) {
	current := run.DeepCopyObject().(client.Object)
	current.SetFinalizers(nil)
	assert.NoError(c, client.IgnoreNotFound(api.Get(s.Context(), client.ObjectKeyFromObject(run), current)))
	assert.NotContains(c, current.GetFinalizers(), engine.Finalizer, run.GetName())

	for _, r := range s.records(run) {
		assert.NotNil(c, r.Verdict, "record %s is open", r.Job)
	}
	var rayJobs rayv1.RayJobList
	assert.NoError(c, api.List(s.Context(), &rayJobs, ownedBy(run)...))
	for _, rayJob := range rayJobs.Items {
		assert.True(c, rayv1.IsJobDeploymentTerminal(rayJob.Status.JobDeploymentStatus), "RayJob %s is %s", rayJob.Name,
			rayJob.Status.JobDeploymentStatus)
	}
	for _, cluster := range s.clusters() {
		locks, unreadable := sharing.Locks(&cluster)
		assert.Empty(c, unreadable)
		assert.False(c, slices.ContainsFunc(locks, func(lock sharing.Lock) bool { return lock.Run == run.GetUID() && lock.Held() }),
			"%s holds a lock on %s", run.GetName(), cluster.Name)
		assert.NotEqual(c, string(run.GetUID()), cluster.Labels[sharing.RunLabel], "cluster %s is left", cluster.Name)
		// Any other cluster of this test has to go, and takes its jobs with it.
		if pool := cluster.Labels[sharing.PoolLabel]; (pool == commonPool || pool == soakPool) && sharing.Provisioned(&cluster) &&
			cluster.DeletionTimestamp == nil {
			jobs, err := s.listJobs(sharing.RefTo(&cluster))
			assert.NoError(c, err)
			assert.False(c, slices.ContainsFunc(jobsOf(jobs, run), func(job ray.Job) bool { return !job.Status.Ended() }),
				"a job of %s is left on %s", run.GetName(), cluster.Name)
		}
	}
}

func (s *scenario) checkNoCluster(c *assert.CollectT) {
	for _, cluster := range s.clusters(client.MatchingLabels{sharing.ManagedByLabel: sharing.ManagedBy}) {
		for name, value := range cluster.Labels {
			assert.NotEqual(c, s.pool, value, "cluster %s, shared by %s, is left", cluster.Name, name)
		}
	}
}
