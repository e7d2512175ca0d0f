package kube

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func TestListWhoseTokenExpiresIsNotCutShort(t *testing.T) {
	source := paged(&toolscache.ListWatch{ListWithContextFunc: func(_ context.Context, options metav1.ListOptions) (runtime.Object, error) {
		if options.Continue != "" {
			return nil, apierrors.NewResourceExpired("the continue token is too old")
		}
		return &corev1.PodList{ListMeta: metav1.ListMeta{Continue: "more"}, Items: make([]corev1.Pod, options.Limit)}, nil
	}}, func(client.Object) {})
	// An informer lists with such a pager.
	_, _, err := pager.New(source.ListWithContext).List(t.Context(), metav1.ListOptions{})
	assert.ErrorContains(t, err, "too old")
}
