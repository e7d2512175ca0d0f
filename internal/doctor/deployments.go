package doctor

import (
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"
)

// operator describes another project's controller.
type operator struct {
	name string
	// suffix is how its Deployment's name ends, with any of the project's own ways of installing it.
	suffix string
	// oldest is the first version that can work, if one is known, and tested the one that the lab runs.
	oldest, tested string
	// serves reports whether a Deployment is responsible for a namespace. Default: for all.
	serves func(d deployment, namespace string) bool
}

type deployment struct{ *appsv1.Deployment }

func (d deployment) String() string { return "Deployment " + d.Namespace + "/" + d.Name }

func (d deployment) container() corev1.Container { return d.Spec.Template.Spec.Containers[0] }

// flag returns the value of a flag of the first container, with "true" for one that has none.
func (d deployment) flag(name string) string {
	args := slices.Concat(d.container().Command, d.container().Args)
	for i, arg := range args {
		switch key, value, joined := strings.Cut(strings.TrimLeft(arg, "-"), "="); {
		case key != name || !strings.HasPrefix(arg, "-"):
		case joined:
			return value
		case i+1 < len(args) && !strings.HasPrefix(args[i+1], "-"):
			return args[i+1]
		default:
			return "true"
		}
	}
	return ""
}

// version prefers the image's tag: a label may give the version of a chart.
func (d deployment) version() *version.Version {
	image, _, _ := strings.Cut(d.container().Image, "@")
	for _, text := range []string{image[strings.LastIndex(image, ":")+1:], d.Labels["app.kubernetes.io/version"]} {
		if parsed, err := version.ParseGeneric(text); err == nil && !strings.Contains(text, "/") {
			return parsed
		}
	}
	return nil
}

// checkOperator returns the Deployment that serves the namespace, if there is one.
func (e *exam) checkOperator(o operator) (deployment, bool) {
	if e.deploymentsErr != nil {
		e.unknown(o.name, e.deploymentsErr)
		return deployment{}, false
	}
	var others []deployment
	for i := range e.deployments {
		if d := (deployment{&e.deployments[i]}); strings.HasSuffix(d.Name, o.suffix) {
			if o.serves == nil || o.serves(d, e.Namespace) {
				e.checkRunning(o, d)
				return d, true
			}
			others = append(others, d)
		}
	}
	if len(others) > 0 {
		e.problem(o.name, fmt.Sprintf("%s does not watch namespace %s", others[0], e.Namespace), "add the namespace to those that it watches")
	} else {
		// A cloud may run it out of sight.
		e.unknown(o.name, fmt.Errorf("its resources are installed, but no Deployment's name ends in %s; --smoke shows whether it works", o.suffix))
	}
	return deployment{}, false
}

func (e *exam) checkRunning(o operator, d deployment) {
	switch found := d.version(); {
	case d.Status.AvailableReplicas == 0:
		e.notAvailable(o.name, d)
	case found == nil:
		e.ok(o.name, fmt.Sprintf("%s runs; its image names no version (tested: %s)", d, o.tested))
	case o.oldest != "" && found.LessThan(version.MustParseGeneric(o.oldest)):
		e.problem(o.name, fmt.Sprintf("version %s is too old", found), fmt.Sprintf("upgrade %s and its CRDs to %s or later", o.name, o.oldest))
	default:
		e.ok(o.name, fmt.Sprintf("%s runs version %s (tested: %s)", d, found, o.tested))
	}
}

func (e *exam) notAvailable(check string, d deployment) {
	e.problem(check, d.String()+" has no available pod",
		fmt.Sprintf("see why with: kubectl -n %s describe deployment %s; kubectl -n %[1]s get pods", d.Namespace, d.Name))
}
