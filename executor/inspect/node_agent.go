package inspect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"gomodules.xyz/jsonpatch/v2"
	"sigs.k8s.io/yaml"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
)

const patchAdvice = `# Adds rayshare's node agent. Save this as node-agent.yaml. The second command ends the cluster's jobs:
# KubeRay changes neither a pod nor the head's Service once they exist, and makes them anew.
#   kubectl patch -n %[1]s raycluster %[2]s --type json --patch-file node-agent.yaml
#   kubectl delete -n %[1]s services,pods -l ray.io/cluster=%[2]s
`

// NodeAgentPatch returns the JSON Patch, as YAML, that adds the node agent to somebody's cluster, or gives it this release's image.
func NodeAgentPatch(ctx context.Context, options engine.Options, namespace, name string) ([]byte, error) {
	clusters := raycluster.NewManager(&options)
	cluster, err := clusters.Existing(ctx, namespace, name)
	if err != nil {
		return nil, err
	}
	changed, err := clusters.WithNodeAgent(ctx, cluster)
	if err != nil {
		return nil, err
	} else if changed == nil {
		return nil, fmt.Errorf("a pod of cluster %s runs its image's own command, which the node agent has to start; "+
			"write that out as the container's command", name)
	}
	before, beforeErr := json.Marshal(cluster)
	after, afterErr := json.Marshal(changed)
	operations, err := jsonpatch.CreatePatch(before, after)
	if err := errors.Join(beforeErr, afterErr, err); err != nil {
		return nil, err
	} else if len(operations) == 0 {
		return nil, fmt.Errorf("cluster %s has this release's node agent already", name)
	}
	patch, err := yaml.Marshal(operations)
	return append(fmt.Appendf(nil, patchAdvice, namespace, name), patch...), err
}
