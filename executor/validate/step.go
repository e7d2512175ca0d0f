// Package validate finds the mistakes in a step, also in the files that it names, and what its author may not mean.
package validate

import (
	"encoding/json"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/kuberay"
	"github.com/rayshare/rayshare/internal/strict"
	"github.com/rayshare/rayshare/sharing"
)

// maxJobText is what Linux allows for one argument or variable, which is how Ray passes the
// entrypoint and the runtime environment on, less room for what Ray and rayshare add.
const maxJobText = 120 << 10

// maxKeepPaths is small, since each run's visit on a cluster has them.
const maxKeepPaths = 1000

// Step returns the mistakes in an effective step.
func Step(s *spec.Spec) field.ErrorList {
	var errs spec.Errors
	checkJob(s, &errs)
	checkVariables(s, &errs)
	errs.Positive(field.NewPath("queueTimeout"), s.QueueTimeout)
	errs.Positive(field.NewPath("jobTimeout"), s.JobTimeout)
	errs.Positive(field.NewPath("startTimeout"), s.StartTimeout)
	errs.Positive(field.NewPath("stallTimeout"), s.StallTimeout)
	grace := field.NewPath("stopGracePeriod")
	_, setsGrace := s.RuntimeEnv.EnvVars[spec.GraceVariable]
	errs.AddIf(s.Grace() > 0 && s.Grace() >= time.Duration(*s.StartTimeout), grace,
		"must be shorter than startTimeout (%s), within which a retry waits for it; raise that", s.StartTimeout)
	errs.AddIf(s.StopGracePeriod != nil && setsGrace, grace, "is also set by %s in runtimeEnv.env_vars; remove that", spec.GraceVariable)
	checkRuntimeEnv(s.RuntimeEnv, &errs, field.NewPath("runtimeEnv"))
	if hasKnownRay(s.Cluster) {
		checkAgainstKnownRay(s.RuntimeEnv, &errs, field.NewPath("runtimeEnv"), "")
	}
	checkDriver(s.Driver, &errs, field.NewPath("driver"))
	checkCluster(s.Cluster, &errs, field.NewPath("cluster"))
	checkSharing(s.Sharing, &errs, field.NewPath("sharing"))
	checkSubmitter(s.Submitter, &errs, field.NewPath("submitter"))
	objectName(&errs, field.NewPath("queue", "name"), s.Queue.Name)
	objectName(&errs, field.NewPath("queue", "workloadPriorityClass"), s.Queue.WorkloadPriorityClass)
	return field.ErrorList(errs)
}

func checkJob(s *spec.Spec, errs *spec.Errors) {
	entrypoint, python, prewarm := field.NewPath("entrypoint"), field.NewPath("python"), field.NewPath("prewarm")
	hasEntrypoint, hasPython := strings.TrimSpace(s.Entrypoint) != "", strings.TrimSpace(s.Python) != ""
	errs.RequireIf(!hasEntrypoint && !hasPython &&
		!s.Prewarm, entrypoint, "is required, unless there is python or prewarm: the shell line to run, such as python train.py")
	errs.AddIf(hasEntrypoint && hasPython, python, "excludes entrypoint; keep one")
	errs.AddIf(s.Prewarm &&
		(hasEntrypoint || hasPython), prewarm, "runs no job, so it excludes entrypoint and python; give it a step of its own")
	errs.AddIf(s.Prewarm &&
		s.Sharing.Scope == sharing.ScopeStep, prewarm, "is of no use to a dedicated cluster; set sharing.scope to run or labels")
	errs.AddIf(s.Prewarm && s.Cluster.Existing != "", prewarm, "is of no use with cluster.existing; remove the step")
	errs.AddIf(strings.ContainsRune(s.Entrypoint, 0), entrypoint, "must not contain a NUL character")
	errs.AddIf(len(s.Entrypoint) > maxJobText, entrypoint, "must be at most %d KiB; put the script in the image or the working_dir",
		maxJobText>>10)
	errs.AddIf(len(s.Python) > maxJobText, python, "must be at most %d KiB; put the code in the image or the working_dir", maxJobText>>10)
}

// Size refuses an environment that Linux could not pass to a process.
func Size(r spec.RuntimeEnv, errs *spec.Errors, path *field.Path) {
	encoded, err := json.Marshal(r)
	errs.AddIf(err != nil || len(encoded) > maxJobText, path, "must be at most %d KiB; put large values in files", maxJobText>>10)
}

func checkRuntimeEnv(r spec.RuntimeEnv, errs *spec.Errors, path *field.Path) {
	Size(r, errs, path)
	installers := r.Installers()
	errs.AddIf(len(installers) > 1, path, "has %s, and Ray takes only one of them", strings.Join(installers, " and "))
	checkRequirements(r, errs, path)
	for _, name := range slices.Sorted(maps.Keys(r.EnvVars)) {
		at := path.Child("env_vars").Key(name)
		errs.AddIf(name == "" || strings.ContainsAny(name, "=\x00"), at, "is not a valid name for a variable")
		errs.AddIf(strings.ContainsRune(r.EnvVars[name], 0), at, "must not contain a NUL character")
	}
}

func checkDriver(d spec.DriverSpec, errs *spec.Errors, path *field.Path) {
	errs.AddIf(d.CPUs < 0, path.Child("cpus"), "must not be negative")
	errs.AddIf(d.GPUs < 0, path.Child("gpus"), "must not be negative")
	errs.AddIf(d.Memory != nil && tooLittleMemory(*d.Memory), path.Child("memory"), memoryAdvice)
	for _, name := range slices.Sorted(maps.Keys(d.CustomResources)) {
		at := path.Child("customResources").Key(name)
		errs.AddIf(d.CustomResources[name] < 0, at, "must not be negative")
		errs.AddIf(name == "CPU" || name == "GPU" || name == "memory", at, "is not a custom resource; use cpus, gpus or memory")
	}
}

func checkSharing(s spec.SharingSpec, errs *spec.Errors, path *field.Path) {
	oneOf(errs, path.Child("scope"), s.Scope, sharing.ScopeLabels, sharing.ScopeRun, sharing.ScopeStep)
	oneOf(errs, path.Child("keep"), s.Keep, spec.KeepNever, spec.KeepOnFailure, spec.KeepAlways)
	oneOf(errs, path.Child("leftovers"), s.Leftovers, spec.LeftoversKeep, spec.LeftoversRemove)
	errs.AddIf(len(strings.Join(s.KeepPaths, " ")) > maxKeepPaths, path.Child("keepPaths"),
		"must be at most %d characters together; name the folders that hold them", maxKeepPaths)
	for i, kept := range s.KeepPaths {
		at := path.Child("keepPaths").Index(i)
		errs.AddIf(!strings.HasPrefix(kept, "/") &&
			!strings.HasPrefix(kept+"/", "~/"), at, "must begin with / or ~/, as in ~/.cache; a job's own folder always goes")
		errs.AddIf(strings.ContainsAny(kept, "*?$\x00"), at, "is taken as it is written, without patterns or variables; name the folder")
		errs.AddIf(kept != "" && strings.Trim(kept, "/.") == "", at, "is every file; set sharing.leftovers to keep")
	}
	errs.AddIf(s.MaxJobs != nil && *s.MaxJobs < 1, path.Child("maxJobs"), "must be at least 1; leave it out for as many as fit")
	clusters, priority := ptr.Deref(s.MaxClusters, 1), ptr.Deref(s.Priority, 0)
	errs.AddIf(clusters < 1, path.Child("maxClusters"), "must be at least 1")
	errs.RequireIf(clusters > 1 &&
		!s.TakesTurns(), path.Child("maxClusters"), "needs sharing.maxJobs or sharing.needs, which say when a cluster is full")
	errs.RequireIf(priority != 0 && !s.TakesTurns(), path.Child("priority"),
		"orders the steps that wait for their turn, and so needs sharing.maxJobs or sharing.needs; for Kueue, use queue.workloadPriorityClass")
	errs.Positive(path.Child("workersIdleTimeout"), s.WorkersIdleTimeout)
	errs.Positive(path.Child("maxAge"), s.MaxAge)
	errs.AddIf(*s.KeepFor == spec.KeepDuration{}, path.Child("keepFor"),
		"must be longer than zero; to keep nothing, set sharing.keep to never")
	keys := path.Child("labelKeys")
	errs.AddIf(s.LabelKeys != nil && len(s.LabelKeys) == 0, keys, "must list a label; to share within the run only, set sharing.scope to run")
	for _, key := range s.LabelKeys {
		errs.AddIf(len(validation.IsQualifiedName(key)) > 0, keys, "%q is not a label key, such as team or example.com/project", key)
	}
}

func checkSubmitter(s spec.SubmitterSpec, errs *spec.Errors, path *field.Path) {
	oneOf(errs, path.Child("mode"), s.Mode, spec.SubmitFromPod, spec.SubmitInline)
	checkResources(errs, path.Child("resources"), s.Resources)
	template, err := s.PodTemplate.Decode()
	errs.AddIf(err != nil, path.Child("podTemplate"), "%v", err)
	pod := path.Child("podTemplate", "spec")
	errs.AddIf(template.Spec.RestartPolicy != "" &&
		template.Spec.RestartPolicy != corev1.RestartPolicyNever, pod.Child("restartPolicy"), "must be Never")
	errs.AddIf(len(template.Spec.Containers) > 1, pod.Child("containers"), "must have only the submitter; a sidecar goes under initContainers")
	if len(template.Spec.Containers) > 0 {
		container, at := template.Spec.Containers[0], pod.Child("containers").Index(0)
		errs.AddIf(len(container.Command)+len(container.Args) > 0 ||
			container.Image != "", at, "must not set image, command or args: it runs rayshare's submitter")
		errs.AddIf(container.Resources.Size() > 0, at.Child("resources"), "must be given as submitter.resources")
	}
}

// checkResources finds what would otherwise surface only when the pod is refused.
func checkResources(errs *spec.Errors, path *field.Path, resources corev1.ResourceRequirements) {
	for _, part := range []struct {
		name string
		list corev1.ResourceList
	}{{"requests", resources.Requests}, {"limits", resources.Limits}} {
		for _, name := range slices.Sorted(maps.Keys(part.list)) {
			amount, at := part.list[name], path.Child(part.name).Key(string(name))
			limit, limited := resources.Limits[name]
			extended := strings.Contains(string(name), "/")
			standard := name == corev1.ResourceCPU || name == corev1.ResourceMemory || name == corev1.ResourceEphemeralStorage ||
				strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix)
			errs.AddIf(!extended && !standard, at, "is not a resource; use cpu, memory, or a name with a domain such as nvidia.com/gpu")
			errs.AddIf(amount.Sign() < 0, at, "must not be negative")
			errs.AddIf(name == corev1.ResourceMemory && amount.Sign() > 0 && tooLittleMemory(amount), at, memoryAdvice)
			errs.AddIf(extended && amount.MilliValue()%1000 != 0, at, "must be a whole number; to share a GPU between jobs, use driver.gpus")
			errs.AddIf(!extended && limited && amount.Cmp(limit) > 0, at, "is above the limit of %s; raise the limit too", &limit)
			errs.AddIf(extended && (!limited || amount.Cmp(limit) != 0), at, "needs an equal limit; give it under limits")
		}
	}
}

const memoryAdvice = "is less than 1Mi; write the unit as in 512Mi or 4Gi (m means a thousandth of a byte)"

func tooLittleMemory(amount resource.Quantity) bool {
	return !amount.IsZero() && amount.CmpInt64(1<<20) < 0
}

// DropWhatExistingExcludes removes the settings that somebody else's cluster is not subject to.
// The platform's go quietly, and the step's own are mistakes.
func DropWhatExistingExcludes(s *spec.Spec, own spec.Spec) field.ErrorList {
	if s.Cluster.Existing == "" {
		return nil
	}
	var errs spec.Errors
	const advice = "does not apply to cluster.existing, which rayshare neither changes nor deletes; remove it"
	errs.AddIf(!reflect.ValueOf(own.Sharing).IsZero(), field.NewPath("sharing"), advice)
	errs.AddIf(own.Queue != spec.QueueSpec{}, field.NewPath("queue"), advice)
	errs.AddIf(own.Cluster.Auth != "", field.NewPath("cluster", "auth"), advice)
	errs.AddIf(!own.Cluster.Metadata.IsZero(), field.NewPath("cluster", "metadata"), advice)
	s.Sharing, s.Queue, s.Cluster.Auth, s.Cluster.Metadata = spec.SharingSpec{}, spec.QueueSpec{}, "", spec.ClusterMetadata{}
	return field.ErrorList(errs)
}

// Needs refuses a step that would wait for ever, or for nothing.
func Needs(s *spec.Spec) field.ErrorList {
	if len(s.Sharing.Needs) == 0 || s.Cluster.Existing != "" {
		return nil
	}
	var errs spec.Errors
	capacity := s.Cluster.Capacity()
	for _, written := range slices.Sorted(maps.Keys(s.Sharing.Needs)) {
		at, name, amount := field.NewPath("sharing", "needs").Key(written), kuberay.ResourceName(written), s.Sharing.Needs[written]
		switch has := capacity[name]; {
		case amount.Sign() <= 0:
			errs.AddIf(amount.Sign() < 0, at, "must not be negative")
		case math.IsInf(has, 1):
			errs.AddIf(true, at, "cannot be counted, since a pod does not say how much it has; "+
				"set resources.limits.%s for the head and each group of workers", name)
		case has == 0 && name != "cpu" && name != "gpu" && name != "memory":
			errs.AddIf(true, at, "the cluster has none; offer it in rayStartParams.resources, or correct its name: %s",
				strict.Suggest(name, slices.Collect(maps.Keys(capacity))))
		default:
			errs.AddIf(!sharing.Amounts{name: amount.AsApproximateFloat64()}.Within(capacity), at,
				"is more than the cluster can ever have, which is %s; ask for less, or add workers",
				sharing.Amounts{name: has})
		}
	}
	return field.ErrorList(errs)
}

func objectName(errs *spec.Errors, path *field.Path, name string) {
	errs.AddIf(name != "" && len(validation.IsDNS1123Subdomain(name)) > 0, path,
		"must be the name of an object in this namespace: lower-case letters, digits, - and .")
}

func oneOf[T ~string](errs *spec.Errors, path *field.Path, value T, choices ...T) {
	names := make([]string, len(choices))
	for i, choice := range choices {
		names[i] = string(choice)
	}
	errs.AddIf(!slices.Contains(choices, value), path, "must be one of %s, not %q", strings.Join(names, ", "), value)
}

func labels(errs *spec.Errors, path *field.Path, labels map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		errs.AddIf(len(validation.IsQualifiedName(key))+len(validation.IsValidLabelValue(labels[key])) > 0, path.Key(key),
			"is not a valid label: at most 63 letters, digits, -, _ and . in the key's name and in the value")
	}
}

// DropWhatLendingExcludes removes the fields of a job from a step that has none.
// The platform's go quietly, and the step's own are mistakes.
func DropWhatLendingExcludes(s *spec.Spec, own spec.Spec) field.ErrorList {
	forCluster := func(s spec.Spec) spec.Spec {
		return spec.Spec{
			Profile: s.Profile, Cluster: s.Cluster, Sharing: s.Sharing, Queue: s.Queue,
			JobTimeout: s.JobTimeout, StartTimeout: s.StartTimeout, QueueTimeout: s.QueueTimeout,
			Submitter: spec.SubmitterSpec{WaitForWorkers: s.Submitter.WaitForWorkers},
		}
	}
	var errs spec.Errors
	kept := reflect.ValueOf(forCluster(own))
	for one, value := range reflect.ValueOf(own).Fields() {
		name, _, _ := strings.Cut(one.Tag.Get("json"), ",")
		errs.AddIf(!reflect.DeepEqual(value.Interface(), kept.FieldByIndex(one.Index).Interface()), field.NewPath(name),
			"is for a job, and rayshare exec runs a command here; remove it, or use rayshare run")
	}
	*s = forCluster(*s)
	s.Entrypoint = "(a command that borrows the cluster)"
	return field.ErrorList(errs)
}
