package sharing

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rayshare/rayshare/internal/kuberay"
)

// NewCluster returns the cluster to create for a key.
func NewCluster(name string, template *rayv1.RayCluster, key Key) *rayv1.RayCluster {
	cluster := template.DeepCopy()
	cluster.Name = name
	metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, keyAnnotation, key.Hash)
	labelCluster(cluster, key)
	for _, pod := range kuberay.PodTemplates(&cluster.Spec) {
		LabelPod(&pod.ObjectMeta, key.Labels)
	}
	return cluster
}

// labelCluster says whose a cluster is. The sharing labels let people find it, and cost reports attribute it.
func labelCluster(cluster *rayv1.RayCluster, key Key) {
	labels := map[string]string{}
	maps.Copy(labels, key.Labels)
	maps.Copy(labels, cluster.Labels)
	labels[ManagedByLabel], labels[keyLabel] = ManagedBy, key.short()
	delete(labels, KeepLabel)
	delete(labels, StandbyLabel)
	if delete(labels, RunLabel); key.Run != "" {
		labels[RunLabel] = string(key.Run)
	}
	cluster.Labels = labels
	if len(key.Labels) > 0 {
		metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, sharedByAnnotation, strings.Join(slices.Sorted(maps.Keys(key.Labels)), " "))
	}
}

// takenOnPods matches the labels by which KubeRay, Kueue and the engines know pods as theirs.
var takenOnPods = regexp.MustCompile(
	`^(ray\.io|kueue\.x-k8s\.io)/|^app\.kubernetes\.io/(name|created-by|managed-by)$|^workflows\.argoproj\.io/workflow$`)

// LabelPod gives a pod or its template the sharing labels, for the cost reports that read only pods. The step's own labels win.
func LabelPod(template *metav1.ObjectMeta, sharedBy map[string]string) {
	for name, value := range sharedBy {
		if !metav1.HasLabel(*template, name) && !takenOnPods.MatchString(name) {
			metav1.SetMetaDataLabel(template, name, value)
		}
	}
}
