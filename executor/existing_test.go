package executor

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/internal/testenv"
)

func TestMalformedClusterDoesNotHideAMisspeltName(t *testing.T) {
	w := newWorld(t)
	// The quantity fits the CRD's pattern, and Go's type refuses it.
	malformed := testenv.Objects(t, `{apiVersion: ray.io/v1, kind: RayCluster, metadata: {name: standing},
  spec: {headGroupSpec: {template: {spec: {containers: [{name: ray, resources: {limits: {cpu: "1e1.5"}}}]}}}}}`)[0]
	malformed.SetNamespace(w.object.Namespace)
	require.NoError(t, testenv.API.Create(t.Context(), malformed))
	w.expect(w.step("a", anyJob+"cluster: {existing: standng}"), engine.Failed, "has no RayCluster standng")
}
