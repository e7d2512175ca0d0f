package executor

import (
	"cmp"
	"reflect"
	"regexp"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/rayshare/rayshare/internal/queueing"
)

const firstTokenVersion = "2.52.0"

// officialImage matches the names that Ray's makers use. The tag of any other image may be its own
// version, and taking that for Ray's could switch authentication off.
var officialImage = regexp.MustCompile(`(?:^|/)ray(?:-ml|-llm)?:(2\.\d+\.\d+)(?:[-.@].*)?$`)

func versionOfImage(image string) string {
	if match := officialImage.FindStringSubmatch(image); match != nil {
		return match[1]
	}
	return ""
}

func hasTokenAuth(rayVersion string) bool { return rayAtLeast(rayVersion, firstTokenVersion) }

func rayAtLeast(rayVersion, first string) bool {
	parsed, err := version.ParseGeneric(rayVersion)
	return err == nil && parsed.AtLeast(version.MustParseGeneric(first))
}

func headImage(spec rayv1.RayClusterSpec) string {
	if containers := spec.HeadGroupSpec.Template.Spec.Containers; len(containers) > 0 {
		return containers[0].Image
	}
	return ""
}

// forms lists the ways in which c describes its cluster. More than one is a mistake.
func (c ClusterSpec) forms() []string {
	var forms []string
	if !reflect.ValueOf(c.ShortForm).IsZero() {
		forms = append(forms, "the short form (image, head, workers, ...)")
	}
	if !c.Spec.IsZero() {
		forms = append(forms, "spec")
	}
	if c.Existing != "" {
		forms = append(forms, "existing")
	}
	return forms
}

// rayClusterSpec returns the cluster that the step asks for. It is part of the sharing key.
func (c ClusterSpec) rayClusterSpec() (rayv1.RayClusterSpec, error) {
	spec, err := c.Spec.Decode()
	if c.Spec.IsZero() {
		spec = c.expand()
	}
	spec.RayVersion = cmp.Or(spec.RayVersion, versionOfImage(headImage(spec)))
	if c.Auth != AuthNone && hasTokenAuth(spec.RayVersion) {
		spec.AuthOptions = &rayv1.AuthOptions{Mode: rayv1.AuthModeToken, SecretName: new(TokenSecret)}
	}
	return spec, err
}

// clusterTemplate returns the RayCluster to create for a step. What it adds to the step's own spec
// is the same for every step, and so no part of the key.
func clusterTemplate(namespace string, step Spec) (*rayv1.RayCluster, error) {
	spec, err := step.Cluster.rayClusterSpec()
	cluster := &rayv1.RayCluster{ObjectMeta: metav1.ObjectMeta{Namespace: namespace}, Spec: *spec.DeepCopy()}
	cluster.Labels = queueing.Labels(step.Queue.Name, step.Queue.WorkloadPriorityClass)
	if step.Cluster.Spec.IsZero() {
		probePromptly(&cluster.Spec)
	}
	head := &cluster.Spec.HeadGroupSpec
	for _, pod := range podTemplates(&cluster.Spec) {
		metav1.SetMetaDataLabel(&pod.ObjectMeta, watchLabel, watchedByAll)
		// A pod that is still starting ignores SIGTERM, and would hold its GPUs for the default 30 seconds.
		pod.Spec.TerminationGracePeriodSeconds = cmp.Or(pod.Spec.TerminationGracePeriodSeconds, new(int64(10)))
	}
	if containers := head.Template.Spec.Containers; len(containers) > 0 {
		// Each followed log takes one of these, and Ray's default of 100 would leave none for verdicts.
		// It comes first so that the step's own value wins.
		containers[0].Env = append([]corev1.EnvVar{{Name: "RAY_STATE_SERVER_MAX_HTTP_REQUEST", Value: "1000"}}, containers[0].Env...)
	}
	return cluster, err
}

func podTemplates(spec *rayv1.RayClusterSpec) []*corev1.PodTemplateSpec {
	templates := []*corev1.PodTemplateSpec{&spec.HeadGroupSpec.Template}
	for i := range spec.WorkerGroupSpecs {
		templates = append(templates, &spec.WorkerGroupSpecs[i].Template)
	}
	return templates
}
