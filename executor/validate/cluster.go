package validate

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

	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/strict"
)

// IsOversized reports whether the short form would expand past the budget, as every group gets a copy of the cluster's options.
func IsOversized(c spec.ClusterSpec) bool {
	shared, err := json.Marshal(spec.ShortForm{Image: c.Image, PodOptions: c.PodOptions})
	return err == nil && len(shared)*(len(c.Workers)+1) > strict.MaxExpanded
}

func checkCluster(c spec.ClusterSpec, errs *spec.Errors, path *field.Path) {
	if forms := c.Forms(); len(forms) > 1 {
		errs.AddIf(true, path, "has both %s; keep one", strings.Join(forms, " and "))
		return
	}
	if c.Existing != "" {
		objectName(errs, path.Child("existing"), c.Existing)
		return
	}
	given, err := c.RayClusterSpec()
	errs.AddIf(err != nil, path.Child("spec"), "%v", err)
	versionPath := path.Child("rayVersion")
	if c.Spec.IsZero() {
		checkShortForm(c.ShortForm, errs, path)
	} else {
		versionPath = path.Child("spec", "rayVersion")
		written, _ := c.Spec.Decode()
		checkWholeSpec(errs, path.Child("spec"), written)
		refuseIdleTermination(c, errs)
	}
	if c.Auth != "" {
		oneOf(errs, path.Child("auth"), c.Auth, spec.AuthToken, spec.AuthNone)
	}
	_, err = version.ParseGeneric(given.RayVersion)
	errs.AddIf(given.RayVersion != "" && err != nil, versionPath, "must be a version, such as 2.54.0")
	errs.AddIf(spec.RayBefore(given.RayVersion, spec.OldestRay), versionPath,
		"is %s, and rayshare needs Ray %s or later; use a newer image", given.RayVersion, spec.OldestRay)
	errs.AddIf(c.Auth == spec.AuthToken && spec.RayBefore(given.RayVersion, spec.FirstTokenVersion), path.Child("auth"),
		"token needs Ray %s or later, not %s; use a newer image, or set it to none", spec.FirstTokenVersion, given.RayVersion)
	checkMetadata(c.Metadata, errs, path.Child("metadata"))
}

func checkShortForm(s spec.ShortForm, errs *spec.Errors, path *field.Path) {
	errs.RequireIf(s.Image == "", path.Child("image"), "is required, such as rayproject/ray:2.54.0, unless a profile gives it")
	errs.AddIf(strings.ContainsAny(s.Image, " \t\r\n"), path.Child("image"), "must not contain spaces")
	checkPodOptions(s.PodOptions, errs, path)
	errs.RequireIf(ptr.Deref(s.Autoscaling, false) &&
		len(s.Workers) == 0, path.Child("workers"), "is required for autoscaling: a group with a maxReplicas")
	checkGroup(s.Head, errs, path.Child("head"))
	checkMounts(s, errs, path, s.Head, path.Child("head"))
	names := groupNames{}
	for i, worker := range s.Workers {
		at := path.Child("workers").Index(i)
		names.validate(errs, at.Child("name"), worker.Name)
		checkSize(worker, errs, at, s.Autoscaling)
		checkGroup(worker.GroupSpec, errs, at)
		checkMounts(s, errs, path, worker.GroupSpec, at)
	}
}

// checkMounts checks the mounts of a group's pods, which are the cluster's and its own.
func checkMounts(s spec.ShortForm, errs *spec.Errors, clusterPath *field.Path, group spec.GroupSpec, groupPath *field.Path) {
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

func checkSize(w spec.WorkerSpec, errs *spec.Errors, path *field.Path, autoscaling *bool) {
	least, most := w.Bounds()
	switch {
	case *w.Replicas < 0 || least < 0 || most < 0:
		errs.AddIf(true, path, "must not have a negative number of replicas")
	case autoscaling == nil:
		errs.RequireIf(least != *w.Replicas && w.MinReplicas != nil || most != *w.Replicas, field.NewPath("cluster", "autoscaling"),
			"must be true for minReplicas and maxReplicas to count")
	case *autoscaling:
		errs.AddIf(least > *w.Replicas ||
			*w.Replicas > most, path.Child("replicas"), "must be between minReplicas (%d) and maxReplicas (%d)", least, most)
	}
}

func checkGroup(g spec.GroupSpec, errs *spec.Errors, path *field.Path) {
	checkResources(errs, path.Child("resources"), g.Resources)
	checkPodOptions(g.PodOptions, errs, path)
}

func checkPodOptions(o spec.PodOptions, errs *spec.Errors, path *field.Path) {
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
	objectName(errs, path.Child("serviceAccountName"), o.ServiceAccountName)
	labels(errs, path.Child("labels"), o.Labels)
	labels(errs, path.Child("nodeSelector"), o.NodeSelector)
}

type groupNames map[string]bool

func (seen groupNames) validate(errs *spec.Errors, path *field.Path, name string) {
	errs.AddIf(len(validation.IsDNS1123Label(strings.ToLower(name))) > 0, path, "must be letters, digits and dashes, such as gpu-workers")
	errs.AddIf(seen[strings.ToLower(name)], path, "is the name of another group too; give each its own")
	seen[strings.ToLower(name)] = true
}

func checkWholeSpec(errs *spec.Errors, path *field.Path, given rayv1.RayClusterSpec) {
	errs.AddIf(given.AuthOptions != nil, path.Child("authOptions"), "is set by rayshare; use cluster.auth")
	errs.AddIf(ptr.Deref(given.Suspend, false), path.Child("suspend"), "would keep the cluster from starting; remove it")
	head := path.Child("headGroupSpec")
	service := given.HeadGroupSpec.HeadService
	errs.AddIf(service != nil && service.Name != "", head.Child("headService", "metadata", "name"), "would clash between clusters; remove it")
	checkPodTemplate(errs, head.Child("template"), given.HeadGroupSpec.Template)
	names := groupNames{}
	for i, group := range given.WorkerGroupSpecs {
		at := path.Child("workerGroupSpecs").Index(i)
		names.validate(errs, at.Child("groupName"), group.GroupName)
		errs.AddIf(group.MaxReplicas != nil &&
			ptr.Deref(group.MinReplicas, 0) > *group.MaxReplicas, at.Child("minReplicas"), "must not be above maxReplicas")
		checkPodTemplate(errs, at.Child("template"), group.Template)
	}
}

func checkPodTemplate(errs *spec.Errors, path *field.Path, template corev1.PodTemplateSpec) {
	containers := path.Child("spec", "containers")
	errs.RequireIf(len(template.Spec.Containers) == 0, containers, "must have Ray's container")
	for i, container := range template.Spec.Containers {
		at := containers.Index(i)
		errs.AddIf(container.Name == "", at.Child("name"), "is required")
		errs.AddIf(container.Image == "", at.Child("image"), "is required")
		checkResources(errs, at.Child("resources"), container.Resources)
	}
}

func refuseIdleTermination(c spec.ClusterSpec, errs *spec.Errors) {
	for _, f := range c.Spec.Foreign(spec.WholeSpecPath) {
		errs.AddIf(endsWhenIdle(f), f.Path, "knows nothing of locks, so KubeRay would end a cluster that steps hold; use sharing.idleTimeout")
	}
}

// Typos returns the fields of cluster.spec that no known KubeRay has, and that look like a slip. Only a CRD can tell for sure.
func Typos(c spec.ClusterSpec) field.ErrorList {
	var errs spec.Errors
	for _, f := range c.Spec.Foreign(spec.WholeSpecPath) {
		errs.AddIf(f.Suspect && !endsWhenIdle(f) && spec.KubeRayFor(f.Path.String()) == "", f.Path, "unknown field; %s", f.Advice)
	}
	return field.ErrorList(errs)
}

func warnOfForeignFields(c spec.ClusterSpec, errs *spec.Errors) {
	for _, f := range c.Spec.Foreign(spec.WholeSpecPath) {
		errs.AddIf(spec.KubeRayFor(f.Path.String()) == "", f.Path,
			"is no field of KubeRay 1.8, so the step fails unless the installed CRD has it; %s", f.Advice)
	}
}

// endsWhenIdle reports whether a field has KubeRay suspend or delete the cluster.
func endsWhenIdle(f strict.ForeignField) bool {
	return f.Pointer == "/idleTerminationOptions" || f.Pointer == "/idleSuspend"
}
