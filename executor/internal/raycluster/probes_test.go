package raycluster

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/executor/config"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/kuberay"
)

func TestPodsGetOurProbesUnlessKubeRaysOwnNeedNoWget(t *testing.T) {
	for cluster, ports := range map[string][]int{
		`{image: "rayproject/ray:2.53.0", workers: [{rayStartParams: {dashboard-agent-listen-port: "7000"}}]}`:     {52365, 7000},
		`{image: "rayproject/ray:2.52.1", workers: [{}]}`:                                                          {52365, 52365},
		`{spec: {headGroupSpec: {template: {spec: {containers: [{name: ray, image: "python:slim"}]}}}}}`:           {52365},
		`{spec: {headGroupSpec: {template: {spec: {containers: [{name: ray, image: "rayproject/ray:2.54.0"}]}}}}}`: nil,
	} {
		step, err := config.Config{}.Effective(spec.Source{Text: []byte("{entrypoint: x, cluster: " + cluster + "}")})
		require.NoError(t, err)
		template, err := Template("test", step)
		require.NoError(t, err)
		var probed []int
		for _, pod := range kuberay.PodTemplates(&template.Spec) {
			if probe := pod.Spec.Containers[0].StartupProbe; probe != nil {
				probed = append(probed, probe.HTTPGet.Port.IntValue())
			}
		}
		assert.Equal(t, ports, probed, cluster)
	}
}
