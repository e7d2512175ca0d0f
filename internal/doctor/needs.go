package doctor

import (
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/rayshare/rayshare/executor"
)

// need is one permission.
type need struct {
	authorizationv1.ResourceAttributes
	everywhere bool
}

// needs spells out permissions on a resource, which is written as kubectl does: resource.group/subresource.
func needs(verbs, resource string) []need {
	var all []need
	for verb := range strings.FieldsSeq(verbs) {
		n := need{ResourceAttributes: authorizationv1.ResourceAttributes{Verb: verb}}
		n.Resource, n.Subresource, _ = strings.Cut(resource, "/")
		if n.Resource, n.Group, _ = strings.Cut(n.Resource, "."); n.Resource == "secrets" {
			n.Name = executor.TokenSecret
		}
		all = append(all, n)
	}
	return all
}

func everywhere(all []need) []need {
	for i := range all {
		all[i].everywhere = true
	}
	return all
}

func (n need) String() string {
	return n.Verb + " " + strings.TrimSuffix(strings.TrimSuffix(n.Resource+"."+n.Group, ".")+"/"+n.Subresource+n.Name, "/")
}

// A test holds these equal to the chart's roles.
var (
	taskSetStatus = needs("patch", "workflowtasksets.argoproj.io/status")
	stepNeeds     = slices.Concat(
		needs("get list watch create patch", "rayclusters.ray.io"), needs("get list watch create patch delete", "rayjobs.ray.io"),
		needs("get list create update", "configmaps"), needs("get list watch", "pods"), needs("list watch", "events"), needs("get patch", "secrets"),
		needs("get list", "localqueues.kueue.x-k8s.io"), needs("list watch", "workloads.kueue.x-k8s.io"),
		everywhere(needs("get list", "workloadpriorityclasses.kueue.x-k8s.io")),
	)
	argoPluginNeeds = slices.Concat(stepNeeds, taskSetStatus,
		needs("get list watch patch", "workflows.argoproj.io"), needs("get list watch", "workflowtasksets.argoproj.io"))
	argoAgentNeeds  = slices.Concat(taskSetStatus, needs("list watch", "workflowtasksets.argoproj.io"))
	tektonStepNeeds = slices.Concat(stepNeeds, needs("get patch", "pipelineruns.tekton.dev"), needs("get patch", "taskruns.tekton.dev"))
)

func (e *exam) controllerNeeds() []need {
	all := slices.Concat(
		needs("get list watch patch delete", "rayclusters.ray.io"), needs("list patch delete", "rayjobs.ray.io"),
		needs("get list watch update patch delete", "configmaps"), needs("get list", "pods"), needs("get", "secrets"), needs("create patch", "events.events.k8s.io"),
		everywhere(slices.Concat(needs("list watch", "namespaces"),
			needs("list", "clusterqueues.kueue.x-k8s.io"), needs("list", "localqueues.kueue.x-k8s.io"), needs("list", "workloads.kueue.x-k8s.io"))),
	)
	if e.engines == nil || slices.Contains(e.engines, "argo") {
		all = slices.Concat(all, needs("get list watch patch", "workflows.argoproj.io"), needs("get list watch", "workflowtasksets.argoproj.io"))
	}
	if e.engines == nil || slices.Contains(e.engines, "tekton") {
		all = slices.Concat(all, needs("get list watch patch", "pipelineruns.tekton.dev"), needs("get list watch patch", "taskruns.tekton.dev"))
	}
	return all
}
