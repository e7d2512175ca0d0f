package raycluster

import (
	"cmp"
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/result"
)

// imageConfigMap is the chart's, for processes that have no flag with the image.
const imageConfigMap = "rayshare-image"

// OwnImage returns rayshare's image.
func (m *Manager) OwnImage(ctx context.Context, namespace string) (engine.Image, error) {
	if m.Image.Name != "" {
		return m.Image, nil
	}
	var named corev1.ConfigMap
	if err := m.Client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: imageConfigMap}, &named); client.IgnoreNotFound(err) != nil {
		return engine.Image{}, err
	}
	if named.Data["image"] == "" {
		return engine.Image{}, result.EndAs(engine.Error, "the step needs rayshare's image, but this rayshare was started without --image, "+
			"and namespace %s has no ConfigMap %s; upgrade rayshare's chart",
			namespace, imageConfigMap)
	}
	return engine.Image{Name: named.Data["image"], PullPolicy: corev1.PullPolicy(named.Data["pullPolicy"]),
		PullSecrets: strings.Fields(named.Data["pullSecrets"])}, nil
}

// AddPullSecrets adds those that a pod lacks.
func AddPullSecrets(pod *corev1.PodSpec, names []string) {
	for _, name := range names {
		if secret := (corev1.LocalObjectReference{Name: name}); !slices.Contains(pod.ImagePullSecrets, secret) {
			pod.ImagePullSecrets = append(pod.ImagePullSecrets, secret)
		}
	}
}

// keepAccountsPullSecrets writes out those of the pod's account, which Kubernetes gives only to a pod that names none.
func (m *Manager) keepAccountsPullSecrets(ctx context.Context, namespace string, pod *corev1.PodSpec) error {
	if len(pod.ImagePullSecrets) > 0 {
		return nil
	}
	var account corev1.ServiceAccount
	err := m.Client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: cmp.Or(pod.ServiceAccountName, "default")}, &account)
	pod.ImagePullSecrets = account.ImagePullSecrets
	return client.IgnoreNotFound(err)
}
