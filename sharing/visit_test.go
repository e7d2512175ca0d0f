package sharing

import (
	"os"
	"strings"
	"testing"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestStoredVisitOpensWhole(t *testing.T) {
	for _, sample := range []string{"testdata/visit-v1.json", "testdata/visit-v1-whole.json"} {
		golden, err := os.ReadFile(sample)
		require.NoError(t, err)
		var stored, written rayv1.RayCluster
		stored.Annotations = map[string]string{"visit.rayshare.dev/5d1c7b1e-0000-4000-8000-000000000001": strings.TrimSpace(string(golden))}
		_, visits := Visits(&stored)
		require.Len(t, visits, 1)
		putVisit(&written, visits[0])
		assert.Equal(t, stored.Annotations, written.Annotations)
	}
}
