// Package memkube is an API server in memory, for simulations that make millions of calls. It has only
// what rayshare's safety rests on: versions, preconditions, finalizers and label selectors. Its test
// compares those with a real API server's. It is not safe for concurrent use.
package memkube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strconv"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

// Snapshot holds objects by their Go type, in the order of their keys. A write replaces a slice and
// never changes one, so a copy of the map is a cache that has fallen behind.
type Snapshot map[reflect.Type][]client.Object

// All returns the objects of one type. They must not be changed.
func All[T client.Object](s Snapshot) []T {
	var all []T
	for _, object := range s[reflect.TypeFor[T]()] {
		all = append(all, object.(T))
	}
	return all
}

func (s Snapshot) find(kind reflect.Type, key client.ObjectKey) (int, bool) {
	return slices.BinarySearchFunc(s[kind], key, func(object client.Object, key client.ObjectKey) int {
		return cmp.Or(cmp.Compare(object.GetNamespace(), key.Namespace), cmp.Compare(object.GetName(), key.Name))
	})
}

func (s Snapshot) stored(object client.Object, key client.ObjectKey) (client.Object, error) {
	if i, found := s.find(reflect.TypeOf(object), key); found {
		return s[reflect.TypeOf(object)][i], nil
	}
	return nil, apierrors.NewNotFound(schema.GroupResource{}, key.Name)
}

func copyInto(target, source client.Object) {
	reflect.ValueOf(target).Elem().Set(reflect.ValueOf(source.DeepCopyObject()).Elem())
}

// Get implements client.Reader.
func (s Snapshot) Get(_ context.Context, key client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	stored, err := s.stored(object, key)
	if err == nil {
		copyInto(object, stored)
	}
	return err
}

// List implements client.Reader.
func (s Snapshot) List(_ context.Context, list client.ObjectList, options ...client.ListOption) error {
	filter := new(client.ListOptions).ApplyOptions(options)
	items := reflect.ValueOf(list).Elem().FieldByName("Items")
	items.SetZero()
	for _, object := range s[reflect.PointerTo(items.Type().Elem())] {
		if (filter.Namespace == "" || filter.Namespace == object.GetNamespace()) &&
			(filter.LabelSelector == nil || filter.LabelSelector.Matches(labels.Set(object.GetLabels()))) {
			items.Set(reflect.Append(items, reflect.ValueOf(object.DeepCopyObject()).Elem()))
		}
	}
	return nil
}

// Server takes writes. Its Snapshot is always current.
type Server struct {
	Snapshot
	Clock clock.PassiveClock
	// Written, if set, is told of each write. One of the two objects may be nil.
	Written func(before, after client.Object)

	version int
}

// put stores object, which it takes over, or removes it once nothing holds up its deletion.
func (s *Server) put(object client.Object) {
	s.version++
	object.SetResourceVersion(strconv.Itoa(s.version))
	kind := reflect.TypeOf(object)
	i, found := s.find(kind, client.ObjectKeyFromObject(object))
	objects := slices.Clone(s.Snapshot[kind])
	var before client.Object
	if found {
		before = objects[i]
		objects = slices.Delete(objects, i, i+1)
	}
	if object.GetDeletionTimestamp() != nil && len(object.GetFinalizers()) == 0 {
		object = nil
	} else {
		objects = slices.Insert(objects, i, object)
	}
	if s.Snapshot[kind] = objects; s.Written != nil {
		s.Written(before, object)
	}
}

func (s *Server) current(object client.Object, uid types.UID, version string) (client.Object, error) {
	stored, err := s.stored(object, client.ObjectKeyFromObject(object))
	if err == nil && (uid != "" && uid != stored.GetUID() || version != "" && version != stored.GetResourceVersion()) {
		return nil, apierrors.NewConflict(schema.GroupResource{}, object.GetName(), errors.New("the object has been modified"))
	}
	return stored, err
}

func (s *Server) now() metav1.Time { return metav1.NewTime(s.Clock.Now()).Rfc3339Copy() }

// Create is as in client.Writer.
func (s *Server) Create(_ context.Context, object client.Object, _ ...client.CreateOption) error {
	if _, err := s.current(object, "", ""); err == nil {
		return apierrors.NewAlreadyExists(schema.GroupResource{}, object.GetName())
	}
	object.SetUID(types.UID("uid-" + strconv.Itoa(s.version)))
	object.SetCreationTimestamp(s.now())
	s.putCopy(object)
	return nil
}

func (s *Server) putCopy(object client.Object) {
	stored := object.DeepCopyObject().(client.Object)
	s.put(stored)
	object.SetResourceVersion(stored.GetResourceVersion())
}

// Update is as in client.Writer, and writes the status too.
func (s *Server) Update(_ context.Context, object client.Object, _ ...client.UpdateOption) error {
	_, err := s.current(object, object.GetUID(), object.GetResourceVersion())
	if err == nil {
		s.putCopy(object)
	}
	return err
}

type mergePatch struct {
	Metadata struct {
		ResourceVersion     string
		Labels, Annotations map[string]*string
		Finalizers          json.RawMessage
	}
	Spec json.RawMessage
}

// Patch is as in client.Writer, for merge patches and JSON Patches.
func (s *Server) Patch(ctx context.Context, object client.Object, patch client.Patch, _ ...client.PatchOption) error {
	data, err := patch.Data(object)
	if err == nil && patch.Type() == types.JSONPatchType {
		return s.applyOperations(ctx, object, data)
	}
	var decoded mergePatch
	if err := errors.Join(err, json.Unmarshal(data, &decoded)); err != nil {
		return err
	}
	stored, err := s.current(object, "", decoded.Metadata.ResourceVersion)
	if err != nil {
		return err
	}
	if decoded.Spec != nil || decoded.Metadata.Finalizers != nil {
		err = patchWhole(object, stored, func(text []byte) ([]byte, error) { return jsonpatch.MergePatch(text, data) })
	} else {
		// Most patches are of locks, and encoding the whole cluster would be most of a simulation's time.
		copyInto(object, stored)
		object.SetLabels(merged(stored.GetLabels(), decoded.Metadata.Labels))
		object.SetAnnotations(merged(stored.GetAnnotations(), decoded.Metadata.Annotations))
	}
	if err == nil {
		s.putCopy(object)
	}
	return err
}

func (s *Server) applyOperations(ctx context.Context, object client.Object, data []byte) error {
	operations, err := jsonpatch.DecodePatch(data)
	if err != nil {
		return err
	}
	stored, err := s.current(object, "", "")
	if err != nil {
		return err
	}
	if err := patchWhole(object, stored, operations.Apply); err != nil {
		return err
	}
	return s.Update(ctx, object)
}

func patchWhole(object, stored client.Object, apply func([]byte) ([]byte, error)) error {
	text, err := json.Marshal(stored)
	if err != nil {
		return err
	}
	if text, err = apply(text); err != nil {
		return err
	}
	reflect.ValueOf(object).Elem().SetZero()
	return json.Unmarshal(text, object)
}

func merged(values map[string]string, changes map[string]*string) map[string]string {
	result := map[string]string{}
	maps.Copy(result, values)
	for key, value := range changes {
		if delete(result, key); value != nil {
			result[key] = *value
		}
	}
	return result
}

// Delete is as in client.Writer. A foreground delete lasts until somebody removes its finalizer.
func (s *Server) Delete(_ context.Context, object client.Object, options ...client.DeleteOption) error {
	how := new(client.DeleteOptions).ApplyOptions(options)
	conditions := ptr.Deref(how.Preconditions, metav1.Preconditions{})
	stored, err := s.current(object, ptr.Deref(conditions.UID, ""), ptr.Deref(conditions.ResourceVersion, ""))
	if err != nil || stored.GetDeletionTimestamp() != nil {
		return err
	}
	deleted := stored.DeepCopyObject().(client.Object)
	deleted.SetDeletionTimestamp(new(s.now()))
	if ptr.Deref(how.PropagationPolicy, "") == metav1.DeletePropagationForeground {
		controllerutil.AddFinalizer(deleted, metav1.FinalizerDeleteDependents)
	}
	s.put(deleted)
	return nil
}
