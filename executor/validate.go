package executor

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/rayshare/rayshare/internal/lib/strict"
	"github.com/rayshare/rayshare/sharing"
)

// maxJobText is what Linux allows for one argument or variable, which is how Ray passes the
// entrypoint and the runtime environment on, less room for what Ray and rayshare add.
const maxJobText = 120 << 10

// mistakes collects what is wrong with a step.
type mistakes field.ErrorList

func (m *mistakes) addIf(wrong bool, path *field.Path, format string, args ...any) {
	if wrong {
		*m = append(*m, strict.Mistake(path, format, args...))
	}
}

// requireIf is for a value that is missing, which a platform's configuration could supply.
func (m *mistakes) requireIf(missing bool, path *field.Path, detail string) {
	if missing {
		*m = append(*m, field.Required(path, detail))
	}
}

func (m *mistakes) objectName(path *field.Path, name string) {
	m.addIf(name != "" && len(validation.IsDNS1123Subdomain(name)) > 0, path, "must be the name of an object in this namespace: lower-case letters, digits, - and .")
}

func oneOf[T ~string](m *mistakes, path *field.Path, value T, choices ...T) {
	names := make([]string, len(choices))
	for i, choice := range choices {
		names[i] = string(choice)
	}
	m.addIf(!slices.Contains(choices, value), path, "must be one of %s, not %q", strings.Join(names, ", "), value)
}

func (m *mistakes) positive(path *field.Path, limit *Duration) {
	m.addIf(limit != nil && *limit == 0, path, "must be longer than zero; leave it out for the default")
}

// validate returns the mistakes in an effective step.
func (s *Spec) validate() field.ErrorList {
	var m mistakes
	s.validateJob(&m)
	m.positive(field.NewPath("queueTimeout"), s.QueueTimeout)
	m.positive(field.NewPath("jobTimeout"), s.JobTimeout)
	m.positive(field.NewPath("startTimeout"), s.StartTimeout)
	s.RuntimeEnv.validate(&m, field.NewPath("runtimeEnv"))
	if s.Cluster.hasKnownRay() {
		s.RuntimeEnv.checkAgainstKnownRay(&m, field.NewPath("runtimeEnv"))
	}
	s.Driver.validate(&m, field.NewPath("driver"))
	s.Cluster.validate(&m, field.NewPath("cluster"))
	s.Sharing.validate(&m, field.NewPath("sharing"))
	s.Submitter.validate(&m, field.NewPath("submitter"))
	m.objectName(field.NewPath("queue", "name"), s.Queue.Name)
	m.objectName(field.NewPath("queue", "workloadPriorityClass"), s.Queue.WorkloadPriorityClass)
	return field.ErrorList(m)
}

func (s *Spec) validateJob(m *mistakes) {
	entrypoint, python, prewarm := field.NewPath("entrypoint"), field.NewPath("python"), field.NewPath("prewarm")
	hasEntrypoint, hasPython := strings.TrimSpace(s.Entrypoint) != "", strings.TrimSpace(s.Python) != ""
	m.requireIf(!hasEntrypoint && !hasPython && !s.Prewarm, entrypoint, "is required, unless there is python or prewarm: the shell line to run, such as python train.py")
	m.addIf(hasEntrypoint && hasPython, python, "excludes entrypoint; keep one")
	m.addIf(s.Prewarm && (hasEntrypoint || hasPython), prewarm, "runs no job, so it excludes entrypoint and python; give it a step of its own")
	m.addIf(s.Prewarm && s.Sharing.Scope == sharing.ScopeStep, prewarm, "is of no use to a dedicated cluster; set sharing.scope to run or labels")
	m.addIf(s.Prewarm && s.Cluster.Existing != "", prewarm, "is of no use with cluster.existing; remove the step")
	m.addIf(strings.ContainsRune(s.Entrypoint, 0), entrypoint, "must not contain a NUL character")
	m.addIf(len(s.Entrypoint) > maxJobText, entrypoint, "must be at most %d KiB; put the script in the image or the working_dir", maxJobText>>10)
	m.addIf(len(s.Python) > maxJobText, python, "must be at most %d KiB; put the code in the image or the working_dir", maxJobText>>10)
}

// installers lists which of pip, uv and conda are given.
func (r RuntimeEnv) installers() []string {
	var given []string
	for name, value := range map[string]json.RawMessage{"pip": r.Pip, "uv": r.UV, "conda": r.Conda} {
		if len(value) > 0 {
			given = append(given, name)
		}
	}
	slices.Sort(given)
	return given
}

func (r RuntimeEnv) validateSize(m *mistakes, path *field.Path) {
	encoded, err := json.Marshal(r)
	m.addIf(err != nil || len(encoded) > maxJobText, path, "must be at most %d KiB; put large values in files", maxJobText>>10)
}

func (r RuntimeEnv) validate(m *mistakes, path *field.Path) {
	r.validateSize(m, path)
	installers := r.installers()
	m.addIf(len(installers) > 1, path, "has %s, and Ray takes only one of them", strings.Join(installers, " and "))
	r.validateRequirements(m, path)
	for _, name := range slices.Sorted(maps.Keys(r.EnvVars)) {
		at := path.Child("env_vars").Key(name)
		m.addIf(name == "" || strings.ContainsAny(name, "=\x00"), at, "is not a valid name for a variable")
		m.addIf(strings.ContainsRune(r.EnvVars[name], 0), at, "must not contain a NUL character")
	}
}

func (d DriverSpec) validate(m *mistakes, path *field.Path) {
	m.addIf(d.CPUs < 0, path.Child("cpus"), "must not be negative")
	m.addIf(d.GPUs < 0, path.Child("gpus"), "must not be negative")
	m.addIf(d.Memory != nil && tooLittleMemory(*d.Memory), path.Child("memory"), memoryAdvice)
	for _, name := range slices.Sorted(maps.Keys(d.CustomResources)) {
		at := path.Child("customResources").Key(name)
		m.addIf(d.CustomResources[name] < 0, at, "must not be negative")
		m.addIf(name == "CPU" || name == "GPU" || name == "memory", at, "is not a custom resource; use cpus, gpus or memory")
	}
}

func (s SharingSpec) validate(m *mistakes, path *field.Path) {
	oneOf(m, path.Child("scope"), s.Scope, sharing.ScopeLabels, sharing.ScopeRun, sharing.ScopeStep)
	oneOf(m, path.Child("keep"), s.Keep, KeepNever, KeepOnFailure, KeepAlways)
	m.addIf(s.MaxJobs != nil && *s.MaxJobs < 1, path.Child("maxJobs"), "must be at least 1; leave it out for no limit")
	m.positive(path.Child("maxAge"), s.MaxAge)
	m.addIf(*s.KeepFor == KeepDuration{}, path.Child("keepFor"), "must be longer than zero; to keep nothing, set sharing.keep to never")
	keys := path.Child("labelKeys")
	m.addIf(s.LabelKeys != nil && len(s.LabelKeys) == 0, keys, "must list a label; to share within the run only, set sharing.scope to run")
	for _, key := range s.LabelKeys {
		m.addIf(len(validation.IsQualifiedName(key)) > 0, keys, "%q is not a label key, such as team or example.com/project", key)
	}
}

func (s SubmitterSpec) validate(m *mistakes, path *field.Path) {
	oneOf(m, path.Child("mode"), s.Mode, SubmitFromPod, SubmitInline)
	validateResources(m, path.Child("resources"), s.Resources)
	template, err := s.PodTemplate.Decode()
	m.addIf(err != nil, path.Child("podTemplate"), "%v", err)
	pod := path.Child("podTemplate", "spec")
	m.addIf(template.Spec.RestartPolicy != "" && template.Spec.RestartPolicy != corev1.RestartPolicyNever, pod.Child("restartPolicy"), "must be Never")
	m.addIf(len(template.Spec.Containers) > 1, pod.Child("containers"), "must have only the submitter; a sidecar goes under initContainers")
	if len(template.Spec.Containers) > 0 {
		container, at := template.Spec.Containers[0], pod.Child("containers").Index(0)
		m.addIf(len(container.Command)+len(container.Args) > 0 || container.Image != "", at, "must not set image, command or args: it runs rayshare's submitter")
		m.addIf(container.Resources.Size() > 0, at.Child("resources"), "must be given as submitter.resources")
	}
}

// validateResources finds what would otherwise surface only when the pod is refused.
func validateResources(m *mistakes, path *field.Path, resources corev1.ResourceRequirements) {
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
			m.addIf(!extended && !standard, at, "is not a resource; use cpu, memory, or a name with a domain such as nvidia.com/gpu")
			m.addIf(amount.Sign() < 0, at, "must not be negative")
			m.addIf(name == corev1.ResourceMemory && amount.Sign() > 0 && tooLittleMemory(amount), at, memoryAdvice)
			m.addIf(extended && amount.MilliValue()%1000 != 0, at, "must be a whole number; to share a GPU between jobs, use driver.gpus")
			m.addIf(!extended && limited && amount.Cmp(limit) > 0, at, "is above the limit of %s; raise the limit too", &limit)
			m.addIf(extended && (!limited || amount.Cmp(limit) != 0), at, "needs an equal limit; give it under limits")
		}
	}
}

const memoryAdvice = "is less than 1Mi; write the unit as in 512Mi or 4Gi (m means a thousandth of a byte)"

func tooLittleMemory(amount resource.Quantity) bool {
	return !amount.IsZero() && amount.CmpInt64(1<<20) < 0
}
