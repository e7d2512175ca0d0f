package manifests

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rayshare/rayshare/internal/testenv"
)

func TestTeamsReleaseNeedsItsLabelAndItsAccounts(t *testing.T) {
	team := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "team"}}
	require.NoError(t, testenv.API.Create(t.Context(), team))
	helm := func(args ...string) (string, error) {
		output, err := exec.CommandContext(t.Context(), filepath.Join(os.Getenv("KUBEBUILDER_ASSETS"), "helm"),
			append(args, "--namespace", team.Name, "--kubeconfig", testenv.Kubeconfig(t, testenv.API.Config))...).CombinedOutput()
		return string(output), err
	}
	install := func(accounts string) (string, error) {
		return helm("upgrade", "--install", "rayshare", "chart", "--set",
			"image.repository=example/rayshare,controller.enabled=false,controller.namespace=platform,"+
				"networkPolicy.enabled=true,argo.serviceAccounts={"+accounts+"}")
	}
	said, err := install("runner")
	require.Error(t, err)
	assert.Contains(t, said, "kubectl label namespace team rayshare.dev/enabled=true")

	team.Labels = map[string]string{"rayshare.dev/enabled": "true"}
	require.NoError(t, testenv.API.Update(t.Context(), team))
	said, err = install("runner")
	require.Error(t, err)
	assert.Contains(t, said, "there is no ServiceAccount team/runner")

	require.NoError(t, testenv.API.Create(t.Context(),
		&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: team.Name, Name: "runner"}}))
	said, err = install("runner")
	require.NoError(t, err, said)
	said, err = install("runner,gone")
	require.NoError(t, err, "an account that has gone holds up no upgrade: %s", said)
	assert.Contains(t, said, "upgrade again: team/gone")

	manifest, err := helm("get", "manifest", "rayshare")
	require.NoError(t, err, manifest)
	assert.Contains(t, manifest, "runner.service-account-token")
	assert.Contains(t, manifest, "name: \"rayshare-controller\"\n    namespace: \"platform\"")
	assert.Contains(t, manifest, "secrets:\n  - name: rayshare-executor-plugin.service-account-token")
	for _, text := range []string{"gone.service-account-token", "kind: Deployment", "runAsUser"} {
		assert.NotContains(t, manifest, text)
	}
	hooks, err := helm("get", "hooks", "rayshare")
	require.NoError(t, err, hooks)
	assert.Equal(t, []int{1, 0}, []int{strings.Count(hooks, "kind: RoleBinding"), strings.Count(hooks, "kind: Cluster")},
		"the team could use the clean-up's account")
}
