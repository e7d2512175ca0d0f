package manifests

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rayshare/rayshare/internal/testenv"
)

func TestUserMayRunTheCommandsInAStepsMessage(t *testing.T) {
	api, namespace := testenv.Anything(t), testenv.Namespace(t)
	rendered, err := testenv.RenderChart(t, "namespaces={"+namespace+"}")
	require.NoError(t, err, rendered)
	for _, object := range testenv.Objects(t, rendered) {
		if object.GetName() == "rayshare-user" {
			require.NoError(t, api.Create(t.Context(), object))
		}
	}
	require.NoError(t, api.Create(t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "ada"},
		RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: "rayshare-user"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: "ada"}},
	}))
	may := func(c require.TestingT, request authorizationv1.ResourceAttributes) bool {
		request.Namespace = namespace
		request.Resource, request.Subresource, _ = strings.Cut(request.Resource, "/")
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: "ada", ResourceAttributes: &request}}
		require.NoError(c, api.Create(t.Context(), review))
		return review.Status.Allowed
	}
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.True(c, may(c, authorizationv1.ResourceAttributes{Verb: "get", Resource: "pods"}))
	}, testenv.Patience, testenv.Tick)

	for command, requests := range map[string][]authorizationv1.ResourceAttributes{
		"kubectl port-forward service/NAME": {
			{Verb: "get", Resource: "services"}, {Verb: "list", Resource: "pods"},
			{Verb: "get", Resource: "pods/portforward"}, {Verb: "create", Resource: "pods/portforward"},
		},
		"reading the token": {{Verb: "get", Resource: "secrets", Name: "rayshare-ray-token"}},
		"rayshare release":  {{Verb: "delete", Group: "ray.io", Resource: "rayclusters"}},
		"rayshare logs":     {{Verb: "watch", Resource: "configmaps"}, {Verb: "get", Resource: "pods/log"}, {Verb: "list", Resource: "events"}},
	} {
		for _, request := range requests {
			assert.True(t, may(t, request), "%s needs %s %s", command, request.Verb, request.Resource)
		}
	}
	assert.False(t, may(t, authorizationv1.ResourceAttributes{Verb: "create", Resource: "pods/exec"}))
}
