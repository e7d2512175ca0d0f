// Package manifests has only the tests of the chart. The lab installs it, so the end-to-end tests
// show that its roles suffice; these show that they are no more than that.
package manifests

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	"github.com/rayshare/rayshare/executor/config"
	"github.com/rayshare/rayshare/internal/strict"
	"github.com/rayshare/rayshare/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestRolesAreNarrow(t *testing.T) {
	rendered, err := testenv.RenderChart(t, "namespaces={a,b}", "tekton.serviceAccounts={ci}", "existingClusterSecrets={standing}")
	require.NoError(t, err, rendered)
	rules := 0
	for document := range strings.SplitSeq(rendered, "\n---\n") {
		var role rbacv1.Role
		require.NoError(t, yaml.Unmarshal([]byte(document), &role))
		for _, rule := range role.Rules {
			rules++
			assert.NotContains(t, slices.Concat(rule.Verbs, rule.Resources, rule.APIGroups), "*", role.Name)
			if slices.Contains(rule.Resources, "secrets") {
				assert.NotEmpty(t, rule.ResourceNames, "%s may read any Secret", role.Name)
			}
			if role.Annotations["helm.sh/hook"] == "post-delete" {
				assert.NotContains(t, rule.Verbs, "create", "the uninstall only takes away")
				continue
			}
			if slices.Contains(rule.Resources, "rayclusters") && slices.Contains(rule.Verbs, "delete") {
				assert.Contains(t, []string{"rayshare-controller", "rayshare-user"}, role.Name)
			}
			if role.Kind == "ClusterRole" {
				assert.Subset(t, []string{"namespaces", "workloadpriorityclasses", "clusterqueues", "cohorts", "resourceflavors", "localqueues",
					"workloads"}, rule.Resources)
				assert.Subset(t, []string{"get", "list", "watch"}, rule.Verbs)
			}
		}
	}
	assert.Greater(t, rules, 50)
}

func TestEachEngineCanBeLeftOut(t *testing.T) {
	for engine, group := range map[string]string{"argo": "argoproj.io/", "tekton": "tekton.dev/"} {
		with, err := testenv.RenderChart(t, "namespaces={a}")
		require.NoError(t, err, with)
		assert.Contains(t, with, group)
		without, err := testenv.RenderChart(t, "namespaces={a}", engine+".enabled=false")
		require.NoError(t, err, without)
		assert.NotContains(t, without, group)
	}
}

func TestValuesThatWouldFailSilentlyAreRefused(t *testing.T) {
	for values, message := range map[string]string{
		"controller.enabled=false,namespaces={a}":                 "only the namespace that it is installed in",
		"controller.enabled=false,monitoring.serviceMonitor=true": "belongs in the release that has the controller",
		"namespaces={argo}":                          "Argo's own namespace",
		"namespaces={a},namespaceConfig.b.version=1": "which is not in namespaces",
		"namespaces={a},argo.serviceAccount=x":       "additional properties 'serviceAccount' not allowed",
		"namespaces=a":                               "/namespaces",
		"namespaces={a},lockLifetime=2min":           "/lockLifetime",
		"namespaces={a},config.profile.x=y":          "additional properties 'profile' not allowed",
	} {
		output, err := testenv.RenderChart(t, values)
		require.Error(t, err)
		assert.Contains(t, output, message)
	}
}

func TestSchemaTakesEveryFieldOfTheConfiguration(t *testing.T) {
	text, err := os.ReadFile("chart/values.schema.json")
	require.NoError(t, err)
	var schema struct {
		Definitions map[string]struct{ Properties map[string]json.RawMessage }
	}
	require.NoError(t, json.Unmarshal(text, &schema))
	assert.Equal(t, strict.FieldNames[config.Config](), slices.Sorted(maps.Keys(schema.Definitions["config"].Properties)))
}

func TestEveryAccountThatDrivesStepsMayReadPriorityClasses(t *testing.T) {
	rendered, err := testenv.RenderChart(t, "namespaces={a}", "tekton.serviceAccounts={ci}", "argo.containerServiceAccounts={script}")
	require.NoError(t, err, rendered)
	var accounts []string
	for document := range strings.SplitSeq(rendered, "\n---\n") {
		var binding rbacv1.ClusterRoleBinding
		require.NoError(t, yaml.Unmarshal([]byte(document), &binding))
		for _, subject := range binding.Subjects {
			if strings.HasSuffix(binding.Name, "-priorities") {
				accounts = append(accounts, subject.Name)
			}
		}
	}
	assert.ElementsMatch(t, []string{"rayshare-executor-plugin", "script", "ci"}, accounts)
}
