package raycluster

import (
	"encoding/json"
	"strings"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/kuberay"
	"github.com/rayshare/rayshare/internal/node"
)

// maxAhead keeps a long list out of each pod's spec, and out of each process's environment.
const maxAhead = 16 << 10

// InstallAhead has each node of a new cluster install the step's packages, without a job.
func InstallAhead(cluster *rayv1.RayCluster, step spec.Spec) {
	all := step.RuntimeEnv
	// A variable of the step may name the index. Without it, a package of the same name could come from another.
	if len(all.Installers()) == 0 || len(step.Env)+len(step.EnvFrom)+len(step.PassEnv)+len(all.ImageURI)+len(all.Container) > 0 {
		return
	}
	text, err := json.Marshal(spec.RuntimeEnv{EnvVars: all.EnvVars, Pip: all.Pip, UV: all.UV, Conda: all.Conda})
	if err != nil || len(text) > maxAhead || !HasNodeAgent(cluster) {
		return
	}
	// Kubernetes would expand $(NAME).
	ahead := corev1.EnvVar{Name: node.AheadVariable, Value: strings.ReplaceAll(string(text), "$", "$$")}
	for _, pod := range kuberay.PodTemplates(&cluster.Spec) {
		DefaultEnv(&pod.Spec.Containers[0], ahead)
	}
}
