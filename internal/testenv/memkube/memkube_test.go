package memkube

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"pgregory.net/rapid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type api interface {
	client.Reader
	Create(context.Context, client.Object, ...client.CreateOption) error
	Update(context.Context, client.Object, ...client.UpdateOption) error
	Patch(context.Context, client.Object, client.Patch, ...client.PatchOption) error
	Delete(context.Context, client.Object, ...client.DeleteOption) error
}

// caller works on one object, from a copy that may be out of date.
type caller struct {
	api  api
	seen *corev1.ConfigMap
}

func (c *caller) do(ctx context.Context, operation, value string) error {
	object := c.seen.DeepCopy()
	switch operation {
	case "create":
		return c.api.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: object.Namespace, Name: object.Name,
			Labels: map[string]string{"a": value}}})
	case "get":
		fresh := &corev1.ConfigMap{}
		err := c.api.Get(ctx, client.ObjectKeyFromObject(object), fresh)
		if err == nil {
			c.seen = fresh
		}
		return err
	case "update":
		object.Data = map[string]string{"a": value}
		return c.api.Update(ctx, object)
	case "label":
		object.Labels = map[string]string{"a": value, value: "true"}
	case "finish":
		object.Finalizers, object.Annotations = nil, map[string]string{"a": value}
	case "operations":
		return c.api.Patch(ctx, object, client.RawPatch(types.JSONPatchType, fmt.Appendf(nil,
			`[{"op": "replace", "path": "/metadata/resourceVersion", "value": %q}, {"op": "add", "path": "/data", "value": {"a": %q}}]`,
			object.ResourceVersion, value)))
	case "delete":
		return c.api.Delete(ctx, object)
	default:
		return c.api.Delete(ctx, object, client.Preconditions{UID: &object.UID, ResourceVersion: &object.ResourceVersion},
			client.PropagationPolicy(metav1.DeletePropagationForeground))
	}
	return c.api.Patch(ctx, object, client.MergeFromWithOptions(c.seen, client.MergeFromWithOptimisticLock{}))
}

// observe does an operation, and describes its answer and what is stored afterwards.
func (c *caller) observe(ctx context.Context, operation, value string) string {
	reason := apierrors.ReasonForError(c.do(ctx, operation, value))
	var list corev1.ConfigMapList
	err := c.api.List(ctx, &list, client.InNamespace(c.seen.Namespace), client.HasLabels{"a"})
	if len(list.Items) == 0 && reason == metav1.StatusReasonConflict {
		// API servers differ in which of the two they answer to an update of an object that is gone.
		reason = metav1.StatusReasonNotFound
	}
	described := fmt.Sprint(reason, err)
	for _, item := range list.Items {
		described += fmt.Sprint(item.Labels, item.Annotations, item.Data, item.Finalizers, item.DeletionTimestamp != nil)
	}
	return described
}

func TestAnswersAsARealAPIServerDoes(t *testing.T) {
	operations := rapid.SampledFrom([]string{"create", "get", "get", "update", "label", "finish", "operations", "delete",
		"delete if unchanged"})
	rapid.Check(t, func(r *rapid.T) {
		stub := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: testenv.Namespace(t), Name: "one"}}
		actual, imitation := &caller{testenv.API, stub}, &caller{&Server{Snapshot: Snapshot{}, Clock: clock.RealClock{}}, stub}
		for i, operation := range append([]string{"create", "get"}, rapid.SliceOfN(operations, 3, 10).Draw(r, "operations")...) {
			// rayshare never deletes a second time, which would change how the first goes on.
			if stored := All[*corev1.ConfigMap](imitation.api.(*Server).Snapshot); len(stored) > 0 && stored[0].DeletionTimestamp != nil &&
				operation[0] == 'd' {
				continue
			}
			value := fmt.Sprint("v", i)
			require.Equal(r, actual.observe(t.Context(), operation, value), imitation.observe(t.Context(), operation, value), operation)
		}
	})
}
