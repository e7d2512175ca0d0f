package check

import (
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/rayshare/rayshare/executor/spec"
)

// Need is one permission.
type Need struct {
	authorizationv1.ResourceAttributes
	clusterWide bool
}

// Needs spells out permissions on a resource, which is written as kubectl does: resource.group/subresource.
func Needs(verbs, resource string) []Need {
	var all []Need
	for verb := range strings.FieldsSeq(verbs) {
		n := Need{ResourceAttributes: authorizationv1.ResourceAttributes{Verb: verb}}
		n.Resource, n.Subresource, _ = strings.Cut(resource, "/")
		if n.Resource, n.Group, _ = strings.Cut(n.Resource, "."); n.Resource == "secrets" {
			n.Name = spec.TokenSecret
		}
		all = append(all, n)
	}
	return all
}

// Everywhere makes needs apply to all namespaces.
func Everywhere(all []Need) []Need {
	for i := range all {
		all[i].clusterWide = true
	}
	return all
}

func (n Need) String() string {
	return n.Verb + " " + strings.TrimSuffix(strings.TrimSuffix(n.Resource+"."+n.Group, ".")+"/"+n.Subresource+n.Name, "/")
}

// StepNeeds are those of any process that drives steps. A test holds all needs equal to the chart's roles.
var StepNeeds = slices.Concat(
	Needs("get list watch create patch", "rayclusters.ray.io"), Needs("get list watch create patch delete", "rayjobs.ray.io"),
	Needs("get list create update", "configmaps"), Needs("get list watch create delete", "pods"), Needs("list watch",
		"events"), Needs("get patch", "secrets"),
	Needs("create", "persistentvolumeclaims"),
	Needs("get list", "localqueues.kueue.x-k8s.io"), Needs("list watch", "workloads.kueue.x-k8s.io"),
	Everywhere(Needs("get list", "workloadpriorityclasses.kueue.x-k8s.io")),
)
