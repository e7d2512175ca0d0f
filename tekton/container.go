package tekton

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// stepContainer is the container of a Task's step. Its arguments are flags for Tekton's entrypoint, "--", and the step's own.
type stepContainer corev1.Container

// stepContainers returns a pod's steps in the order in which they run.
func stepContainers(pod *corev1.Pod) []stepContainer {
	var steps []stepContainer
	for _, container := range pod.Spec.Containers {
		if strings.HasPrefix(container.Name, containerPrefix) {
			steps = append(steps, stepContainer(container))
		}
	}
	return steps
}

func (c stepContainer) flags() []string { return c.Args[:max(slices.Index(c.Args, "--"), 0)] }

// flag returns the value of one of the entrypoint's flags, or "".
func (c stepContainer) flag(name string) string {
	flags := c.flags()
	if i := slices.Index(flags, name); i >= 0 && i+1 < len(flags) {
		return flags[i+1]
	}
	return ""
}

// conditional reports whether the step has a "when". A step that is skipped reports no results.
func (c stepContainer) conditional() bool { return c.flag("--when_expressions") != "" }

// mentions reports whether text is anywhere where Tekton fills in step results.
func (c stepContainer) mentions(text string) bool {
	return slices.ContainsFunc(c.Args, func(arg string) bool { return strings.Contains(arg, text) }) ||
		slices.ContainsFunc(c.Env, func(variable corev1.EnvVar) bool { return strings.Contains(variable.Value, text) })
}
