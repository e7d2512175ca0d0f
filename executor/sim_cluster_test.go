package executor

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/config"
	"github.com/rayshare/rayshare/executor/internal/job"
	"github.com/rayshare/rayshare/executor/internal/submitterpod"
	"github.com/rayshare/rayshare/internal/kuberay"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/ray/raytest"
	"github.com/rayshare/rayshare/internal/submitter"
	"github.com/rayshare/rayshare/internal/testenv/memkube"
	"github.com/rayshare/rayshare/sharing"
)

const handMadeName = "standing"

type outage int

const (
	noOutage outage = iota
	dashboardOutage
	logsOutage
)

// simCluster is a RayCluster and its Ray.
type simCluster struct {
	sim *sim
	key client.ObjectKey
	// object is as it was last written.
	object *rayv1.RayCluster
	ray    *raytest.Ray
	// headPod is the pod that there is or will be, which the cluster's status may not know yet.
	headPod          string
	heads            int
	up, gone, doomed bool
	// hadWorkers is set once no quota has stood in their way, and until they are dropped.
	hadWorkers bool
	outage     outage
	// logsFailingSince is when the last outage of the logs began.
	logsFailingSince time.Time
	accepted         int
	stopAsked        map[string]bool
	first            *simStep
	agent            simAgent
}

func (c *simCluster) exists() bool { return !c.gone }

// wantedWorkers is what the spec asks for now.
func (c *simCluster) wantedWorkers() int32 {
	if groups := c.object.Spec.WorkerGroupSpecs; len(groups) > 0 {
		return *groups[0].Replicas
	}
	return 1
}

func (c *simCluster) answers() bool { return c != nil && c.up && c.outage != dashboardOutage }

func (c *simCluster) session() string {
	if c == nil {
		return ""
	}
	return fmt.Sprint(c.object.UID, "/", c.heads)
}

func (s *sim) clusterAt(host string) *simCluster {
	for _, cluster := range s.clusters {
		if cluster.exists() && cluster.key.Name+"."+cluster.key.Namespace == host {
			return cluster
		}
	}
	return nil
}

func (s *sim) clusterWith(uid types.UID) *simCluster {
	return s.clusters[slices.IndexFunc(s.clusters, func(c *simCluster) bool { return c.object.UID == uid })]
}

func (s *sim) stepOf(job string) *simStep {
	return s.steps[slices.IndexFunc(s.steps, func(step *simStep) bool { return jobID(step.Step) == strings.TrimPrefix(job, commandsPrefix) })]
}

func (c *simCluster) serve(request *http.Request) *http.Response {
	recorder := httptest.NewRecorder()
	if request.URL.Path == "/api/version" {
		// Sessions differ between clusters too.
		_, _ = fmt.Fprintf(recorder, `{"session_name": %q}`, c.session())
		return recorder.Result()
	}
	if folder, isStop := strings.CutSuffix(request.URL.Path, "/stop"); isStop {
		c.sim.checkStop(c.sim.stepOf(path.Base(folder)))
		c.stopAsked[path.Base(folder)] = true
	}
	if folder, isRelease := strings.CutSuffix(request.URL.Path, "/release"); isRelease {
		c.sim.checkRemoval(c.sim.stepOf(path.Base(folder)))
	}
	if c.serveAgent(recorder, request) {
		return recorder.Result()
	}
	c.ray.ServeHTTP(recorder, request)
	if request.Method == http.MethodPost {
		for _, submission := range c.ray.Accepted()[c.accepted:] {
			switch c.accepted++; {
			case submission.ID == job.WarmUpID:
				c.sim.note("a head is warmed up")
			case submission.Metadata[submitter.FenceKey] != "":
				c.sim.note("job fenced off")
			case submission.Metadata[ray.KillsKey] != "":
				c.sim.note("pending job to be killed")
				c.sim.checkStop(c.sim.stepOf(submission.Metadata[ray.KillsKey]))
			default:
				c.sim.checkSubmission(c, c.sim.stepOf(submission.ID))
			}
		}
	}
	return recorder.Result()
}

// RoundTrip takes a submitter pod's requests.
func (c *simCluster) RoundTrip(request *http.Request) (*http.Response, error) {
	if !c.answers() {
		return nil, errUnreachable
	}
	return c.serve(request), nil
}

// jobStatus is that of the step's own job, or "" if it has none or has lost it.
func (step *simStep) jobStatus() ray.Status {
	if step.ranOn == nil || !step.ranOn.up || step.jobLost {
		return ""
	}
	return step.ranOn.ray.Status(step.job())
}

// jobGoesOn reports whether the job runs or may. A stop does not keep a pending job from starting.
func (step *simStep) jobGoesOn() bool {
	status := step.jobStatus()
	return status != "" && !status.Ended()
}

func (s *sim) runJob() {
	if step := pick(s, s.steps, (*simStep).jobGoesOn); step != nil {
		s.moveJob(step)
	}
}

func (s *sim) moveJob(step *simStep) {
	if step.jobGoesOn() && !s.rarely(3, "the killer is slow") {
		step.ranOn.ray.RunKills()
	}
	switch id := step.job(); {
	case !step.jobGoesOn():
	case step.ranOn.stopAsked[id]:
		// Only a kill ends it if what it asks for never comes.
		if s.rarely(3, "placed") {
			s.note("a job starts, and takes its stop", step.Name)
			step.ranOn.ray.Update(id, func(job *ray.Job) { job.Status = ray.Stopped })
		}
	case step.jobStatus() == ray.Pending:
		s.note("a job starts", step.Name)
		step.runningSince = s.clock.Now()
		step.ranOn.ray.Run(id, "working\n")
		s.leaveSomething(step)
	case step.lends:
	case s.calm || s.rarely(2, "exits"):
		step.exitCode = new(3 * s.below(2, "exit code"))
		s.note("a job exits", step.Name, *step.exitCode)
		step.ranOn.ray.Exit(id, *step.exitCode)
	}
}

func (s *sim) restartHead() {
	cluster := pick(s, s.clusters, func(c *simCluster) bool { return c.up })
	if cluster == nil {
		return
	}
	s.note("a head restarts", cluster.key)
	s.stopRay(cluster)
	if s.below(2, "evicted") == 1 {
		s.must(s.api.Delete(s.ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: cluster.key.Namespace, Name: cluster.headPod}}))
		cluster.headPod = ""
	}
}

func (s *sim) stopRay(cluster *simCluster) {
	cluster.up, cluster.heads = false, cluster.heads+1
	cluster.ray.Restart()
	clear(cluster.stopAsked)
	cluster.agent = simAgent{visits: map[*simStep]string{}}
	for _, step := range s.steps {
		step.jobLost = step.jobLost || step.ranOn == cluster
	}
}

func (s *sim) toggleOutage() {
	if cluster := pick(s, s.clusters, (*simCluster).exists); cluster != nil && s.below(3, "of Ray") > 0 {
		if cluster.outage != noOutage {
			cluster.outage = noOutage
		} else if cluster.outage = pick(s, []outage{dashboardOutage, logsOutage}, nil); cluster.logsFailingSince.IsZero() {
			cluster.logsFailingSince = s.clock.Now()
		}
		s.note("a dashboard's outage begins or ends", cluster.key, cluster.outage)
		return
	}
	p := pick(s, s.processes(), nil)
	p.cutOff = !p.cutOff
	s.note("the API server's outage begins or ends", p.cutOff)
}

func (s *sim) touchClusters() {
	for _, cluster := range memkube.All[*rayv1.RayCluster](s.api.Snapshot) {
		s.must(s.api.Update(s.ctx, cluster.DeepCopy()))
	}
}

// runKubernetes is one pass of KubeRay, the kubelet and the garbage collector.
func (s *sim) runKubernetes() {
	s.note("Kubernetes works")
	for _, cluster := range s.clusters {
		if cluster.exists() && !s.rarely(5, "slow") {
			s.runCluster(cluster)
		}
	}
	runs := memkube.All[*metav1.PartialObjectMetadata](s.api.Snapshot)
	ownerGone := func(owner metav1.OwnerReference) bool {
		if owner.Kind == "RayCluster" {
			return s.clusterWith(owner.UID).gone
		}
		return !slices.ContainsFunc(runs, func(run *metav1.PartialObjectMetadata) bool { return run.UID == owner.UID })
	}
	for _, record := range memkube.All[*corev1.ConfigMap](s.api.Snapshot) {
		if record.Name != config.ConfigMapName && ownerGone(record.OwnerReferences[0]) {
			s.must(s.api.Delete(s.ctx, record))
		}
	}
	for _, rayJob := range memkube.All[*rayv1.RayJob](s.api.Snapshot) {
		s.runRayJob(rayJob.DeepCopy(), ownerGone)
	}
	for _, step := range s.steps {
		if pod := step.submitter; pod != nil && s.orphaned(pod) && !s.rarely(2, "lingers") {
			s.must(s.api.Delete(s.ctx, pod.Pod))
			step.submitter = nil
		}
	}
}

// orphaned holds also if a late request has created another RayJob of the same name.
func (s *sim) orphaned(pod *simSubmitter) bool {
	var rayJob rayv1.RayJob
	return s.api.Get(s.ctx, client.ObjectKeyFromObject(pod.Pod), &rayJob) != nil || rayJob.UID != pod.owner
}

func (s *sim) runCluster(cluster *simCluster) {
	object := cluster.object.DeepCopy()
	head := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: object.Namespace, Name: cluster.headPod}}
	switch {
	case object.DeletionTimestamp != nil:
		s.stopRay(cluster)
		s.must(client.IgnoreNotFound(s.api.Delete(s.ctx, head)))
		object.Finalizers = nil
		s.must(s.api.Update(s.ctx, object))
		return
	case cluster.up:
	case s.depth > 1:
		// A head takes longer to start than a submitter from one call to its next.
		return
	default:
		if cluster.up = true; cluster.headPod == "" {
			head.Name = fmt.Sprintf("head-%s-%d", object.UID, cluster.heads)
			cluster.headPod, head.Status.Phase = head.Name, corev1.PodRunning
			head.Labels = map[string]string{kuberay.NameLabel: object.Name}
			head.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(object, rayv1.GroupVersion.WithKind("RayCluster"))}
			s.must(s.api.Create(s.ctx, head))
		}
	}
	if (object.Status.Head.PodName != cluster.headPod || !cluster.hadWorkers) && !s.rarely(4, "status lags") {
		wanted := cluster.wantedWorkers()
		conditions := []metav1.Condition{{Type: string(rayv1.HeadPodReady), Status: metav1.ConditionTrue}}
		// KubeRay counts only the pods that exist.
		if sharing.Provisioned(object) || !s.rarely(4, "workers lag") {
			conditions = append(conditions, metav1.Condition{Type: string(rayv1.RayClusterProvisioned), Status: metav1.ConditionTrue})
			cluster.hadWorkers = cluster.hadWorkers || wanted > 0 && !s.rarely(4, "over quota")
		}
		if cluster.hadWorkers {
			object.Status.ReadyWorkerReplicas = 1
		} else if wanted > 0 || !s.rarely(2, "a dropped worker lingers") {
			object.Status.ReadyWorkerReplicas = 0
		}
		if object.Status.DesiredWorkerReplicas = wanted; len(conditions) > 1 && wanted > 0 && !cluster.hadWorkers {
			s.note("a quota refuses workers", cluster.key)
			conditions = append(conditions,
				metav1.Condition{Type: string(rayv1.RayClusterReplicaFailure), Status: metav1.ConditionTrue, Message: "exceeded quota"})
		}
		if object.Status.StateTransitionTimes == nil && cluster.hadWorkers {
			object.Status.StateTransitionTimes = map[rayv1.ClusterState]*metav1.Time{rayv1.Ready: {Time: s.clock.Now()}}
		}
		object.Status.Head, object.Status.Conditions = rayv1.HeadInfo{PodName: cluster.headPod, PodIP: "10.0.0.1"}, conditions
		s.must(s.api.Update(s.ctx, object))
	}
}

func (s *sim) runRayJob(rayJob *rayv1.RayJob, ownerGone func(metav1.OwnerReference) bool) {
	step, owners, status := s.stepOf(rayJob.Name), len(rayJob.OwnerReferences), &rayJob.Status.JobDeploymentStatus
	switch rayJob.OwnerReferences = slices.DeleteFunc(rayJob.OwnerReferences, ownerGone); {
	case len(rayJob.OwnerReferences) == 0:
		s.must(s.api.Delete(s.ctx, rayJob))
		return
	case len(rayJob.OwnerReferences) < owners:
	case submitterpod.RayJobEnded(rayJob):
		return
	case step.jobStatus().Ended():
		*status = rayv1.JobDeploymentStatusComplete
	// A submitter that follows a job exits when Ray forgets it.
	case rayJob.Spec.ActiveDeadlineSeconds != nil, step.submitter != nil && (step.submitter.quit || step.submitter.done && step.jobLost):
		*status = rayv1.JobDeploymentStatusFailed
	case step.submitter == nil:
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: rayJob.Namespace, Name: rayJob.Name,
			Labels: rayJob.Spec.SubmitterPodTemplate.Labels}}
		pod.Status.Phase = corev1.PodPending
		s.must(s.api.Create(s.ctx, pod))
		step.submitter = &simSubmitter{Pod: pod, owner: rayJob.UID, host: rayJob.Spec.ClusterSelector[kuberay.NameLabel] + "." + rayJob.Namespace}
		return
	default:
		return
	}
	s.must(s.api.Update(s.ctx, rayJob))
}

// simSubmitter takes the turns of submitter.Pod's loop one call at a time.
type simSubmitter struct {
	*corev1.Pod
	owner types.UID
	host  string
	order *submitter.Submission
	// cleared is the session that it has found the job missing from.
	cleared    string
	done, quit bool
	// With artifacts, it goes on once it is done: it fetches the outputs, stores them, and exits.
	fetched, exited bool
}

func (s *sim) runSubmitter() {
	if step := pick(s, s.steps,
		func(step *simStep) bool { return step.submitter != nil && (!step.submitter.done || step.moving()) }); step != nil {
		for range s.between(1, 3, "turns") {
			s.moveSubmitter(step)
		}
	}
}

func (s *sim) moveSubmitter(step *simStep) {
	pod := step.submitter
	if step.moving() {
		s.moveFiles(step)
	}
	if pod == nil || pod.done {
		return
	}
	s.note("a submitter pod works", step.Name)
	cluster := s.clusterAt(pod.host)
	dashboard := ray.Client{URL: "http://ray", HTTP: &http.Client{Transport: cluster}}
	switch {
	case pod.order == nil:
		pod.quit = json.Unmarshal([]byte(s.mountedSubmission(pod)), &pod.order) != nil
	case step.files && !cluster.answers() && s.mountedSubmission(pod) == "":
		pod.done = true
		s.exitMover(step, `"problem": "the cluster lost the files"`)
		return
	case step.files && step.ranOn == nil && s.rarely(12, "an input fails"):
		pod.done, pod.quit = true, true
		s.exitMover(step, `"unsent": true, "problem": "the store is down"`)
	case pod.cleared == "" || pod.cleared != cluster.session():
		_, err := submitter.Find(s.ctx, dashboard, pod.order.Job.ID, pod.order.Session)
		if pod.done, pod.quit = err == nil, errors.Is(err, submitter.ErrSessionChanged); errors.Is(err, ray.ErrNotFound) {
			pod.cleared = cluster.session()
		}
	default:
		pod.cleared, pod.done = "", dashboard.Submit(s.ctx, pod.order.Job) == nil
	}
	// The kubelet reports a running container only after a while.
	if pod.done = pod.done || pod.quit; pod.Status.Phase == corev1.PodPending && !s.rarely(2, "status lags") {
		pod.Status.Phase = corev1.PodRunning
		s.must(s.api.Update(s.ctx, pod.Pod))
	}
}

func (s *sim) mountedSubmission(pod *simSubmitter) string {
	var mounted corev1.ConfigMap
	s.must(client.IgnoreNotFound(s.api.Get(s.ctx, client.ObjectKeyFromObject(pod.Pod), &mounted)))
	return mounted.Data[submitter.SubmissionFile]
}

// makeClusterByHand copies rayshare's label too, as people do who start from its manifest.
func (s *sim) makeClusterByHand(namespace string) {
	s.must(client.IgnoreAlreadyExists(s.api.Create(s.ctx, &rayv1.RayCluster{ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: handMadeName, Labels: map[string]string{sharing.ManagedByLabel: sharing.ManagedBy},
	}, Spec: rayv1.RayClusterSpec{HeadGroupSpec: rayv1.HeadGroupSpec{Template: corev1.PodTemplateSpec{
		Spec: corev1.PodSpec{InitContainers: []corev1.Container{{Name: "rayshare-node"}}},
	}}}})))
}

// meddle is somebody with kubectl. They take only one thing from a step, and leave the cluster of a
// step that has lost its record: without both, nothing can know that the job has run.
func (s *sim) meddle() {
	step := pick(s, s.steps, func(step *simStep) bool {
		return step.record != nil && !step.record.Bound.IsZero() && !step.meddled
	})
	if step == nil {
		return
	}
	cluster, lock := s.clusterWith(step.record.Cluster.UID), "lock.rayshare.dev/"+step.Holder.ID()
	object := cluster.object.DeepCopy()
	switch what := s.below(4, "what"); {
	case cluster.gone:
	case what == 0:
		s.note("somebody deletes a record", step.Name)
		step.meddled, step.recordDeleted = true, true
		step.run.killSecondDriver()
		s.must(client.IgnoreNotFound(s.api.Delete(s.ctx, &corev1.ConfigMap{ObjectMeta: submitterpod.RayJobStub(step.record).ObjectMeta})))
	case step.sharing == onExisting:
	case what == 1:
		s.note("somebody deletes a cluster", cluster.key)
		cluster.doomed = true
		s.must(s.api.Delete(s.ctx, object, client.PropagationPolicy(metav1.DeletePropagationForeground)))
	default:
		s.note("somebody removes or damages a lock", step.Name, what)
		if delete(object.Annotations, lock); what == 2 {
			object.Annotations[lock] = "garbage"
		}
		step.meddled = true
		s.must(s.api.Update(s.ctx, object))
	}
}

// removeGarbageLocks does what the sweep asks of people.
func (s *sim) removeGarbageLocks() {
	for _, cluster := range memkube.All[*rayv1.RayCluster](s.api.Snapshot) {
		cleaned := cluster.DeepCopy()
		for name, value := range cluster.Annotations {
			if value == "garbage" {
				delete(cleaned.Annotations, name)
			}
		}
		s.must(s.api.Update(s.ctx, cleaned))
	}
}
