package workflows

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"

	"github.com/andybalholm/brotli"
	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/argoproj/argo-workflows/v3/util/file"
	"github.com/klauspost/compress/zstd"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/kube"
)

// maxWorkflow is the size above which Argo compresses a workflow's nodes, and past which it cannot store one.
const maxWorkflow = 1 << 20

// ErrTooLarge means that Argo could not store the workflow after an edit.
var ErrTooLarge = errors.New("the workflow would be too large")

// decompress reads status.compressedNodes. Argo 4.1 tells its three algorithms apart by their first bytes, of which brotli has none.
func decompress(compressed string, nodes any) error {
	data, err := base64.StdEncoding.DecodeString(compressed)
	switch {
	case err != nil:
	case bytes.HasPrefix(data, []byte("\x1f\x8b")):
		data, err = file.DecompressContent(data)
	case bytes.HasPrefix(data, []byte("\x28\xb5\x2f\xfd")):
		data, err = zstd.DecodeTo(nil, data)
	default:
		data, err = io.ReadAll(brotli.NewReader(bytes.NewReader(data)))
	}
	if err != nil {
		return fmt.Errorf("reading the workflow's status.compressedNodes: %w", err)
	}
	return json.Unmarshal(data, nodes)
}

// Unpack gives a workflow its nodes, if they are compressed.
func Unpack(wf *wfv1.Workflow) error {
	if len(wf.Status.Nodes) > 0 || wf.Status.CompressedNodes == "" {
		return nil
	}
	err := decompress(wf.Status.CompressedNodes, &wf.Status.Nodes)
	wf.Status.CompressedNodes = ""
	return err
}

// Edit applies change, which sees the nodes, as a compare-and-swap. The fields of a later Argo stay as they are.
func Edit(ctx context.Context, c client.Client, key client.ObjectKey, change func(*wfv1.Workflow) (bool, error)) error {
	stored := State.New()
	stored.SetNamespace(key.Namespace)
	stored.SetName(key.Name)
	var problem error
	err := kube.Edit(ctx, c, stored, func() (changed bool) {
		changed, problem = applyTo(stored, change)
		return changed && problem == nil
	})
	return errors.Join(err, problem)
}

func applyTo(stored *unstructured.Unstructured, change func(*wfv1.Workflow) (bool, error)) (bool, error) {
	status, _ := stored.Object["status"].(map[string]any)
	if compressed, _ := status["compressedNodes"].(string); compressed != "" {
		var nodes map[string]any
		if err := decompress(compressed, &nodes); err != nil {
			return false, err
		}
		status["nodes"] = nodes
		delete(status, "compressedNodes")
	}
	var wf wfv1.Workflow
	text, err := json.Marshal(stored)
	if err == nil {
		err = json.Unmarshal(text, &wf)
	}
	if err != nil {
		return false, err
	}
	known := wf.DeepCopy()
	if changed, err := change(&wf); !changed || err != nil {
		return false, err
	}
	before, errBefore := runtime.DefaultUnstructuredConverter.ToUnstructured(known)
	after, errAfter := runtime.DefaultUnstructuredConverter.ToUnstructured(&wf)
	if err := errors.Join(errBefore, errAfter); err != nil {
		return false, err
	}
	stored.Object, _ = graft(stored.Object, before, after).(map[string]any)
	return true, fit(stored)
}

// graft changes stored as before has become after. A merge patch would replace a list whole, and a strategic one cannot enter the nodes.
func graft(stored, before, after any) any {
	if reflect.DeepEqual(before, after) {
		return stored
	}
	switch now := after.(type) {
	case map[string]any:
		was, _ := before.(map[string]any)
		fields, found := stored.(map[string]any)
		if !found {
			return now
		}
		for name := range was {
			if _, stays := now[name]; !stays {
				delete(fields, name)
			}
		}
		for name, value := range now {
			if !reflect.DeepEqual(was[name], value) {
				fields[name] = graft(fields[name], was[name], value)
			}
		}
		return fields
	case []any:
		was, _ := before.([]any)
		items, _ := stored.([]any)
		for i, item := range now {
			if k := slices.IndexFunc(was, func(old any) bool { return reflect.DeepEqual(old, item) }); k >= 0 && k < len(items) {
				now[i] = items[k]
			}
		}
	}
	return after
}

// fit compresses the nodes if it has to, with gzip, which every Argo reads.
func fit(stored *unstructured.Unstructured) error {
	if !tooLarge(stored) {
		return nil
	}
	status, _ := stored.Object["status"].(map[string]any)
	nodes, err := json.Marshal(status["nodes"])
	delete(status, "nodes")
	if status["compressedNodes"] = file.CompressEncodeString(string(nodes)); err == nil && tooLarge(stored) {
		return ErrTooLarge
	}
	return err
}

func tooLarge(stored *unstructured.Unstructured) bool {
	text, err := json.Marshal(stored)
	return err != nil || len(text) > maxWorkflow
}
