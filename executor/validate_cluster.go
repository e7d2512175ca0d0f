package executor

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/utils/ptr"

	"github.com/rayshare/rayshare/internal/lib/strict"
)

// isOversized reports whether the short form would expand past the budget, as every group gets a copy of the cluster's options.
func (c ClusterSpec) isOversized() bool {
	shared, err := json.Marshal(ShortForm{Image: c.Image, PodOptions: c.PodOptions})
	return err == nil && len(shared)*(len(c.Workers)+1) > strict.MaxExpanded
}

func (c ClusterSpec) validate(m *mistakes, path *field.Path) {
	if forms := c.forms(); len(forms) > 1 {
		m.addIf(true, path, "has both %s; keep one", strings.Join(forms, " and "))
		return
	}
	if c.Existing != "" {
		m.objectName(path.Child("existing"), c.Existing)
		return
	}
	spec, err := c.rayClusterSpec()
	m.addIf(err != nil, path.Child("spec"), "%v", err)
	versionPath := path.Child("rayVersion")
	if c.Spec.IsZero() {
		c.ShortForm.validate(m, path)
	} else {
		versionPath = path.Child("spec", "rayVersion")
		given, _ := c.Spec.Decode()
		validateWholeSpec(m, path.Child("spec"), given)
	}
	if c.Auth != "" {
		oneOf(m, path.Child("auth"), c.Auth, AuthToken, AuthNone)
	}
	_, err = version.ParseGeneric(spec.RayVersion)
	m.addIf(spec.RayVersion != "" && err != nil, versionPath, "must be a version, such as 2.54.0")
	m.requireIf(spec.RayVersion == "" && c.Auth != AuthNone && headImage(spec) != "", versionPath,
		"is needed to know whether the image's Ray has token authentication; give it, or set cluster.auth to none")
	m.addIf(err == nil && c.Auth == AuthToken && !hasTokenAuth(spec.RayVersion), path.Child("auth"),
		"token needs Ray %s or later, not %s; use a newer image, or set it to none", firstTokenVersion, spec.RayVersion)
}

func (s ShortForm) validate(m *mistakes, path *field.Path) {
	m.requireIf(s.Image == "", path.Child("image"), "is required, such as rayproject/ray:2.54.0, unless a profile gives it")
	m.addIf(strings.ContainsAny(s.Image, " \t\r\n"), path.Child("image"), "must not contain spaces")
	s.PodOptions.validate(m, path)
	m.requireIf(ptr.Deref(s.Autoscaling, false) && len(s.Workers) == 0, path.Child("workers"), "is required for autoscaling: a group with a maxReplicas")
	s.Head.validate(m, path.Child("head"))
	s.validateMounts(m, path, s.Head, path.Child("head"))
	names := groupNames{}
	for i, worker := range s.Workers {
		at := path.Child("workers").Index(i)
		names.validate(m, at.Child("name"), worker.Name)
		worker.validateSize(m, at, s.Autoscaling)
		worker.validate(m, at)
		s.validateMounts(m, path, worker.GroupSpec, at)
	}
}

// validateMounts checks the mounts of a group's pods, which are the cluster's and its own.
func (s ShortForm) validateMounts(m *mistakes, clusterPath *field.Path, group GroupSpec, groupPath *field.Path) {
	volumes := slices.Concat(s.Volumes, group.Volumes)
	check := func(path *field.Path, mounts []corev1.VolumeMount) {
		for i, mount := range mounts {
			m.requireIf(mount.Name != "" && !slices.ContainsFunc(volumes, func(volume corev1.Volume) bool { return volume.Name == mount.Name }),
				path.Child("volumeMounts").Index(i), "names a volume that not all of its pods have; add "+mount.Name+" to volumes")
		}
	}
	check(clusterPath, s.VolumeMounts)
	check(groupPath, group.VolumeMounts)
}

func (w WorkerSpec) validateSize(m *mistakes, path *field.Path, autoscaling *bool) {
	least, most := w.bounds()
	switch {
	case *w.Replicas < 0 || least < 0 || most < 0:
		m.addIf(true, path, "must not have a negative number of replicas")
	case autoscaling == nil:
		m.requireIf(least != *w.Replicas && w.MinReplicas != nil || most != *w.Replicas, field.NewPath("cluster", "autoscaling"),
			"must be true for minReplicas and maxReplicas to count")
	case *autoscaling:
		m.addIf(least > *w.Replicas || *w.Replicas > most, path.Child("replicas"), "must be between minReplicas (%d) and maxReplicas (%d)", least, most)
	}
}

func (g GroupSpec) validate(m *mistakes, path *field.Path) {
	validateResources(m, path.Child("resources"), g.Resources)
	g.PodOptions.validate(m, path)
}

func (o PodOptions) validate(m *mistakes, path *field.Path) {
	for _, name := range slices.Sorted(maps.Keys(o.RayStartParams)) {
		m.addIf(strings.HasPrefix(name, "-"), path.Child("rayStartParams").Key(name), "must be written without the dashes in front")
	}
	for i, variable := range o.Env {
		m.addIf(variable.Name == "", path.Child("env").Index(i).Child("name"), "is required")
	}
	for i, volume := range o.Volumes {
		m.addIf(volume.Name == "", path.Child("volumes").Index(i).Child("name"), "is required")
	}
	for i, mount := range o.VolumeMounts {
		m.addIf(mount.Name == "" || mount.MountPath == "", path.Child("volumeMounts").Index(i), "needs a name and a mountPath")
	}
	for i, toleration := range o.Tolerations {
		m.addIf(strings.ToLower(string(toleration.Operator)) == string(toleration.Operator) && toleration.Operator != "",
			path.Child("tolerations").Index(i).Child("operator"), "must begin with a capital, as in Exists or Equal")
	}
	m.objectName(path.Child("serviceAccountName"), o.ServiceAccountName)
	m.labels(path.Child("labels"), o.Labels)
	m.labels(path.Child("nodeSelector"), o.NodeSelector)
}

func (m *mistakes) labels(path *field.Path, labels map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		m.addIf(len(validation.IsQualifiedName(key))+len(validation.IsValidLabelValue(labels[key])) > 0, path.Key(key),
			"is not a valid label: at most 63 letters, digits, -, _ and . in the key's name and in the value")
	}
}

type groupNames map[string]bool

func (seen groupNames) validate(m *mistakes, path *field.Path, name string) {
	m.addIf(len(validation.IsDNS1123Label(strings.ToLower(name))) > 0, path, "must be letters, digits and dashes, such as gpu-workers")
	m.addIf(seen[strings.ToLower(name)], path, "is the name of another group too; give each its own")
	seen[strings.ToLower(name)] = true
}

func validateWholeSpec(m *mistakes, path *field.Path, spec rayv1.RayClusterSpec) {
	m.addIf(spec.AuthOptions != nil, path.Child("authOptions"), "is set by rayshare; use cluster.auth")
	m.addIf(ptr.Deref(spec.Suspend, false), path.Child("suspend"), "would keep the cluster from starting; remove it")
	head := path.Child("headGroupSpec")
	service := spec.HeadGroupSpec.HeadService
	m.addIf(service != nil && service.Name != "", head.Child("headService", "metadata", "name"), "would clash between clusters; remove it")
	validatePodTemplate(m, head.Child("template"), spec.HeadGroupSpec.Template)
	names := groupNames{}
	for i, group := range spec.WorkerGroupSpecs {
		at := path.Child("workerGroupSpecs").Index(i)
		names.validate(m, at.Child("groupName"), group.GroupName)
		m.addIf(group.MaxReplicas != nil && ptr.Deref(group.MinReplicas, 0) > *group.MaxReplicas, at.Child("minReplicas"), "must not be above maxReplicas")
		validatePodTemplate(m, at.Child("template"), group.Template)
	}
}

func validatePodTemplate(m *mistakes, path *field.Path, template corev1.PodTemplateSpec) {
	containers := path.Child("spec", "containers")
	m.requireIf(len(template.Spec.Containers) == 0, containers, "must have Ray's container")
	for i, container := range template.Spec.Containers {
		at := containers.Index(i)
		m.addIf(container.Name == "", at.Child("name"), "is required")
		m.addIf(container.Image == "", at.Child("image"), "is required")
		validateResources(m, at.Child("resources"), container.Resources)
	}
}
