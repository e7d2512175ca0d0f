package inspect

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/executor/internal/submitterpod"
	"github.com/rayshare/rayshare/internal/ray/raystate"
	"github.com/rayshare/rayshare/sharing"
)

// progress is what a record says about how far a step has come before its job runs.
type progress struct {
	state                        record.State
	queued, early, usesPod, lent bool
	// stopping is why the step is being ended, and doing what its job does.
	stopping, doing, needs string
}

func progressOf(r *record.Record) progress {
	p := progress{state: r.State, queued: !r.QueuedSince.IsZero(), early: r.Early(), usesPod: r.UsesPod(), lent: r.Lent, doing: r.Doing()}
	if p.needs = r.Step.Sharing.Needs.Amounts().String(); r.Stopping != nil {
		p.stopping = r.Stopping.Message
	}
	return p
}

// WaitReasons says what steps wait for, to somebody who does not drive them. A record does not hold the
// reason, since each change of it would be a write for every step of a fan-out.
//
// It changes nothing, and asks the API server once for what steps have in common. So make a new one for each look.
type WaitReasons struct {
	clusters   *raycluster.Manager
	ofClusters map[awaitedCluster]string
	submitters map[types.UID]submitterList
	demands    map[types.UID]raystate.Demand
}

type awaitedCluster struct {
	ref      sharing.ClusterRef
	headOnly bool
}

type submitterList struct {
	pods []corev1.Pod
	err  error
}

// NewWaitReasons returns reasons that are read with options.Client.
func NewWaitReasons(options engine.Options) *WaitReasons {
	options.Cached = warningsOnce{Reader: options.Client, read: map[string][]corev1.Event{}}
	return &WaitReasons{
		clusters: raycluster.NewManager(&options), ofClusters: map[awaitedCluster]string{},
		submitters: map[types.UID]submitterList{}, demands: map[types.UID]raystate.Demand{},
	}
}

// OfStep returns what a pending step waits for, in the words of its own message.
func (w *WaitReasons) OfStep(ctx context.Context, step StoredStep) string {
	switch p := step.progress; {
	case p.state == record.Stopping:
		return "the step is being ended: " + p.stopping
	case p.state == record.Storing:
		return "the job has ended, and its log is being stored"
	case p.state == record.Queued && p.queued && p.needs != "":
		return "waiting for " + p.needs + " (sharing.needs) on its cluster"
	case p.state == record.Queued && p.queued:
		return "waiting for a job slot on its cluster"
	case p.state == record.Queued:
		return "waiting to get a cluster; if that lasts, the step's own message says why"
	case p.state == record.Locked:
		if reason := w.ofCluster(ctx, awaitedCluster{step.Cluster, p.early}); reason != "" {
			return reason
		}
		if p.queued {
			return "waiting for its turn: the head of cluster " + step.Cluster.Name + " runs as many jobs as fit into its memory"
		}
		return "waiting for the dashboard of cluster " + step.Cluster.Name
	case p.state == record.Bound && p.usesPod:
		return w.ofSubmitter(ctx, step)
	case p.state == record.Bound:
		return "submitting the job to cluster " + step.Cluster.Name
	default:
		reason := p.doing
		if !p.early {
			return reason
		}
		if workers := w.OfCluster(ctx, step.Cluster); workers != "" {
			reason += "; still " + workers
		}
		return reason
	}
}

// OfJob says where a step's job runs, and what of it Ray cannot place.
func (w *WaitReasons) OfJob(ctx context.Context, step StoredStep) string {
	if step.progress.state != record.Running {
		return w.OfStep(ctx, step)
	} else if step.progress.lent {
		return step.progress.doing
	}
	reason := step.progress.doing
	stall, err := w.stallOf(ctx, step)
	if why := cmp.Or(reasonIn(err), stall.Reason); why != "" {
		reason += "; " + why
	}
	return reason
}

func (w *WaitReasons) stallOf(ctx context.Context, step StoredStep) (stall raystate.Stall, err error) {
	cluster, err := sharing.Read(ctx, w.clusters.Client, step.Cluster)
	if err != nil {
		return stall, err
	}
	ray, err := w.clusters.Ray(ctx, cluster)
	demand, known := w.demands[cluster.UID]
	// Only what two looks find counts as waiting.
	for i := 0; i < 2 && !known && err == nil; i++ {
		demand, err = raystate.ReadDemand(ctx, ray, demand)
	}
	if w.demands[cluster.UID] = demand; err != nil {
		return stall, err
	}
	job, err := ray.Job(ctx, step.Job)
	return demand.StallOf(job, cluster), err
}

// OfCluster returns what keeps a cluster from being ready, or "".
func (w *WaitReasons) OfCluster(ctx context.Context, ref sharing.ClusterRef) string {
	return w.ofCluster(ctx, awaitedCluster{ref: ref})
}

func (w *WaitReasons) ofCluster(ctx context.Context, awaited awaitedCluster) string {
	if reason, known := w.ofClusters[awaited]; known {
		return reason
	}
	cluster, err := sharing.Read(ctx, w.clusters.Client, awaited.ref)
	if errors.Is(err, sharing.ErrGone) {
		err = result.WaitFor("a cluster in place of %s, which was deleted", awaited.ref.Name)
	}
	if err == nil {
		err = w.clusters.AwaitAdmission(ctx, cluster)
	}
	if err == nil {
		err = w.clusters.AwaitPods(ctx, cluster, awaited.headOnly)
	}
	w.ofClusters[awaited] = reasonIn(err)
	return w.ofClusters[awaited]
}

func (w *WaitReasons) ofSubmitter(ctx context.Context, step StoredStep) string {
	list, known := w.submitters[step.Run.UID]
	if !known {
		var pods corev1.PodList
		list.err = w.clusters.Client.List(ctx, &pods, client.InNamespace(step.Run.Namespace),
			client.MatchingLabels{raycluster.WatchLabel: string(step.Run.UID)},
			client.MatchingFields{"status.phase": string(corev1.PodPending)})
		list.pods = pods.Items
		w.submitters[step.Run.UID] = list
	}
	if list.err != nil {
		return reasonIn(list.err)
	}
	rayJob := &rayv1.RayJob{ObjectMeta: metav1.ObjectMeta{Namespace: step.Run.Namespace, Name: step.Job}}
	rayJob.CreationTimestamp.Time = step.Created.Truncate(time.Second)
	own := slices.DeleteFunc(slices.Clone(list.pods), func(pod corev1.Pod) bool { return pod.Labels[submitterpod.JobLabel] != step.Job })
	return reasonIn(submitterpod.Await(ctx, w.clusters, rayJob, own, step.Created))
}

func reasonIn(err error) string {
	switch {
	case err == nil:
		return ""
	case result.Is[*result.Wait](err), result.Is[*result.End](err):
		return err.Error()
	}
	return "what it waits for cannot be read: " + err.Error()
}

// warningsOnce lists a namespace's Events once, and only the warnings, as a runner's watch has them.
type warningsOnce struct {
	client.Reader
	read map[string][]corev1.Event
}

func (r warningsOnce) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	events, areEvents := list.(*corev1.EventList)
	if !areEvents {
		return r.Reader.List(ctx, list, options...)
	}
	namespace := new(client.ListOptions).ApplyOptions(options).Namespace
	var known bool
	if events.Items, known = r.read[namespace]; known {
		return nil
	}
	err := r.Reader.List(ctx, events, client.InNamespace(namespace), client.MatchingFields{"type": corev1.EventTypeWarning})
	r.read[namespace] = events.Items
	return err
}
