package config

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	jsonpatch "github.com/evanphx/json-patch/v5"

	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/strict"
)

// merge lays sources over each other, the step last. It works on their JSON, where a field that
// was left out differs from one that was set to zero.
func merge(defaults, profile, step strict.Deferred[spec.Spec]) (spec.Spec, error) {
	merged := strict.Deferred[spec.Spec]{RawMessage: []byte("{}")}
	var labelKeys []string
	for _, source := range []strict.Deferred[spec.Spec]{defaults, profile, step} {
		if source.IsZero() {
			continue
		}
		decoded, err := source.Decode()
		if err != nil {
			return spec.Spec{}, err
		}
		if merged.RawMessage, err = overlay(merged, source.RawMessage, decoded); err != nil {
			return spec.Spec{}, err
		}
		labelKeys = append(labelKeys, decoded.Sharing.LabelKeys...)
	}
	decoded, err := merged.Decode()
	// The platform's keys stay, so that a step cannot share more widely than the platform allows.
	if len(labelKeys) > 0 {
		slices.Sort(labelKeys)
		decoded.Sharing.LabelKeys = slices.Compact(labelKeys)
	}
	return decoded, err
}

// overlay merges maps, merges worker groups by name, and replaces all else.
func overlay(base strict.Deferred[spec.Spec], laterJSON []byte, later spec.Spec) ([]byte, error) {
	earlier, err := base.Decode()
	if err != nil {
		return nil, err
	}
	merged := []byte(base.RawMessage)
	for _, removal := range outdated(earlier, later) {
		if merged, err = jsonpatch.MergePatch(merged, []byte(removal)); err != nil {
			return nil, err
		}
	}
	workers, err := mergeWorkers(merged, laterJSON)
	if err != nil {
		return nil, err
	}
	if merged, err = jsonpatch.MergePatch(merged, laterJSON); err != nil {
		return nil, err
	}
	return jsonpatch.MergePatch(merged, workers)
}

// outdated returns merge patches that remove what a later source makes untrue.
func outdated(earlier, later spec.Spec) []string {
	var removals []string
	if later.Entrypoint != "" || later.Python != "" || later.Prewarm {
		removals = append(removals, `{"entrypoint": null, "python": null, "prewarm": null}`)
	}
	if len(later.RuntimeEnv.Installers()) > 0 {
		removals = append(removals, `{"runtimeEnv": {"pip": null, "uv": null, "conda": null}}`)
	}
	before, after := earlier.Cluster.Forms(), later.Cluster.Forms()
	if len(before) > 0 && len(after) > 0 && !slices.Equal(before, after) {
		removals = append(removals, `{"cluster": null}`)
		// A demand for authentication holds for any cluster, whereas a waiver was for that one.
		if earlier.Cluster.Auth == spec.AuthToken {
			removals = append(removals, `{"cluster": {"auth": "token"}}`)
		}
	} else if earlier.Cluster.RayVersion != "" && spec.VersionOfImage(later.Cluster.Image) != "" {
		removals = append(removals, `{"cluster": {"rayVersion": null}}`)
	}
	return removals
}

type workersOnly struct {
	Cluster struct {
		Workers []json.RawMessage `json:"workers"`
	} `json:"cluster"`
}

// mergeWorkers returns a merge patch that sets the groups of both sources, merged by name.
func mergeWorkers(earlierJSON, laterJSON []byte) ([]byte, error) {
	var earlier, later workersOnly
	if err := cmp.Or(json.Unmarshal(earlierJSON, &earlier), json.Unmarshal(laterJSON, &later)); err != nil {
		return nil, err
	}
	if len(later.Cluster.Workers) == 0 {
		return []byte("{}"), nil
	}
	// The later source's groups come first, so that an error's index is the one that its author sees.
	inherited := earlier.Cluster.Workers
	for i, group := range later.Cluster.Workers {
		match := slices.IndexFunc(inherited, func(other json.RawMessage) bool { return groupName(other) == groupName(group) })
		if worker, _ := (strict.Deferred[spec.WorkerSpec]{RawMessage: group}).Decode(); worker.Name == "" && match < 0 && len(inherited) > 0 {
			return nil, fmt.Errorf("cluster.workers[%d].name: is required, or this would add a group beside %q; give that name to change it, "+
				"or another to add one",
				i, groupName(inherited[0]))
		}
		if match < 0 || string(group) == "null" {
			continue
		}
		merged, err := jsonpatch.MergePatch(inherited[match], group)
		if err != nil {
			return nil, err
		}
		later.Cluster.Workers[i] = merged
		inherited = slices.Delete(inherited, match, match+1)
	}
	later.Cluster.Workers = append(later.Cluster.Workers, inherited...)
	return json.Marshal(later)
}

func groupName(group json.RawMessage) string {
	worker, _ := strict.Deferred[spec.WorkerSpec]{RawMessage: group}.Decode()
	return cmp.Or(worker.Name, spec.DefaultGroupName)
}

func withEntrypoint(step []byte, entrypoint string) ([]byte, error) {
	patch, err := json.Marshal(spec.Spec{Entrypoint: entrypoint})
	if err != nil {
		return nil, err
	}
	return jsonpatch.MergePatch(step, patch)
}
