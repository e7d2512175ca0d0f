package config

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/executor/spec"
)

func TestStepPastALimitIsRefusedWithItsName(t *testing.T) {
	for step, limit := range map[string]string{
		"jobTimeout: 25h": "jobTimeout: is 25h, and the platform's " +
			"limits.maxJobTimeout is 24h",
		"sharing: {idleTimeout: 2h}":                "limits.maxIdleTimeout",
		"sharing: {keep: always, keepFor: forever}": "limits.maxKeepFor",
		"cluster: {workers: [{name: a, replicas: 9}]}": "cluster: can have 9 workers, " +
			"and the platform's limits.maxWorkers is 8",
		"cluster: {head: {resources: {limits: {amd.com/gpu: 5}}}}":                           "limits.maxGPUs",
		"profile: gpu\ncluster: {autoscaling: true, workers: [{name: gpu, maxReplicas: 5}]}": "can have 5 GPUs",
		"profile: whole\ncluster: {spec: {workerGroupSpecs: [{groupName: a, replicas: 1, minReplicas: 3, numOfHosts: 3, " +
			"template: {spec: {containers: [{name: a, image: b}]}}}]}}": "can have 9 workers",
	} {
		mistakes := errorsIn(t, platform(t), spec.Source{Text: []byte(anyJob + step)})
		require.Len(t, mistakes, 1, step)
		assert.Contains(t, mistakes[0], limit)
	}
}

func TestLimitsLowerTheBuiltInDefaults(t *testing.T) {
	config, err := Parse([]byte("defaults: {cluster: {image: 'rayproject/ray:2.54.0'}}\nlimits: {maxJobTimeout: 1h, maxIdleTimeout: 1m, " +
		"maxKeepFor: 2h, requireQueue: true, queues: [a]}"))
	require.NoError(t, err)
	merged := effective(t, config, anyJob+"queue: {name: a}\nsharing: {keep: always}")
	assert.Equal(t, []string{"1h", "1m", "2h"},
		[]string{merged.JobTimeout.String(), merged.Sharing.IdleTimeout.String(), merged.Sharing.KeepFor.String()})

	assert.Contains(t, errorsIn(t, config, spec.Source{Text: []byte(anyJob)})[0], "limits.requireQueue")
	assert.Contains(t, errorsIn(t, config, spec.Source{Text: []byte(anyJob + "queue: {name: b}")})[0], "limits.queues")
	assert.Equal(t, "standing", effective(t, config, anyJob+"cluster: {existing: standing}").Cluster.Existing,
		"it starts no cluster, and needs no queue")
}
