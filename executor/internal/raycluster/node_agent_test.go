package raycluster

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/rayshare/rayshare/internal/node"
)

func withNodeAgent(t *testing.T, pod string) (*corev1.PodTemplateSpec, bool) {
	cluster := &rayv1.RayCluster{}
	require.NoError(t, yaml.UnmarshalStrict([]byte(pod), &cluster.Spec.HeadGroupSpec.Template))
	addNodeAgent(cluster)
	return &cluster.Spec.HeadGroupSpec.Template, HasNodeAgent(cluster)
}

func TestEveryKindOfCommandStartsRayUnderTheNodeAgent(t *testing.T) {
	folder := t.TempDir()
	for name, script := range map[string]string{node.Program: `shift; RAYSHARE_NODE=1 PYTHONPATH=` + folder + ` exec "$@"`,
		"ray": `echo "$RAYSHARE_NODE $PYTHONPATH $*"`} {
		require.NoError(t, os.WriteFile(filepath.Join(folder, name), []byte("#!/bin/sh\n"+script), 0o700)) //nolint:gosec // a program
	}
	for container, c := range map[string]struct{ entrypoint, want string }{
		"{}": {"", "1 @ start\n"},
		"{command: [echo], args: ['once && export PYTHONPATH=/own']}": {"", "once\n1 /own:@ start\n"},
		"{command: [sh, -c], args: ['ray start \"a b\"']}":            {"", "1 @ start a b\n"},
		"{args: [sh, -c, ray start]}":                                 {"env", "1 @ start\n"},
		`{args: ["ray start 'a b'"]}`:                                 {"sh -c", "1 @ start a b\n"},
	} {
		pod, _ := withNodeAgent(t, "spec: {containers: ["+container+"]}")
		ray := pod.Spec.Containers[0]
		words := slices.Concat(strings.Fields(c.entrypoint), ray.Command, ray.Args)
		if !strings.Contains(container, "ray start") {
			// As KubeRay does.
			words = []string{"bash", "-c", "--", strings.Join(words, "  ") + " && true; ray start"}
		}
		for i := range words {
			words[i] = strings.ReplaceAll(words[i], node.ProgramFolder, folder)
		}
		command := exec.CommandContext(t.Context(), words[0], words[1:]...)
		command.Env = []string{"PATH=" + folder + ":" + os.Getenv("PATH")}
		printed, err := command.Output()
		require.NoError(t, err, container)
		assert.Equal(t, c.want, strings.ReplaceAll(string(printed), folder, "@"), container)
	}
	_, has := withNodeAgent(t, `{metadata: {annotations: {ray.io/overwrite-container-cmd: "true"}}, spec: {containers: [{}]}}`)
	assert.False(t, has, "the image's command is unknown")
}

func TestNodeAgentAddsNoQuotaAndKnowsTheKubeletsLimit(t *testing.T) {
	pod, _ := withNodeAgent(t, `spec:
  securityContext: {runAsUser: 0}
  initContainers: [{name: own}]
  volumes: [{name: rayshare-jobs, emptyDir: {sizeLimit: 3Ki}}, {name: team, persistentVolumeClaim: {claimName: team}}]
  containers:
  - volumeMounts: [{name: team, mountPath: /team/}, {name: team, mountPath: /code, readOnly: true}]
    resources: {requests: {cpu: 1}, limits: {memory: 1Gi, ephemeral-storage: 1Ki, nvidia.com/gpu: 1}}
  - resources: {limits: {ephemeral-storage: 1Ki}}`)
	added := pod.Spec.InitContainers[1]
	resources, err := yaml.Marshal(added.Resources)
	require.NoError(t, err)
	assert.YAMLEq(t, `{requests: {cpu: "1"}, limits: {memory: 1Gi, ephemeral-storage: 1Ki}}`, string(resources))
	assert.False(t, *added.SecurityContext.RunAsNonRoot, "the kubelet would refuse it")
	assert.Contains(t, pod.Spec.Containers[0].Env, corev1.EnvVar{Name: node.LimitVariable, Value: "2048"})
	assert.Contains(t, pod.Spec.Containers[0].Env, corev1.EnvVar{Name: node.VolumesVariable, Value: "/team"})
	assert.Len(t, pod.Spec.Volumes, 3)
}
