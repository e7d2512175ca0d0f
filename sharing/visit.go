package sharing

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/rayshare/rayshare/internal/kuberay"
)

const (
	visitPrefix  = "visit.rayshare.dev/"
	visitVersion = 1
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
	if json.Unmarshal([]byte(cluster.Annotations[visitPrefix+string(run)]), &visit) != nil || visit.Version != visitVersion ||
		visit.Run != run {
		return Visit{}, false
	}
	return visit, true
}

func putVisit(cluster *rayv1.RayCluster, visit Visit) {
	visit.Version = visitVersion
	value, _ := json.Marshal(visit) //nolint:errchkjson // only a year past 9999 fails
	metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, visitPrefix+string(visit.Run), string(value))
}

// Begin puts the visit on a cluster or brings it up to date, unless its run's last has ended and is still there.
func (v Visit) Begin(cluster *rayv1.RayCluster, now time.Time) {
	if stored, _ := VisitOf(cluster, v.Run); stored.Ended.IsZero() {
		v.Begun = cmp.Or(stored.Begun, now.UTC().Truncate(time.Millisecond))
		v.ImagesChecked = v.ImagesChecked || stored.ImagesChecked && stored.Holder == v.Holder
		putVisit(cluster, v)
	}
}

// End notes that the visit's run is over, unless that has been retried.
func (v Visit) End(cluster *rayv1.RayCluster, now time.Time) {
	switch stored, found := VisitOf(cluster, v.Run); {
	case !found || !stored.Ended.IsZero() || stored.Holder != v.Holder:
	case stored.Keeps:
		delete(cluster.Annotations, visitPrefix+string(v.Run))
	default:
		stored.Ended = now.UTC().Truncate(time.Millisecond)
		putVisit(cluster, stored)
	}
}

// CloseVisits removes visits that have ended. unclean names what could not be cleared. It may yet go with another
// run, if there is one; otherwise the cluster is retired.
func CloseVisits(cluster *rayv1.RayCluster, ended []Visit, unclean string) {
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
			Retire(cluster, RetiredUsed, unclean)
		}
	}
}

// Unclean names something that an ended run may have left on cluster, as of the last run's end.
func Unclean(cluster *rayv1.RayCluster) string { return cluster.Annotations[uncleanAnnotation] }

// HoldsLeftovers reports whether a run could still get at what it has left on cluster.
func HoldsLeftovers(cluster *rayv1.RayCluster) bool {
	return !kuberay.LosesPods(cluster) && (Retired(cluster) == "" || Retired(cluster) == RetiredUsed)
}
