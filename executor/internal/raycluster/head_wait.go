package raycluster

import (
	"slices"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/rayshare/rayshare/internal/node"
)

// shortenWaitForHead has the node agent's program wait for the head in KubeRay's init container, which inherits the variables and
// the mounts of Ray's. BASH_ENV gets it in there. That hides the image's own, which only a container of that image can tell.
func shortenWaitForHead(cluster *rayv1.RayCluster) {
	for i := range cluster.Spec.WorkerGroupSpecs {
		pod := &cluster.Spec.WorkerGroupSpecs[i].Template
		if installer(pod) == nil {
			continue
		}
		ray, keeper := &pod.Spec.Containers[0], newInstaller(pod)
		if slices.ContainsFunc(ray.Env, func(own corev1.EnvVar) bool { return own.Name == "BASH_ENV" }) {
			continue
		}
		keeper.Name, keeper.Command = "rayshare-bash-env", []string{installed, "bash-env", node.ProgramFolder}
		keeper.Image, keeper.ImagePullPolicy, keeper.EnvFrom = ray.Image, ray.ImagePullPolicy, slices.Clone(ray.EnvFrom)
		keeper.SecurityContext = ray.SecurityContext.DeepCopy()
		pod.Spec.InitContainers = append(pod.Spec.InitContainers, keeper)
		ray.Env = append(ray.Env, corev1.EnvVar{Name: "BASH_ENV", Value: node.ProgramFolder + "/" + node.BashEnv})
	}
}
