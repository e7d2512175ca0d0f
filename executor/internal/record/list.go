package record

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/sharing"
)

// pageSize is small because a closed record can hold 320 KiB of log and outputs.
const pageSize = 50

// Selector selects the ConfigMaps that are records: of the steps that have ended, or of the others.
func Selector(ended bool) labels.Selector {
	state := Open
	if ended {
		state = Closed
	}
	return labels.SelectorFromSet(labels.Set{StateLabel: state})
}

// With selects the records that have these labels.
func With(set labels.Set) labels.Selector {
	// The label is a constant, and valid.
	isRecord, _ := labels.NewRequirement(StateLabel, selection.Exists, nil)
	return labels.SelectorFromSet(set).Add(*isRecord)
}

// Each calls visit for the selected records, until that fails. It lists them in pages, so reader must not be a cache.
func Each(ctx context.Context, reader client.Reader, namespace string, selector labels.Selector,
	visit func(*corev1.ConfigMap) error) error {
	return kube.Each(ctx, reader, &corev1.ConfigMapList{}, visit,
		&client.ListOptions{Namespace: namespace, LabelSelector: selector, Limit: pageSize})
}

// OpenOf lists the records of a run's steps that have no verdict.
func OpenOf(namespace string, run types.UID) *client.ListOptions {
	return &client.ListOptions{Namespace: namespace, LabelSelector: labels.Set{StateLabel: Open, sharing.RunLabel: string(run)}.AsSelector()}
}
