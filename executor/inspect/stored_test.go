package inspect

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rayshare/rayshare/executor/internal/record"
)

func TestStoredRecordTellsItsWaits(t *testing.T) {
	golden, err := os.ReadFile("../internal/record/testdata/record-v1.json")
	require.NoError(t, err)
	step, err := ReadStep(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "rayshare-8213cb1eb257515678be"},
		Data: map[string]string{record.DataKey: string(golden)}})
	require.NoError(t, err)
	assert.True(t, step.ColdStart)
	assert.Equal(t, Waits{Slot: 30 * time.Second, Quota: 150 * time.Second, Cluster: time.Minute, Job: 5 * time.Second}, step.Waited)
}
