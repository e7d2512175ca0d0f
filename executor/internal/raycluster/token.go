package raycluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/internal/kuberay"
)

// TokenKey is the token's key in its Secret.
const TokenKey = "auth_token"

func namespaceToken() *corev1.SecretKeySelector {
	return &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: spec.TokenSecret}, Key: TokenKey}
}

// EnsureToken fills the namespace's token Secret if it is empty. The chart creates it empty, so that
// no rendered manifest holds a token and no role needs to create Secrets.
func EnsureToken(ctx context.Context, c client.Client, namespace string) error {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: spec.TokenSecret}}
	err := kube.Edit(ctx, c, secret, func() bool {
		if len(secret.Data[TokenKey]) > 0 {
			return false
		}
		secret.StringData = map[string]string{TokenKey: rand.Text() + rand.Text()}
		return true
	})
	if apierrors.IsNotFound(err) {
		return result.EndAs(engine.Error,
			"namespace %s has no Secret %s for Ray's token; add the namespace to the namespaces value of rayshare's chart",
			namespace, spec.TokenSecret)
	}
	return err
}

// RefillToken fills the token's Secret if a pod waits because somebody has emptied it. It passes the reason for the wait on.
func (m *Manager) RefillToken(ctx context.Context, namespace string, reason error) error {
	if !strings.Contains(reason.Error(), "CreateContainerConfigError") || !strings.Contains(reason.Error(), spec.TokenSecret) {
		return reason
	}
	return cmp.Or(EnsureToken(ctx, m.Client, namespace), reason)
}

// PassTokenInVariables does in place of authOptions what KubeRay would. Before 1.6 it cannot take a token from our
// Secret, and no version does without rayVersion. Its init container copies the variables of Ray's.
func PassTokenInVariables(cluster *rayv1.RayCluster) {
	variables := []corev1.EnvVar{
		{Name: spec.AuthModeVariable, Value: string(rayv1.AuthModeToken)},
		{Name: spec.TokenVariable, ValueFrom: &corev1.EnvVarSource{SecretKeyRef: namespaceToken()}},
	}
	cluster.Spec.AuthOptions = nil
	for _, pod := range kuberay.PodTemplates(&cluster.Spec) {
		if len(pod.Spec.Containers) > 0 {
			DefaultEnv(&pod.Spec.Containers[0], variables...)
		}
	}
	if kuberay.Autoscales(&cluster.Spec) {
		cluster.Spec.AutoscalerOptions = cmp.Or(cluster.Spec.AutoscalerOptions, &rayv1.AutoscalerOptions{})
		autoscaler := corev1.Container{Env: cluster.Spec.AutoscalerOptions.Env}
		DefaultEnv(&autoscaler, variables...)
		cluster.Spec.AutoscalerOptions.Env = autoscaler.Env
	}
}

// FencedLabel is on the pods whose Ray is not known to ask for a token. The chart's NetworkPolicy selects them.
const FencedLabel = "rayshare.dev/fenced"

// Fenced reports whether the cluster's pods start with FencedLabel.
func Fenced(cluster *rayv1.RayCluster) bool {
	return cluster.Spec.HeadGroupSpec.Template.Labels[FencedLabel] != ""
}

func guardIfOpen(cluster *rayv1.RayCluster, auth spec.AuthMode) {
	hasToken := TokenSource(cluster) != nil
	if hasToken && spec.RayAtLeast(cluster.Spec.RayVersion, spec.FirstTokenVersion) {
		return
	}
	for _, pod := range kuberay.PodTemplates(&cluster.Spec) {
		metav1.SetMetaDataLabel(&pod.ObjectMeta, FencedLabel, "true")
		// A later Ray would make a token up, which no step has.
		if auth == spec.AuthNone && !hasToken && len(pod.Spec.Containers) > 0 {
			DefaultEnv(&pod.Spec.Containers[0], corev1.EnvVar{Name: spec.AuthModeVariable, Value: "disabled"})
		}
	}
}

// TokenSource returns where a cluster's token is, or nil if it has none.
func TokenSource(cluster *rayv1.RayCluster) *corev1.SecretKeySelector {
	for _, variable := range HeadContainer(cluster).Env {
		if variable.Name == spec.TokenVariable && variable.ValueFrom != nil {
			return variable.ValueFrom.SecretKeyRef
		}
	}
	if auth := cluster.Spec.AuthOptions; auth != nil && auth.Mode == rayv1.AuthModeToken {
		// Unless told otherwise, KubeRay generates a Secret with the cluster's name.
		name := cmp.Or(ptr.Deref(auth.SecretName, ""), cluster.Name)
		return &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: name}, Key: TokenKey}
	}
	return nil
}

// ReadToken returns the cluster's token, or "" if it has none.
func ReadToken(ctx context.Context, reader client.Reader, cluster *rayv1.RayCluster) (string, error) {
	return readToken(ctx, reader, cluster, TokenSource(cluster))
}

func readToken(ctx context.Context, reader client.Reader, cluster *rayv1.RayCluster, source *corev1.SecretKeySelector) (string, error) {
	if source == nil {
		return "", nil
	}
	var secret corev1.Secret
	err := reader.Get(ctx, client.ObjectKey{Namespace: cluster.Namespace, Name: source.Name}, &secret)
	if apierrors.IsForbidden(err) && source.Name != spec.TokenSecret {
		return "", fmt.Errorf("list the Secret %s under existingClusterSecrets in rayshare's chart: %w", source.Name, err)
	} else if err != nil {
		return "", fmt.Errorf("reading the token of cluster %s: %w", cluster.Name, err)
	}
	return strings.TrimSpace(string(secret.Data[source.Key])), nil
}
