package sharing

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/types"
)

const shortHashLength = 16

// Scope says which steps may share a cluster.
type Scope string

const (
	// ScopeLabels shares between all runs whose sharing labels are equal.
	ScopeLabels Scope = "labels"
	// ScopeRun shares between the steps of one run.
	ScopeRun Scope = "run"
	// ScopeStep gives each attempt of a step a cluster of its own.
	ScopeStep Scope = "step"
)

// Request is everything that decides which cluster a step gets. "rayshare explain" compares the fields that have a name in JSON as
// they are.
type Request struct {
	Namespace string            `json:"namespace"`
	Run       types.UID         `json:"-"`
	RunLabels map[string]string `json:"-"`
	Scope     Scope             `json:"-"`
	// LabelKeys lists the labels that the run must have. If it is empty, PoolLabel is used where the run has it.
	LabelKeys []string `json:"-"`
	// StepID counts only in ScopeStep.
	StepID        string `json:"-"`
	MaxJobs       int    `json:"sharing.maxJobs,omitempty"`
	MaxClusters   int    `json:"sharing.maxClusters"`
	Queue         string `json:"queue.name,omitempty"`
	PriorityClass string `json:"queue.workloadPriorityClass,omitempty"`
	// Removes is set if a run's leftovers are removed, but for those in KeepPaths.
	Removes   bool                 `json:"-"`
	KeepPaths []string             `json:"-"`
	Spec      rayv1.RayClusterSpec `json:"cluster.spec"`
	// Patch adds to Spec the fields that its Go type lacks.
	Patch json.RawMessage `json:"-"`
	// Storage describes the cluster's shared volume, if it has one.
	Storage     string            `json:"sharedStorage,omitempty"`
	Labels      map[string]string `json:"cluster.metadata.labels,omitempty"`
	Annotations map[string]string `json:"cluster.metadata.annotations,omitempty"`
}

// Key identifies the steps that share a cluster.
type Key struct {
	Hash string `json:"hash"`
	// Labels are the run's sharing labels.
	Labels map[string]string `json:"labels,omitempty"`
	// Run is set if only this run can use the cluster.
	Run types.UID `json:"run,omitempty"`
}

// hashed is the input of a key's hash. A new field must be left out while it is unset, or the
// release that adds it stops sharing with running clusters.
type hashed struct {
	Namespace     string            `json:"namespace"`
	Labels        map[string]string `json:"labels,omitempty"`
	Run           types.UID         `json:"run,omitempty"`
	StepID        string            `json:"stepID,omitempty"`
	MaxJobs       int               `json:"maxJobs,omitempty"`
	Queue         string            `json:"queue,omitempty"`
	PriorityClass string            `json:"priorityClass,omitempty"`
	Spec          json.RawMessage   `json:"spec"`
	Patch         json.RawMessage   `json:"patch,omitempty"`
	// GroupOrder says which groups the indexes in Patch mean.
	GroupOrder         []string          `json:"groupOrder,omitempty"`
	ClusterLabels      map[string]string `json:"clusterLabels,omitempty"`
	ClusterAnnotations map[string]string `json:"clusterAnnotations,omitempty"`
	ExtraClusters      int               `json:"extraClusters,omitempty"`
	Removes            bool              `json:"removes,omitempty"`
	KeepPaths          []string          `json:"keepPaths,omitempty"`
	Storage            string            `json:"storage,omitempty"`
}

// NewKey returns the key for request. It fails if the run lacks a label that LabelKeys lists,
// because leaving the label out would share the cluster more widely than was asked.
func NewKey(request Request) (Key, error) {
	labels, err := sharingLabels(request)
	if err != nil {
		return Key{}, err
	}
	key := Key{Labels: labels}
	if len(labels) == 0 {
		key.Run = request.Run
	}
	spec, err := canonicalJSON(request.Spec)
	if err != nil {
		return Key{}, fmt.Errorf("encoding the cluster spec: %w", err)
	}
	if request.Scope != ScopeStep {
		request.StepID = ""
	}
	if !request.Removes || key.Run != "" {
		request.KeepPaths = nil
	}
	var groupOrder []string
	for i := 0; len(request.Patch) > 0 && i < len(request.Spec.WorkerGroupSpecs); i++ {
		groupOrder = append(groupOrder, request.Spec.WorkerGroupSpecs[i].GroupName)
	}
	input, err := json.Marshal(hashed{
		Namespace: request.Namespace, Labels: labels, Run: key.Run, StepID: request.StepID,
		MaxJobs: request.MaxJobs, Queue: request.Queue, PriorityClass: request.PriorityClass, Spec: spec,
		Patch: request.Patch, GroupOrder: groupOrder, ClusterLabels: request.Labels, ClusterAnnotations: request.Annotations,
		Storage: request.Storage, ExtraClusters: max(request.MaxClusters-1,
			0), Removes: request.Removes, KeepPaths: slices.Compact(slices.Sorted(slices.Values(request.KeepPaths))),
	})
	if err != nil {
		return Key{}, fmt.Errorf("encoding the sharing key: %w", err)
	}
	sum := sha256.Sum256(input)
	key.Hash = hex.EncodeToString(sum[:])
	return key, nil
}

func sharingLabels(request Request) (map[string]string, error) {
	if request.Scope != ScopeLabels {
		return nil, nil
	}
	if len(request.LabelKeys) == 0 {
		if pool := request.RunLabels[PoolLabel]; pool != "" {
			return map[string]string{PoolLabel: pool}, nil
		}
		return nil, nil
	}
	labels := map[string]string{}
	var missing []string
	for _, key := range request.LabelKeys {
		// An empty value is usually a parameter that nobody filled in.
		if labels[key] = request.RunLabels[key]; labels[key] == "" {
			missing = append(missing, strconv.Quote(key))
		}
	}
	if len(missing) > 0 {
		return nil, fmt.Errorf("the run has no label %s: add it to the run's metadata.labels, or set sharing.scope to %q",
			strings.Join(missing, " or "), ScopeRun)
	}
	return labels, nil
}

func (k Key) short() string      { return k.Hash[:shortHashLength] }
func (k Key) namePrefix() string { return "rayshare-" + k.short() + "-" }

// ClusterName returns the name of one of the key's clusters.
func (k Key) ClusterName(generation int) string { return k.namePrefix() + strconv.Itoa(generation) }

// canonicalJSON encodes equal specs equally, however they were spelled.
func canonicalJSON(original rayv1.RayClusterSpec) ([]byte, error) {
	spec := original.DeepCopy()
	slices.SortFunc(spec.WorkerGroupSpecs, func(a, b rayv1.WorkerGroupSpec) int { return cmp.Compare(a.GroupName, b.GroupName) })
	spec.HeadGroupSpec.RayStartParams = nilIfEmpty(spec.HeadGroupSpec.RayStartParams)
	for i := range spec.WorkerGroupSpecs {
		group := &spec.WorkerGroupSpecs[i]
		group.RayStartParams = nilIfEmpty(group.RayStartParams)
		group.NumOfHosts = max(group.NumOfHosts, 1)
	}
	useDecimalQuantities(reflect.ValueOf(spec))
	encoded, err := json.Marshal(spec)
	if err != nil {
		return nil, err
	}
	// A merge patch drops nulls, which come and go with versions of the API types.
	withoutNulls, err := jsonpatch.MergePatch([]byte("{}"), encoded)
	if err != nil {
		return nil, err
	}
	// Encoding a generic tree sorts the keys, so the order of the types' fields does not matter.
	var tree any
	if err := json.Unmarshal(withoutNulls, &tree); err != nil {
		return nil, err
	}
	return json.Marshal(tree)
}

func nilIfEmpty(m map[string]string) map[string]string {
	if len(m) == 0 {
		return nil
	}
	return m
}

// useDecimalQuantities rewrites every quantity below v, so that 1Gi and 1073741824 encode alike.
func useDecimalQuantities(v reflect.Value) {
	if !v.IsValid() || !v.CanInterface() {
		return
	}
	if quantity, ok := v.Interface().(resource.Quantity); ok {
		v.Set(reflect.ValueOf(*resource.NewDecimalQuantity(*quantity.AsDec(), resource.DecimalSI)))
		return
	}
	switch v.Kind() {
	case reflect.Pointer:
		useDecimalQuantities(v.Elem())
	case reflect.Struct:
		for i := range v.NumField() {
			useDecimalQuantities(v.Field(i))
		}
	case reflect.Slice:
		for i := range v.Len() {
			useDecimalQuantities(v.Index(i))
		}
	case reflect.Map:
		for _, key := range v.MapKeys() {
			element := reflect.New(v.Type().Elem()).Elem()
			element.Set(v.MapIndex(key))
			useDecimalQuantities(element)
			v.SetMapIndex(key, element)
		}
	default:
	}
}

// Selector selects the key's clusters, and those of the others.
func (k Key) Selector(others ...Key) labels.Selector {
	values := []string{k.short()}
	for _, other := range others {
		values = append(values, other.short())
	}
	// The label is a constant, and a hash is a valid value.
	among, _ := labels.NewRequirement(keyLabel, selection.In, values)
	return labels.SelectorFromSet(labels.Set{ManagedByLabel: ManagedBy}).Add(*among)
}
