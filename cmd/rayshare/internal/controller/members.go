package controller

import (
	"context"
	"log/slog"
	"sync"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/inspect"
	"github.com/rayshare/rayshare/sharing"
)

const (
	// EnabledLabel makes a namespace join when its value is true.
	EnabledLabel = "rayshare.dev/enabled"
	// rolePoll is how often a labelled namespace is asked for our role, which no permission lets us watch.
	rolePoll = 4 * time.Second
)

// Enabled reports whether a namespace has the label to join.
func Enabled(namespace *corev1.Namespace) bool { return namespace.Labels[EnabledLabel] == "true" }

// serveMember serves a labelled namespace from when it has our role until it leaves.
func (n *namespaces) serveMember(ctx context.Context, name string) {
	var admitted bool
	// A cache that began before the role would back off for up to a minute.
	_ = wait.PollUntilContextCancel(ctx, rolePoll, true, func(ctx context.Context) (bool, error) {
		_, err := n.inUse(ctx, name)
		admitted = err == nil
		return admitted || !n.labelled(ctx, name), nil
	})
	if !admitted {
		return
	}
	slog.Info("a namespace has joined", "namespace", name)
	serving, stop := context.WithCancel(ctx)
	var server sync.WaitGroup
	member := n.Controller
	member.leaving = func(ctx context.Context) bool { return !n.labelled(ctx, name) }
	server.Go(func() { member.serve(serving, name) })
	left := wait.PollUntilContextCancel(ctx, n.SweepPeriod, false, func(ctx context.Context) (bool, error) {
		// Without the label, its clusters and steps are still seen off.
		inUse, err := n.inUse(ctx, name)
		return apierrors.IsForbidden(err) || err == nil && !inUse && !n.labelled(ctx, name) && n.release(ctx, name) == nil, nil
	}) == nil
	stop()
	server.Wait()
	if left {
		n.Metrics.Forget(name)
		slog.Info("a namespace has left", "namespace", name)
	}
}

// labelled takes a namespace that cannot be read to be as it was.
func (n *namespaces) labelled(ctx context.Context, name string) bool {
	var namespace corev1.Namespace
	err := n.watched.Get(ctx, client.ObjectKey{Name: name}, &namespace)
	return err == nil && Enabled(&namespace) || client.IgnoreNotFound(err) != nil
}

// inUse reports whether a namespace has a cluster of ours, or a step without a verdict.
func (n *namespaces) inUse(ctx context.Context, name string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, releaseTimeout)
	defer cancel()
	clusters := metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: rayv1.GroupVersion.String(), Kind: "RayClusterList"}}
	err := n.Connection.List(ctx, &clusters, client.InNamespace(name), client.MatchingLabels{sharing.ManagedByLabel: sharing.ManagedBy})
	if err != nil || len(clusters.Items) > 0 {
		return true, err
	}
	records := metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMapList"}}
	err = n.Connection.List(ctx, &records, client.InNamespace(name), client.MatchingLabelsSelector{Selector: inspect.Records(false)})
	return len(records.Items) > 0, err
}
