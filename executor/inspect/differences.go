package inspect

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/sharing"
)

// Difference is something that keeps two steps from sharing a cluster, with its value for each.
type Difference struct{ What, First, Second string }

// Differences compares all that goes into the sharing keys of two steps.
func Differences(ctx context.Context, reader client.Reader, first, second StoredStep) ([]Difference, error) {
	var records [2]*record.Record
	for i, step := range []StoredStep{first, second} {
		r, err := record.Read(ctx, reader, step.Run.Namespace, step.Holder)
		if r == nil {
			return nil, cmp.Or(err, fmt.Errorf("the record of %s, step %s, is gone", step.Run.Name, step.Name))
		}
		records[i] = r
	}
	// The author's own fields say the most, but only those of one form can be compared.
	asWritten := slices.Equal(records[0].Step.Cluster.Forms(), records[1].Step.Cluster.Forms())
	var facts [2]map[string]string
	for i, r := range records {
		var err error
		if facts[i], err = factsOf(r, asWritten); err != nil {
			return nil, err
		}
	}
	all := maps.Clone(facts[0])
	maps.Copy(all, facts[1])
	var differences []Difference
	for _, what := range slices.Sorted(maps.Keys(all)) {
		if facts[0][what] != facts[1][what] {
			differences = append(differences, Difference{what, cmp.Or(facts[0][what], "-"), cmp.Or(facts[1][what], "-")})
		}
	}
	return differences, nil
}

func factsOf(r *record.Record, asWritten bool) (map[string]string, error) {
	facts := map[string]string{}
	for name, value := range r.Key.Labels {
		facts["label "+name] = value
	}
	switch scope := r.Step.Sharing.Scope; {
	case scope == sharing.ScopeStep:
		facts["sharing.scope"] = "step: only " + r.ObjectName()
	case scope == sharing.ScopeRun:
		facts["sharing.scope"] = "run: only " + r.Run.Name
	case r.Key.Run != "":
		facts["label "+sharing.PoolLabel] = "none, so only " + r.Run.Name
	}
	if facts["sharing.leftovers"] = string(r.Step.Sharing.Leftovers); r.Step.Sharing.Leftovers == spec.LeftoversRemove {
		facts["sharing.keepPaths"] = fmt.Sprint(slices.Sorted(slices.Values(r.Step.Sharing.KeepPaths)))
	}
	request, requestErr := raycluster.Request(r.Run.Namespace, r.Step, r.SharedStorage)
	text, textErr := json.Marshal(request)
	written, writtenErr := json.Marshal(map[string]any{"cluster": r.Step.Cluster})
	var tree map[string]any
	err := cmp.Or(requestErr, textErr, writtenErr, json.Unmarshal(text, &tree))
	if err == nil && (asWritten || r.OnExisting()) {
		delete(tree, "cluster.spec")
		err = json.Unmarshal(written, &tree)
	}
	for path, value := range tree {
		flatten(facts, path, value)
	}
	return facts, err
}

// flatten knows an item of a list by its name, if it has one.
func flatten(into map[string]string, path string, value any) {
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for key, inner := range value {
			flatten(into, path+"."+key, inner)
		}
	case []any:
		for i, item := range value {
			fields, _ := item.(map[string]any)
			flatten(into, fmt.Sprintf("%s[%v]", path, cmp.Or[any](fields["name"], fields["groupName"], i)), item)
		}
	default:
		into[path] = fmt.Sprint(value)
	}
}
