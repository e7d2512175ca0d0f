package spec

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

// IsOversized reports whether the short form would expand past the budget, as every group gets a copy of the cluster's options.
func (c ClusterSpec) IsOversized() bool {
	shared, err := json.Marshal(ShortForm{Image: c.Image, PodOptions: c.PodOptions})
	return err == nil && len(shared)*(len(c.Workers)+1) > strict.MaxExpanded
}

func (c ClusterSpec) validate(errs *Errors, path *field.Path) {
	if forms := c.Forms(); len(forms) > 1 {
		errs.AddIf(true, path, "has both %s; keep one", strings.Join(forms, " and "))
		return
	}
	if c.Existing != "" {
		errs.objectName(path.Child("existing"), c.Existing)
		return
	}
	spec, err := c.RayClusterSpec()
	errs.AddIf(err != nil, path.Child("spec"), "%v", err)
	versionPath := path.Child("rayVersion")
	if c.Spec.IsZero() {
		c.ShortForm.validate(errs, path)
	} else {
		versionPath = path.Child("spec", "rayVersion")
		given, _ := c.Spec.Decode()
		validateWholeSpec(errs, path.Child("spec"), given)
		c.refuseIdleTermination(errs)
	}
	if c.Auth != "" {
		oneOf(errs, path.Child("auth"), c.Auth, AuthToken, AuthNone)
	}
	_, err = version.ParseGeneric(spec.RayVersion)
	errs.AddIf(spec.RayVersion != "" && err != nil, versionPath, "must be a version, such as 2.54.0")
	errs.AddIf(RayBefore(spec.RayVersion, OldestRay), versionPath, "is %s, and rayshare needs Ray %s or later; use a newer image", spec.RayVersion, OldestRay)
	errs.AddIf(c.Auth == AuthToken && RayBefore(spec.RayVersion, FirstTokenVersion), path.Child("auth"),
		"token needs Ray %s or later, not %s; use a newer image, or set it to none", FirstTokenVersion, spec.RayVersion)
	c.Metadata.validate(errs, path.Child("metadata"))
}

func (s ShortForm) validate(errs *Errors, path *field.Path) {
	errs.RequireIf(s.Image == "", path.Child("image"), "is required, such as rayproject/ray:2.54.0, unless a profile gives it")
	errs.AddIf(strings.ContainsAny(s.Image, " \t\r\n"), path.Child("image"), "must not contain spaces")
	s.PodOptions.validate(errs, path)
	errs.RequireIf(ptr.Deref(s.Autoscaling, false) && len(s.Workers) == 0, path.Child("workers"), "is required for autoscaling: a group with a maxReplicas")
	s.Head.validate(errs, path.Child("head"))
	s.validateMounts(errs, path, s.Head, path.Child("head"))
	names := groupNames{}
	for i, worker := range s.Workers {
		at := path.Child("workers").Index(i)
		names.validate(errs, at.Child("name"), worker.Name)
		worker.validateSize(errs, at, s.Autoscaling)
		worker.validate(errs, at)
		s.validateMounts(errs, path, worker.GroupSpec, at)
	}
}

// validateMounts checks the mounts of a group's pods, which are the cluster's and its own.
func (s ShortForm) validateMounts(errs *Errors, clusterPath *field.Path, group GroupSpec, groupPath *field.Path) {
	volumes := slices.Concat(s.Volumes, group.Volumes)
	check := func(path *field.Path, mounts []corev1.VolumeMount) {
		for i, mount := range mounts {
			errs.RequireIf(mount.Name != "" && !slices.ContainsFunc(volumes, func(volume corev1.Volume) bool { return volume.Name == mount.Name }),
				path.Child("volumeMounts").Index(i), "names a volume that not all of its pods have; add "+mount.Name+" to volumes")
		}
	}
	check(clusterPath, s.VolumeMounts)
	check(groupPath, group.VolumeMounts)
}

func (w WorkerSpec) validateSize(errs *Errors, path *field.Path, autoscaling *bool) {
	least, most := w.bounds()
	switch {
	case *w.Replicas < 0 || least < 0 || most < 0:
		errs.AddIf(true, path, "must not have a negative number of replicas")
	case autoscaling == nil:
		errs.RequireIf(least != *w.Replicas && w.MinReplicas != nil || most != *w.Replicas, field.NewPath("cluster", "autoscaling"),
			"must be true for minReplicas and maxReplicas to count")
	case *autoscaling:
		errs.AddIf(least > *w.Replicas || *w.Replicas > most, path.Child("replicas"), "must be between minReplicas (%d) and maxReplicas (%d)", least, most)
	}
}

func (g GroupSpec) validate(errs *Errors, path *field.Path) {
	validateResources(errs, path.Child("resources"), g.Resources)
	g.PodOptions.validate(errs, path)
}

func (o PodOptions) validate(errs *Errors, path *field.Path) {
	for _, name := range slices.Sorted(maps.Keys(o.RayStartParams)) {
		errs.AddIf(strings.HasPrefix(name, "-"), path.Child("rayStartParams").Key(name), "must be written without the dashes in front")
	}
	for i, variable := range o.Env {
		errs.AddIf(variable.Name == "", path.Child("env").Index(i).Child("name"), "is required")
	}
	for i, volume := range o.Volumes {
		errs.AddIf(volume.Name == "", path.Child("volumes").Index(i).Child("name"), "is required")
	}
	for i, mount := range o.VolumeMounts {
		errs.AddIf(mount.Name == "" || mount.MountPath == "", path.Child("volumeMounts").Index(i), "needs a name and a mountPath")
	}
	for i, toleration := range o.Tolerations {
		errs.AddIf(strings.ToLower(string(toleration.Operator)) == string(toleration.Operator) && toleration.Operator != "",
			path.Child("tolerations").Index(i).Child("operator"), "must begin with a capital, as in Exists or Equal")
	}
	errs.objectName(path.Child("serviceAccountName"), o.ServiceAccountName)
	errs.labels(path.Child("labels"), o.Labels)
	errs.labels(path.Child("nodeSelector"), o.NodeSelector)
}

type groupNames map[string]bool

func (seen groupNames) validate(errs *Errors, path *field.Path, name string) {
	errs.AddIf(len(validation.IsDNS1123Label(strings.ToLower(name))) > 0, path, "must be letters, digits and dashes, such as gpu-workers")
	errs.AddIf(seen[strings.ToLower(name)], path, "is the name of another group too; give each its own")
	seen[strings.ToLower(name)] = true
}

func validateWholeSpec(errs *Errors, path *field.Path, spec rayv1.RayClusterSpec) {
	errs.AddIf(spec.AuthOptions != nil, path.Child("authOptions"), "is set by rayshare; use cluster.auth")
	errs.AddIf(ptr.Deref(spec.Suspend, false), path.Child("suspend"), "would keep the cluster from starting; remove it")
	head := path.Child("headGroupSpec")
	service := spec.HeadGroupSpec.HeadService
	errs.AddIf(service != nil && service.Name != "", head.Child("headService", "metadata", "name"), "would clash between clusters; remove it")
	validatePodTemplate(errs, head.Child("template"), spec.HeadGroupSpec.Template)
	names := groupNames{}
	for i, group := range spec.WorkerGroupSpecs {
		at := path.Child("workerGroupSpecs").Index(i)
		names.validate(errs, at.Child("groupName"), group.GroupName)
		errs.AddIf(group.MaxReplicas != nil && ptr.Deref(group.MinReplicas, 0) > *group.MaxReplicas, at.Child("minReplicas"), "must not be above maxReplicas")
		validatePodTemplate(errs, at.Child("template"), group.Template)
	}
}

func validatePodTemplate(errs *Errors, path *field.Path, template corev1.PodTemplateSpec) {
	containers := path.Child("spec", "containers")
	errs.RequireIf(len(template.Spec.Containers) == 0, containers, "must have Ray's container")
	for i, container := range template.Spec.Containers {
		at := containers.Index(i)
		errs.AddIf(container.Name == "", at.Child("name"), "is required")
		errs.AddIf(container.Image == "", at.Child("image"), "is required")
		validateResources(errs, at.Child("resources"), container.Resources)
	}
}
