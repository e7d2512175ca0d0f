package validate

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/sharing"
)

// maxAnnotations leaves the rest of an object's 256 KiB to locks.
const maxAnnotations = 16 << 10

// setElsewhere are the keys that follow from other fields, with what to write instead.
var setElsewhere = map[string]string{
	"kueue.x-k8s.io/queue-name":     "use queue.name",
	"kueue.x-k8s.io/priority-class": "use queue.workloadPriorityClass",
	"kueue.x-k8s.io/elastic-job":    "it comes with autoscaling; remove it",
	sharing.ManagedByLabel:          "remove it",
	sharing.PoolLabel:               "put it on the run",
}

// Reserved says what to do about a label or an annotation that cluster.metadata may not have, or returns "".
func Reserved(key string) string {
	if domain, _, _ := strings.Cut(key, "/"); setElsewhere[key] == "" &&
		(domain == "rayshare.dev" || strings.HasSuffix(domain, ".rayshare.dev")) {
		return "remove it"
	}
	return setElsewhere[key]
}

func checkMetadata(m spec.ClusterMetadata, errs *spec.Errors, path *field.Path) {
	const ours = "is set by rayshare; %s"
	labels(errs, path.Child("labels"), m.Labels)
	for _, key := range slices.Sorted(maps.Keys(m.Labels)) {
		errs.AddIf(Reserved(key) != "", path.Child("labels").Key(key), ours, Reserved(key))
	}
	size := 0
	for _, key := range slices.Sorted(maps.Keys(m.Annotations)) {
		at := path.Child("annotations").Key(key)
		errs.AddIf(Reserved(key) != "", at, ours, Reserved(key))
		errs.AddIf(len(validation.IsQualifiedName(strings.ToLower(key))) > 0, at, "is not a valid key, such as owner or example.com/owner")
		size += len(key) + len(m.Annotations[key])
	}
	errs.AddIf(size > maxAnnotations, path.Child("annotations"), "must be at most %d KiB, since the cluster's locks are annotations too",
		maxAnnotations>>10)
}
