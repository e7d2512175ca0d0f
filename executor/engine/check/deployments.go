package check

import (
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"
)

// Operator describes another project's controller.
type Operator struct {
	Name string
	// Suffix is how its Deployment's name ends, with any of the project's own ways of installing it.
	Suffix string
	// Oldest is the first version that can work, if one is known.
	Oldest string
	// Tested are the oldest and the newest minor version that the lab runs.
	Tested [2]string
	// Serves reports whether a Deployment is responsible for a namespace. Default: for all.
	Serves func(d Deployment, namespace string) bool
}

// Deployment is that of a controller.
type Deployment struct{ *appsv1.Deployment }

func (d Deployment) String() string { return "Deployment " + d.Namespace + "/" + d.Name }

// Container returns the first container.
func (d Deployment) Container() corev1.Container { return d.Spec.Template.Spec.Containers[0] }

// Flag returns the value of a flag of the first container, with "true" for one that has none.
func (d Deployment) Flag(name string) string {
	args := slices.Concat(d.Container().Command, d.Container().Args)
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

// Version returns nil if the Deployment names none. It prefers the image's tag: a label may give the version of a chart.
func (d Deployment) Version() *version.Version {
	image, _, _ := strings.Cut(d.Container().Image, "@")
	for _, text := range []string{image[strings.LastIndex(image, ":")+1:], d.Labels["app.kubernetes.io/version"]} {
		if parsed, err := version.ParseGeneric(text); err == nil && !strings.Contains(text, "/") {
			return parsed
		}
	}
	return nil
}

// CheckOperator returns the Deployment that serves the namespace, if there is one.
func (e *Exam) CheckOperator(o Operator) (Deployment, bool) {
	if e.DeploymentsErr != nil {
		e.Unknown(o.Name, e.DeploymentsErr)
		return Deployment{}, false
	}
	var others []Deployment
	for i := range e.Deployments {
		if d := (Deployment{&e.Deployments[i]}); strings.HasSuffix(d.Name, o.Suffix) {
			if o.Serves == nil || o.Serves(d, e.Namespace) {
				e.checkRunning(o, d)
				return d, true
			}
			others = append(others, d)
		}
	}
	if len(others) > 0 {
		e.Problem(o.Name, fmt.Sprintf("%s does not watch namespace %s", others[0], e.Namespace), "add the namespace to those that it watches")
	} else {
		// A cloud may run it out of sight.
		e.Unknown(o.Name, fmt.Errorf("its resources are installed, but no Deployment's name ends in %s; --smoke shows whether it works",
			o.Suffix))
	}
	return Deployment{}, false
}

func (e *Exam) checkRunning(o Operator, d Deployment) {
	tested := o.Tested[0] + " to " + o.Tested[1]
	switch found := d.Version(); {
	case d.Status.AvailableReplicas == 0:
		e.NotAvailable(o.Name, d)
	case found == nil:
		e.OK(o.Name, fmt.Sprintf("%s runs; its image names no version (tested: %s)", d, tested))
	case o.Oldest != "" && d.Before(o.Oldest):
		e.Problem(o.Name, fmt.Sprintf("version %s is too old", found), fmt.Sprintf("upgrade %s and its CRDs to %s or later", o.Name, o.Oldest))
	case d.Before(o.Tested[0]), version.MajorMinor(found.Major(), found.Minor()).GreaterThan(version.MustParseGeneric(o.Tested[1])):
		e.Advise(o.Name, fmt.Sprintf("%s runs version %s, which rayshare has not been tested with (tested: %s)", d, found, tested),
			"see whether it works with: rayshare doctor --smoke")
	default:
		e.OK(o.Name, fmt.Sprintf("%s runs version %s (tested: %s)", d, found, tested))
	}
}

// Before reports whether the Deployment names a version that is older than first.
func (d Deployment) Before(first string) bool {
	return d.Version() != nil && d.Version().LessThan(version.MustParseGeneric(first))
}

// NotAvailable notes that d has no pod.
func (e *Exam) NotAvailable(title string, d Deployment) {
	e.Problem(title, d.String()+" has no available pod",
		fmt.Sprintf("see why with: kubectl -n %s describe deployment %s; kubectl -n %[1]s get pods", d.Namespace, d.Name))
}
