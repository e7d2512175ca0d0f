package submitter

import (
	"regexp"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/rayshare/rayshare/internal/node"
)

// The kubelet gives the submitter pod a job's variables under these prefixes. Under their own names, they
// could not be told from the pod's, and one such as HTTPS_PROXY would act on the submitter.
const (
	envPrefix     = "RAYSHARE_ENV_"
	envFromPrefix = "RAYSHARE_ENV_FROM_"
)

// AskKubelet adds to the submitter's container what a step takes from Secrets and ConfigMaps.
func AskKubelet(container *corev1.Container, env []corev1.EnvVar, envFrom []corev1.EnvFromSource) {
	for i, variable := range env {
		if variable.ValueFrom != nil {
			container.Env = append(container.Env, corev1.EnvVar{Name: envPrefix + strconv.Itoa(i), ValueFrom: variable.ValueFrom})
		}
	}
	for _, source := range envFrom {
		source.Prefix = envFromPrefix + source.Prefix
		container.EnvFrom = append(container.EnvFrom, source)
	}
}

var reference = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// variables returns the job's variables as a container would have them: envFrom first, and then env in
// its order, where $(NAME) is an earlier one.
func (e *Extras) variables(around Surroundings) map[string]string {
	values, own := e.Artifacts.Variables(), map[string]string{}
	for _, pair := range around.Environ {
		name, value, _ := strings.Cut(pair, "=")
		own[name] = value
		if name, found := strings.CutPrefix(name, envFromPrefix); found && node.ValidName(name) {
			values[name] = value
		} else if found && around.Note != nil {
			around.Note("the job does not get %q from envFrom, since a shell cannot take that name; give the key another under env", name)
		}
	}
	for i, variable := range e.Env {
		if variable.ValueFrom == nil {
			values[variable.Name] = reference.ReplaceAllStringFunc(variable.Value, func(match string) string {
				if match == "$$" {
					return "$"
				}
				if value, found := values[match[2:len(match)-1]]; found {
					return value
				}
				return match
			})
		} else if value, found := own[envPrefix+strconv.Itoa(i)]; found {
			values[variable.Name] = value
		}
	}
	return values
}
