package validate

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/sharing"
)

// implausibleCPUs is more than any node has.
const implausibleCPUs = 10_000

// rayPods is what a step says about some of a cluster's pods, in either form.
type rayPods struct {
	labelsPath, containerPath *field.Path
	labels                    map[string]string
	env                       []corev1.EnvVar
	resources                 corev1.ResourceRequirements
}

func warnOfCluster(c spec.ClusterSpec, errs *spec.Errors, path *field.Path) {
	short := func(at *field.Path, group spec.GroupSpec) rayPods {
		return rayPods{at.Child("labels"), at, group.Labels, group.Env, group.Resources}
	}
	pods := []rayPods{short(path, spec.GroupSpec{PodOptions: c.PodOptions}), short(path.Child("head"), c.Head)}
	for i, worker := range c.Workers {
		at := path.Child("workers").Index(i)
		pods = append(pods, short(at, worker.GroupSpec))
		warnOfReplicas(errs, at, worker.Replicas, worker.MinReplicas, worker.MaxReplicas)
	}
	whole := func(at *field.Path, template corev1.PodTemplateSpec) {
		for i, container := range template.Spec.Containers {
			if containerPath := at.Child("spec", "containers").Index(i); i == 0 {
				pods = append(pods, rayPods{at.Child("metadata", "labels"), containerPath, template.Labels, container.Env, container.Resources})
			} else {
				warnOfResources(errs, containerPath.Child("resources"), container.Resources)
			}
		}
	}
	given, _ := c.Spec.Decode()
	whole(path.Child("spec", "headGroupSpec", "template"), given.HeadGroupSpec.Template)
	for i, group := range given.WorkerGroupSpecs {
		at := path.Child("spec", "workerGroupSpecs").Index(i)
		whole(at.Child("template"), group.Template)
		warnOfReplicas(errs, at, group.Replicas, group.MinReplicas, group.MaxReplicas)
	}
	for _, pod := range pods {
		_, hasPool := pod.labels[sharing.PoolLabel]
		errs.AddIf(hasPool, pod.labelsPath.Key(sharing.PoolLabel), "has no effect here; put it on the run")
		warnOfResources(errs, pod.containerPath.Child("resources"), pod.resources)
	}
	warnOfAuth(c, errs, pods)
	warnOfForeignFields(c, errs)
}

// WarnOfNoResources finds a cluster whose head asks for nothing.
func WarnOfNoResources(c spec.ClusterSpec) field.ErrorList {
	var errs spec.Errors
	path := field.NewPath("cluster", "head", "resources")
	if !c.Spec.IsZero() {
		path = spec.WholeSpecPath.Child("headGroupSpec", "template", "spec", "containers").Index(0).Child("resources")
	}
	given, _ := c.RayClusterSpec()
	if containers := given.HeadGroupSpec.Template.Spec.Containers; c.Existing == "" && len(containers) > 0 {
		errs.AddIf(len(containers[0].Resources.Requests)+len(containers[0].Resources.Limits) == 0, path,
			"is not given, so unless the platform has defaults, Ray takes all of its node's CPUs and memory for its own; give limits, "+
				"such as {cpu: 2, memory: 8Gi}")
	}
	return field.ErrorList(errs)
}

func warnOfReplicas(errs *spec.Errors, path *field.Path, replicas, least, most *int32) {
	if replicas != nil {
		const advice = "is %s, so one of the two does not count; make them agree"
		errs.AddIf(least != nil && *replicas < *least, path.Child("replicas"), advice, "below minReplicas")
		errs.AddIf(most != nil && *replicas > *most, path.Child("replicas"), advice, "above maxReplicas")
	}
}

func warnOfResources(errs *spec.Errors, path *field.Path, resources corev1.ResourceRequirements) {
	check := func(name string, list corev1.ResourceList) {
		errs.AddIf(list.Cpu().CmpInt64(implausibleCPUs) >= 0, path.Child(name).Key(string(corev1.ResourceCPU)),
			"is %d CPUs, which no node has; thousandths of a CPU take a small m, as in 500m", list.Cpu().Value())
	}
	check("requests", resources.Requests)
	check("limits", resources.Limits)
}

// warnOfAuth finds variables that win over those which KubeRay sets for cluster.auth.
func warnOfAuth(c spec.ClusterSpec, errs *spec.Errors, pods []rayPods) {
	given, _ := c.RayClusterSpec()
	hasOurToken := given.AuthOptions != nil
	fromSecret := func(variable corev1.EnvVar) string {
		if variable.Name != spec.TokenVariable || variable.ValueFrom == nil || variable.ValueFrom.SecretKeyRef == nil {
			return ""
		}
		return variable.ValueFrom.SecretKeyRef.Name
	}
	canReadToken := slices.ContainsFunc(pods, func(pod rayPods) bool {
		return slices.ContainsFunc(pod.env, func(variable corev1.EnvVar) bool { return fromSecret(variable) != "" })
	})
	for _, pod := range pods {
		for i, variable := range pod.env {
			at, isMode := pod.containerPath.Child("env").Index(i), variable.Name == spec.AuthModeVariable
			asksForToken := spec.AuthMode(cmp.Or(variable.Value, string(spec.AuthToken))) == spec.AuthToken
			errs.AddIf(hasOurToken && variable.Name == spec.TokenVariable && fromSecret(variable) != spec.TokenSecret, at,
				"replaces the token in the Secret %s, so Ray may refuse rayshare or its own pods; remove it", spec.TokenSecret)
			errs.AddIf(hasOurToken && isMode && !asksForToken, at, "overrides cluster.auth; remove it, and set that")
			errs.AddIf(!hasOurToken && isMode && asksForToken && !canReadToken, at,
				"makes Ray ask for a token that rayshare does not have; remove it, and set cluster.auth to token")
		}
	}
}
