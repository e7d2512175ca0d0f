package executor

import (
	"fmt"
	"slices"
	"strings"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/config"
	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/job"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/submitterpod"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/ray/raytest"
	"github.com/rayshare/rayshare/internal/testenv/memkube"
	"github.com/rayshare/rayshare/sharing"
)

// written keeps the truth up to date, and judges each write at the moment when it takes effect.
func (s *sim) written(before, after client.Object) {
	switch object := after.(type) {
	case *rayv1.RayCluster:
		if before == nil {
			ray := raytest.New()
			ray.HoldKills()
			s.clusters = append(s.clusters, &simCluster{sim: s, key: client.ObjectKeyFromObject(object), object: object, ray: ray,
				stopAsked: map[string]bool{}, agent: simAgent{visits: map[*simStep]string{}}})
			s.checkGrowth(object)
		}
		cluster := s.clusterWith(object.UID)
		had := cluster.wantedWorkers()
		s.checkClaim(cluster.object, object)
		if cluster.object = object; cluster.wantedWorkers() < had {
			s.checkDrop(cluster)
		} else if cluster.wantedWorkers() > had {
			s.note("workers are restored", cluster.key)
		}
		if s.acting != nil && object.Name == handMadeName {
			s.fail("promise 1: rayshare changed a cluster that it did not create")
		}
		if s.acting != nil && object.DeletionTimestamp != nil && before.GetDeletionTimestamp() == nil {
			s.checkDeletion(cluster)
		}
	case *corev1.ConfigMap:
		if object.Name != config.ConfigMapName {
			s.checkRecord(object)
		}
	case nil:
		if _, isCluster := before.(*rayv1.RayCluster); isCluster {
			s.clusterWith(before.GetUID()).gone = true
		}
	}
}

// checkGrowth counts the clusters that take the same steps as a new one.
func (s *sim) checkGrowth(created *rayv1.RayCluster) {
	key, taking := sharing.Describe(created, s.clock.Now()).KeyHash, 0
	if !slices.ContainsFunc(s.steps, func(step *simStep) bool {
		return step.record != nil && step.record.Key.Hash == key && strings.Contains(step.sharing, "maxClusters: 2")
	}) {
		return
	}
	for _, cluster := range s.clusters {
		if cluster.exists() && !cluster.dying() && sharing.Retired(cluster.object) == "" &&
			sharing.Describe(cluster.object, s.clock.Now()).KeyHash == key {
			taking++
		}
	}
	if taking > 2 {
		s.fail("cluster %s exceeds maxClusters", created.Name)
	} else if taking > 1 {
		s.note("a pool grows", created.Name)
	}
}

func (s *sim) checkDeletion(cluster *simCluster) {
	s.note("cluster swept", cluster.key)
	s.checkUnused(cluster, "was deleted", func(*simStep) bool { return true })
}

func (s *sim) checkDrop(cluster *simCluster) {
	s.note("workers are dropped", cluster.key)
	cluster.hadWorkers = false
	s.checkUnused(cluster, "dropped its workers", func(step *simStep) bool { return !strings.Contains(step.sharing, "keepWorkers: false") })
}

func (s *sim) checkUnused(cluster *simCluster, what string, keepCounts func(*simStep) bool) {
	s.checkNoLeftoverIsLost(cluster, what)
	for _, step := range s.steps {
		r := step.record
		if r == nil {
			continue
		}
		lock, locked := sharing.LockOf(cluster.object, r.Lock().Holder)
		bound := !r.Bound.IsZero() && r.Cluster.UID == cluster.object.UID
		switch {
		case step.wanted() && r.Active() && (bound || locked && lock.Held() && lock.Purpose == ""):
			s.fail("promise 1: cluster %s %s while %s used it", cluster.key, what, step.Name)
		case locked && lock.Keeps(s.clock.Now().Add(maxSkew)) && keepCounts(step):
			s.fail("promise 1: cluster %s %s while %s kept it", cluster.key, what, step.Name)
		}
	}
}

func (s *sim) checkRecord(configMap *corev1.ConfigMap) {
	r, err := record.Decode(configMap)
	if s.must(err); err != nil {
		return
	}
	step := s.stepOf(r.ObjectName())
	old := step.record
	step.record = r
	if old != nil && old.Stored.UID != configMap.UID {
		// The record was deleted. If its lock has gone as well, no trace of the job is left.
		if step.forgotten = step.forgotten || !old.Bound.IsZero() && !s.hasLock(step); old.Verdict != nil {
			return
		}
	}
	switch {
	case old != nil && old.Verdict != nil && (r.Verdict == nil || r.Verdict.Message != old.Verdict.Message):
		s.fail("promise 4: the verdict of %s changed", step.Name)
	case r.Verdict != nil:
		s.checkVerdict(step, r.Verdict.Phase, r.Verdict.Message)
	case r.Stopping != nil:
		s.checkVerdict(step, r.Stopping.Phase, r.Stopping.Message)
	case r.Storing != nil:
		if s.note("a step stores its files", step.Name); step.jobGoesOn() {
			s.fail("the files of %s are stored while its job goes on", step.Name)
		}
	}
}

func (s *sim) checkStatus(step *simStep, status engine.Status) {
	switch {
	case status.Message == "":
		s.fail("promise 4: %s is %s and does not say why", step.Name, status.Phase)
	case len(status.Outputs.Artifacts) > 0 && !step.stored:
		s.fail("promise 4: %s has artifacts that are not in the store", step.Name)
	case status.Phase.Final():
		s.checkVerdict(step, status.Phase, status.Message)
	case status.Requeue <= 0:
		s.fail("promise 4: %s would never be advanced again", step.Name)
	case status.Phase == engine.Running && step.runningSince.IsZero() && !step.lends:
		s.fail("promise 4: %s is called running, and its job never ran", step.Name)
	}
}

// checkVerdict wants each verdict to name a cause, and that cause to be true.
func (s *sim) checkVerdict(step *simStep, phase engine.Phase, message string) {
	// What became of the files of a job that did not succeed is a remark, and not the cause.
	cause, _, _ := strings.Cut(message, "\nAlso, ")
	says := func(wanted engine.Phase, text string) bool { return phase == wanted && strings.Contains(cause, text) }
	past := func(since time.Time, limit time.Duration) bool {
		return !since.IsZero() && s.clock.Since(since)+2*maxSkew >= limit
	}
	exited := func(code int) bool { return step.exitCode != nil && *step.exitCode == code }
	var cluster *simCluster
	if r := step.record; r != nil && r.Cluster != nil {
		cluster = s.clusterWith(r.Cluster.UID)
	}
	var truthful bool
	switch {
	case phase == engine.Succeeded:
		truthful = exited(0) && (step.stored || !step.files) || step.sharing == prewarming
	case says(engine.Failed, "exit code 3"):
		truthful = exited(3)
	case !step.wanted(), step.forgotten:
		// Nobody hears this verdict, or nothing is left to tell the truth from.
		truthful = true
	case says(engine.Failed, "cancelled"):
		truthful = step.cancelled
	case says(engine.Failed, "jobTimeout"):
		truthful = past(step.runningSince, 20*time.Minute)
	case says(engine.Error, "startTimeout"), says(engine.Error, "could not begin"):
		truthful = past(step.began, time.Duration(spec.DefaultStartTimeout))
	case says(engine.Error, "the job was lost"):
		// A verdict that the sweep has saved is lost with its record, once the cluster is on its way.
		truthful = cluster.doomed || cluster.session() != step.record.Session || !cluster.up || cluster.dying() && step.recordDeleted
	case says(engine.Error, "was lost: for"):
		truthful = step.longestSilence >= unreachableTimeout
	case says(engine.Error, "outputs could not be fetched"):
		truthful = exited(0) &&
			(step.record.Stopping != nil || step.everStopping || past(cluster.logsFailingSince, job.OutputsTimeout) || !cluster.up)
	case says(engine.Error, "the store is down"), says(engine.Error, "the cluster lost the files"):
		truthful = step.moverFault
	case says(engine.Error, "the submitter ended before it had stored"):
		truthful = exited(0) && (step.moverFault || step.everStopping || !s.moverRuns(step))
	case says(engine.Error, "were not stored within"):
		truthful = exited(0) && past(step.runningSince, job.StoreTimeout)
	case says(engine.Error, "the submitter failed"):
		truthful = step.submitter == nil || step.submitter.quit
	case says(engine.Error, "deleted the step's record"), says(engine.Failed, "was stopped by somebody else"), says(engine.Failed,
		"ended before its job was submitted"),
		says(engine.Error, "JOB_SUPERVISOR_ACTOR_DIED"):
		truthful = step.recordDeleted
	}
	if step.everStopping = true; !truthful {
		s.fail("promise 4: %s is %s without cause: %s", step.Name, phase, message)
	}
}

func (s *sim) checkStop(step *simStep) {
	// A stop that arrives once the step stores its files finds a job that has ended.
	if s.note("job stopped", step.Name); step.wanted() && step.record.Active() && step.record.State != record.Storing && !step.recordDeleted {
		s.fail("promise 4: the job of %s was stopped while its step went on", step.Name)
	}
}

func (s *sim) checkSubmission(cluster *simCluster, step *simStep) {
	s.note("a job is submitted", step.Name, cluster.key)
	if step.ranOn != nil && !step.forgotten {
		s.fail("promise 3: the job of %s was submitted twice", step.Name)
	}
	step.ranOn, step.jobLost = cluster, false
	s.checkFresh(cluster, step)
	if !cluster.hadWorkers && (!step.early || step.pod) && step.sharing != onExisting {
		s.fail("promise 4: the job of %s was submitted to a cluster without its workers", step.Name)
	}
	if earlier := step.replaces; earlier != nil && earlier.jobGoesOn() && !earlier.meddled && !earlier.run.deleted {
		s.fail("the job of %s runs beside that of %s, which it retries", step.Name, earlier.Name)
	}
	if earlier := step.replaces; earlier != nil && s.mayStillStore(earlier) && !earlier.meddled && !earlier.run.deleted {
		s.fail("the job of %s starts while the outputs of %s, which it retries, may still be written", step.Name, earlier.Name)
	}
	if cluster.first == nil {
		cluster.first = step
	}
	if cluster.key.Namespace != step.run.Namespace || !step.mayShareWith(cluster.first) ||
		step.sharing != onExisting && raycluster.HeadContainer(cluster.object).Image != step.image {
		s.fail("promise 5: %s shares cluster %s with %s", step.Name, cluster.key, cluster.first.Name)
	}
	if strings.Contains(step.sharing, "maxJobs: 1") && !step.meddled && !cluster.dying() &&
		slices.ContainsFunc(s.steps, func(other *simStep) bool {
			return other != step && other.ranOn == cluster && other.jobGoesOn() && !other.meddled
		}) {
		s.fail("the job of %s exceeds maxJobs", step.Name)
	}
	needed := step.needs()
	for _, other := range s.steps {
		if other != step && other.ranOn == cluster && other.jobGoesOn() && !other.meddled {
			needed += other.needs()
		}
	}
	if step.needs() > 0 && needed > 3 && !step.meddled && !cluster.dying() {
		s.fail("with the job of %s, the jobs on cluster %s need %d CPUs of 3", step.Name, cluster.key, needed)
	}
}

func (step *simStep) needs() (cpus int) {
	if _, amount, found := strings.Cut(step.sharing, "needs: {cpu: "); found {
		cpus = int(amount[0] - '0')
	}
	return cpus
}

func (c *simCluster) dying() bool { return c.object.DeletionTimestamp != nil }

func (step *simStep) mayShareWith(other *simStep) bool {
	both := func(text string) (either, same bool) {
		a, b := strings.Contains(step.sharing, text), strings.Contains(other.sharing, text)
		return a || b, a == b
	}
	if existing, same := both(onExisting); existing || step == other {
		return same
	}
	dedicated, _ := both("scope: step")
	ownRun, _ := both("scope: run")
	_, sameJobs := both("maxJobs")
	_, sameClusters := both("maxClusters")
	sameSlots := sameJobs && sameClusters
	if ownRun || step.run.pool == "" {
		return !dedicated && sameSlots && step.run == other.run
	}
	return !dedicated && sameSlots && step.run.pool == other.run.pool
}

func (s *sim) lockOf(step *simStep) (sharing.Lock, bool) {
	for _, cluster := range s.clusters {
		if lock, found := sharing.LockOf(cluster.object, step.Holder); found && cluster.exists() {
			return lock, true
		}
	}
	return sharing.Lock{}, false
}

func (s *sim) hasLock(step *simStep) bool {
	_, found := s.lockOf(step)
	return found
}

func (s *sim) holdsLock(step *simStep) bool {
	return slices.ContainsFunc(s.clusters, func(cluster *simCluster) bool {
		lock, found := sharing.LockOf(cluster.object, step.Holder)
		return found && lock.Held() && cluster.exists()
	})
}

// checkState runs after each action. A job that nothing leads to would run for as long as others hold its cluster.
func (s *sim) checkState() {
	for _, step := range s.steps {
		switch {
		case !step.jobGoesOn():
		case step.record.Verdict != nil:
			s.fail("promise 2: the job of %s goes on after its verdict", step.Name)
		case step.sharing != onExisting && !step.meddled && !s.holdsLock(step) && !step.ranOn.dying():
			s.fail("promise 2: the job of %s goes on without a lock", step.Name)
		}
	}
	if s.broken != "" && s.depth == 0 {
		s.Fatal(s.broken)
	}
}

// leftover names something that should not be there once all runs have finished, or have been deleted.
func (s *sim) leftover(deleted bool) string {
	for _, step := range s.steps {
		if step.jobGoesOn() {
			return "the job of " + step.Name
		}
	}
	for _, cluster := range s.clusters {
		if cluster.exists() && cluster.key.Name != handMadeName {
			return fmt.Sprint("cluster ", cluster.key, cluster.object.Annotations)
		}
	}
	for _, run := range memkube.All[*metav1.PartialObjectMetadata](s.api.Snapshot) {
		if len(run.Finalizers) > 0 {
			return "the finalizer of " + run.Name
		}
	}
	for _, stored := range memkube.All[*corev1.ConfigMap](s.api.Snapshot) {
		if deleted && stored.Name != config.ConfigMapName || stored.Labels[record.StateLabel] == record.Open {
			return "record " + stored.Name
		}
	}
	for _, rayJob := range memkube.All[*rayv1.RayJob](s.api.Snapshot) {
		if deleted || !submitterpod.RayJobEnded(rayJob) {
			return "RayJob " + rayJob.Name
		}
	}
	return ""
}
