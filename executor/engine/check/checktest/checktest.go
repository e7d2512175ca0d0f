// Package checktest lets tests hold what "rayshare doctor" asks for equal to what the chart grants.
package checktest

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/rayshare/rayshare/executor/engine/check"
	"github.com/rayshare/rayshare/internal/testenv"
)

// Granted returns the permissions in the chart's roles with these names, which lack the prefix rayshare-.
func Granted(tb testing.TB, roles ...string) (granted []check.Need) {
	rendered, err := testenv.RenderChart(tb, "namespaces={research},argo.serviceAccounts={workflow},tekton.serviceAccounts={pipeline}")
	require.NoError(tb, err, rendered)
	for _, object := range testenv.Objects(tb, rendered) {
		if !slices.Contains(roles, strings.TrimPrefix(strings.TrimPrefix(object.GetName(), "rayshare-system-"), "rayshare-")) {
			continue
		}
		var role rbacv1.Role
		require.NoError(tb, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &role))
		for _, rule := range role.Rules {
			for _, resource := range rule.Resources {
				resource, subresource, _ := strings.Cut(resource, "/")
				needs := check.Needs(strings.Join(rule.Verbs, " "), resource+"."+rule.APIGroups[0]+"/"+subresource)
				if role.Kind == "ClusterRole" {
					check.Everywhere(needs)
				}
				granted = append(granted, needs...)
			}
		}
	}
	return granted
}
