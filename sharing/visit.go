package sharing

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	visitPrefix  = "visit.rayshare.dev/"
	visitVersion = 1
	// retiredForAnnotation says in words why a cluster was found unfit.
	retiredForAnnotation = "rayshare.dev/retired-for"
)

// Visit says that what a run leaves on a cluster is to be removed when the run ends. It is stored as JSON in an
// annotation on the cluster. Unlike a lock, it does not keep the cluster.
type Visit struct {
	Version int       `json:"version"`
	Run     types.UID `json:"run"`
	// Holder stands for the whole run.
	Holder Holder `json:"holder"`
	// Ended is set once the run is over. No job starts on the cluster then, until the visit is gone.
	Ended time.Time `json:"ended,omitzero"`
}

// Visits returns the readable visits on cluster, in a fixed order.
func Visits(cluster *rayv1.RayCluster) []Visit {
	var visits []Visit
	for name, value := range cluster.Annotations {
		var visit Visit
		if run, found := strings.CutPrefix(name, visitPrefix); found && json.Unmarshal([]byte(value), &visit) == nil && visit.Version == visitVersion && string(visit.Run) == run {
			visits = append(visits, visit)
		}
	}
	slices.SortFunc(visits, func(a, b Visit) int { return cmp.Compare(a.Run, b.Run) })
	return visits
}

// VisitOf returns a run's visit on cluster, if it has one.
func VisitOf(cluster *rayv1.RayCluster, run types.UID) (Visit, bool) {
	var visit Visit
	err := json.Unmarshal([]byte(cluster.Annotations[visitPrefix+string(run)]), &visit)
	return visit, err == nil
}

func putVisit(cluster *rayv1.RayCluster, visit Visit) {
	visit.Version = visitVersion
	value, _ := json.Marshal(visit) //nolint:errchkjson // only a year past 9999 fails
	metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, visitPrefix+string(visit.Run), string(value))
}

// BeginVisit notes a run on a cluster, unless its last visit is still being cleared. It returns the cluster as it is then.
func (p *Pool) BeginVisit(ctx context.Context, ref ClusterRef, run types.UID, holder Holder) (*rayv1.RayCluster, error) {
	return p.edit(ctx, ref, func(cluster *rayv1.RayCluster) error {
		if visit, _ := VisitOf(cluster, run); visit.Ended.IsZero() {
			putVisit(cluster, Visit{Run: run, Holder: holder})
		}
		return nil
	})
}

// EndVisit notes that the run of a visit is over. It does nothing while a job of the run may go on, or if the run has been retried.
func (p *Pool) EndVisit(ctx context.Context, ref ClusterRef, over Visit) error {
	return p.editIfPresent(ctx, ref, func(cluster *rayv1.RayCluster) {
		locks, _ := Locks(cluster)
		if visit, found := VisitOf(cluster, over.Run); found && visit.Ended.IsZero() && visit.Holder == over.Holder &&
			!slices.ContainsFunc(locks, func(lock Lock) bool { return lock.Run == over.Run && lock.Purpose == "" && lock.Held() }) {
			visit.Ended = p.clock.Now().UTC().Truncate(time.Millisecond)
			putVisit(cluster, visit)
		}
	})
}

// CloseVisit removes a visit that has ended. If unfit says what could not be cleared, it retires the cluster in the same write.
func (p *Pool) CloseVisit(ctx context.Context, ref ClusterRef, ended Visit, unfit string) error {
	return p.editIfPresent(ctx, ref, func(cluster *rayv1.RayCluster) {
		if visit, found := VisitOf(cluster, ended.Run); found && visit.Ended.Equal(ended.Ended) {
			if delete(cluster.Annotations, visitPrefix+string(ended.Run)); unfit != "" {
				retireUnfit(cluster, unfit)
			}
		}
	})
}

// RetireUnfit keeps all steps off a cluster that have not begun their jobs, and says why.
func (p *Pool) RetireUnfit(ctx context.Context, ref ClusterRef, why string) error {
	return p.editIfPresent(ctx, ref, func(cluster *rayv1.RayCluster) { retireUnfit(cluster, why) })
}

func retireUnfit(cluster *rayv1.RayCluster, why string) {
	metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, retiredAnnotation, string(RetiredBroken))
	metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, retiredForAnnotation, cmp.Or(cluster.Annotations[retiredForAnnotation], why))
}
