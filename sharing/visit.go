package sharing

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

const (
	visitPrefix  = "visit.rayshare.dev/"
	visitVersion = 1
	// retiredForAnnotation says in words why a cluster was found unfit.
	retiredForAnnotation = "rayshare.dev/retired-for"
	// uncleanAnnotation names something that a run may have left, and that could not be removed when it ended.
	uncleanAnnotation = "rayshare.dev/unclean"
)

// Visit says that a run may have left something on a cluster. It is stored as JSON in an annotation on the cluster.
// Unlike a lock, it does not keep the cluster.
type Visit struct {
	Version int       `json:"version"`
	Run     types.UID `json:"run"`
	// Holder stands for the whole run.
	Holder Holder    `json:"holder"`
	Begun  time.Time `json:"begun,omitzero"`
	// Keeps is set if nothing is to be removed when the run ends.
	Keeps bool `json:"keeps,omitempty"`
	// KeepPaths outlast the run.
	KeepPaths []string `json:"keepPaths,omitempty"`
	// ImagesChecked is set once the cluster is known to have the images that a fresh one would.
	ImagesChecked bool `json:"imagesChecked,omitempty"`
	// Ended is set once the run is over. No job starts on the cluster then, until the visit is gone.
	Ended time.Time `json:"ended,omitzero"`
}

// ID is what the node agent calls the run. A run that is retried after its end has another.
func (v Visit) ID() string {
	return string(v.Run) + "-" + strconv.FormatInt(max(v.Begun.UnixMilli(), 0), 36)
}

// Visits returns the readable visits on cluster that have not ended, and those that have, in a fixed order.
func Visits(cluster *rayv1.RayCluster) (open, ended []Visit) {
	for name := range cluster.Annotations {
		if run, isVisit := strings.CutPrefix(name, visitPrefix); isVisit {
			if visit, found := VisitOf(cluster, types.UID(run)); found && visit.Ended.IsZero() {
				open = append(open, visit)
			} else if found {
				ended = append(ended, visit)
			}
		}
	}
	byRun := func(a, b Visit) int { return cmp.Compare(a.Run, b.Run) }
	slices.SortFunc(open, byRun)
	slices.SortFunc(ended, byRun)
	return open, ended
}

// VisitOf returns a run's visit on cluster, if it has a readable one.
func VisitOf(cluster *rayv1.RayCluster, run types.UID) (Visit, bool) {
	var visit Visit
	if json.Unmarshal([]byte(cluster.Annotations[visitPrefix+string(run)]), &visit) != nil || visit.Version != visitVersion || visit.Run != run {
		return Visit{}, false
	}
	return visit, true
}

func putVisit(cluster *rayv1.RayCluster, visit Visit) {
	visit.Version = visitVersion
	value, _ := json.Marshal(visit) //nolint:errchkjson // only a year past 9999 fails
	metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, visitPrefix+string(visit.Run), string(value))
}

// NoteVisit begins a run's visit or brings it up to date, unless its last has ended and is still there. It returns the cluster as it is then.
func (p *Pool) NoteVisit(ctx context.Context, ref ClusterRef, visit Visit) (*rayv1.RayCluster, error) {
	return p.edit(ctx, ref, func(cluster *rayv1.RayCluster) error {
		if stored, _ := VisitOf(cluster, visit.Run); stored.Ended.IsZero() {
			visit.Begun = cmp.Or(stored.Begun, p.clock.Now().UTC().Truncate(time.Millisecond))
			visit.ImagesChecked = visit.ImagesChecked || stored.ImagesChecked && stored.Holder == visit.Holder
			putVisit(cluster, visit)
		}
		return nil
	})
}

// EndVisit notes that the run of a visit is over, unless it has been retried.
func (p *Pool) EndVisit(ctx context.Context, ref ClusterRef, over Visit) error {
	return p.editIfPresent(ctx, ref, func(cluster *rayv1.RayCluster) {
		switch visit, found := VisitOf(cluster, over.Run); {
		case !found || !visit.Ended.IsZero() || visit.Holder != over.Holder:
		case visit.Keeps:
			delete(cluster.Annotations, visitPrefix+string(visit.Run))
		default:
			visit.Ended = p.clock.Now().UTC().Truncate(time.Millisecond)
			putVisit(cluster, visit)
		}
	})
}

// CloseVisits removes visits that have ended. unclean names what could not be cleared. It may yet go with another
// run, if there is one; otherwise the cluster is retired.
func (p *Pool) CloseVisits(ctx context.Context, ref ClusterRef, ended []Visit, unclean string) (*rayv1.RayCluster, error) {
	return p.edit(ctx, ref, func(cluster *rayv1.RayCluster) error {
		closed := 0
		for _, visit := range ended {
			if stored, found := VisitOf(cluster, visit.Run); found && stored.Ended.Equal(visit.Ended) {
				delete(cluster.Annotations, visitPrefix+string(visit.Run))
				closed++
			}
		}
		// If somebody else has closed any, theirs may be the later word.
		if unclean == "" && closed == len(ended) {
			delete(cluster.Annotations, uncleanAnnotation)
		}
		if unclean != "" && closed > 0 {
			metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, uncleanAnnotation, unclean)
			if open, later := Visits(cluster); len(open)+len(later) == 0 {
				retireUnfit(cluster, RetiredUsed, unclean)
			}
		}
		return nil
	})
}

// Unclean names something that an ended run may have left on cluster, as of the last run's end.
func Unclean(cluster *rayv1.RayCluster) string { return cluster.Annotations[uncleanAnnotation] }

// RetiredFor says why a cluster was found unfit, if it was.
func RetiredFor(cluster *rayv1.RayCluster) string { return cluster.Annotations[retiredForAnnotation] }

// RetireUnfit keeps the steps off a cluster that have not begun their jobs, and says why.
func (p *Pool) RetireUnfit(ctx context.Context, ref ClusterRef, how Retirement, why string) error {
	return p.editIfPresent(ctx, ref, func(cluster *rayv1.RayCluster) { retireUnfit(cluster, how, why) })
}

func retireUnfit(cluster *rayv1.RayCluster, how Retirement, why string) {
	if Retired(cluster) == "" || how != RetiredUsed {
		metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, retiredAnnotation, string(how))
	}
	metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, retiredForAnnotation, cmp.Or(RetiredFor(cluster), why))
}

// HoldsLeftovers reports whether a run could still get at what it has left on cluster.
func HoldsLeftovers(cluster *rayv1.RayCluster) bool {
	return cluster.DeletionTimestamp == nil && !ptr.Deref(cluster.Spec.Suspend, false) && (Retired(cluster) == "" || Retired(cluster) == RetiredUsed)
}

// Visited returns the clusters of a key on which a run has a visit, as the cache has them and with the oldest first.
func (p *Pool) Visited(ctx context.Context, namespace string, key Key, run types.UID) ([]*rayv1.RayCluster, error) {
	known, err := listClusters(ctx, p.cached, namespace, key.selector())
	return slices.DeleteFunc(slices.SortedFunc(maps.Values(known), oldestFirst), func(cluster *rayv1.RayCluster) bool {
		_, found := VisitOf(cluster, run)
		return !found
	}), err
}

// holdForLeftovers locks an unused cluster for the runs that have left something there. It returns an outcome if the cluster is to stay as it is.
func (s Sweeper) holdForLeftovers(ctx context.Context, cluster *rayv1.RayCluster) (*Outcome, error) {
	if open, _ := Visits(cluster); len(open) == 0 || !HoldsLeftovers(cluster) || !HeadReady(cluster) {
		return nil, nil
	}
	now := s.Pool.clock.Now()
	leavers, err := s.Auditor.Leavers(ctx, cluster)
	if err != nil {
		return &Outcome{Reason: "could not check that no run has left something there", Recheck: now.Add(5 * time.Second)}, err
	} else if len(leavers) == 0 {
		return nil, nil
	}
	if !s.DryRun {
		err = s.Pool.editIfPresent(ctx, RefTo(cluster), func(cluster *rayv1.RayCluster) {
			for _, visit := range leavers {
				putLock(cluster, Lock{Holder: visit.Holder, Run: visit.Run, Acquired: now, Expires: now.Add(s.Pool.lifetime)}.For(ForLeftovers))
			}
		})
	}
	return &Outcome{Reason: "run " + leavers[0].Holder.Name + " has left something there", Recheck: now.Add(5 * time.Second)}, err
}
