package executor

import (
	"fmt"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/config"
	"github.com/rayshare/rayshare/executor/janitor"
	"github.com/rayshare/rayshare/sharing"
)

// configureStandbys is the platform's team, which changes the count or the profile.
func (s *sim) configureStandbys() {
	s.writeStandbyConfig(pick(s, []int{1, 1, 2, 2, 0}, nil), pick(s, []string{"ray:2.54.0", "ray:2.54.0", "ray:2.54.0", "ray:2.55.0"}, nil))
}

func (s *sim) writeStandbyConfig(count int, image string) {
	if !s.hasStandbys {
		return
	}
	s.note("standbys are configured", count, image)
	configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: simNamespaces[0], Name: config.ConfigMapName},
		Data: map[string]string{
			config.ConfigMapKey: fmt.Sprintf("{standby: [{profile: ready, count: %d}], profiles: {ready: {cluster: {image: %q, workers: "+
				"[{rayStartParams: {num-cpus: 3}}]}}}}", count, image),
		}}
	s.must(client.IgnoreNotFound(s.api.Delete(s.ctx, configMap)))
	s.must(s.api.Create(s.ctx, configMap))
}

func (s *sim) keepStandbys() {
	if s.hasStandbys {
		s.note("standbys are seen to")
		s.withController(func(j *janitor.Janitor) { s.Log(j.KeepStandbys(s.ctx, simNamespaces[0])) })
	}
}

// checkClaim judges a write to a cluster. Who may share the cluster afterwards is for checkSubmission.
func (s *sim) checkClaim(before, after *rayv1.RayCluster) {
	locks, _ := sharing.Locks(after)
	keyOf := func(cluster *rayv1.RayCluster) string { return sharing.Describe(cluster, s.clock.Now()).KeyHash }
	switch was, is := sharing.IsStandby(before), sharing.IsStandby(after); {
	case is && (!was || len(locks) > 0):
		s.fail("promise 5: the used cluster %s is a standby", after.Name)
	case is:
	case !was && sharing.Claimed(before) && keyOf(before) != keyOf(after):
		s.fail("promise 5: the standby %s was claimed twice", after.Name)
	case was && (len(locks) != 1 || !locks[0].Held() || after.DeletionTimestamp != nil):
		s.fail("promise 1: the claim of %s does not protect it", after.Name)
	case was:
		s.note("a standby is claimed", after.Name)
		for _, other := range s.clusters {
			if other.exists() && !other.dying() && other.object.UID != after.UID && sharing.Claimed(other.object) &&
				keyOf(other.object) == keyOf(after) &&
				sharing.Retired(other.object) == "" && sharing.LifeOf(other.object).MaxAge+sharing.LifeOf(after).MaxAge == 0 {
				s.fail("%s and %s were claimed for the same steps", other.key.Name, after.Name)
			}
		}
	}
}
