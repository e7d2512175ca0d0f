package executor

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/lib/kube"
	"github.com/rayshare/rayshare/internal/lib/rayjobs"
)

const (
	// TokenSecret holds the token of a namespace's clusters. Its name is fixed, so that no role needs to read other Secrets.
	TokenSecret   = "rayshare-ray-token"
	tokenKey      = "auth_token"
	tokenVariable = "RAY_AUTH_TOKEN" //nolint:gosec // a name, not a credential
)

// ensureToken fills the namespace's token Secret if it is empty. The chart creates it empty, so that
// no rendered manifest holds a token and no role needs to create Secrets.
func ensureToken(ctx context.Context, c client.Client, namespace string) error {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: TokenSecret}}
	err := kube.Edit(ctx, c, secret, func() bool {
		if len(secret.Data[tokenKey]) > 0 {
			return false
		}
		secret.StringData = map[string]string{tokenKey: rand.Text() + rand.Text()}
		return true
	})
	if apierrors.IsNotFound(err) {
		return end(Error, "namespace %s has no Secret %s for Ray's token; add the namespace to the namespaces value of rayshare's chart",
			namespace, TokenSecret)
	}
	return err
}

// refillToken fills the token's Secret if a pod waits because somebody has emptied it. It passes the reason for the wait on.
func (e *Executor) refillToken(ctx context.Context, reason error) error {
	if !strings.Contains(reason.Error(), "CreateContainerConfigError") || !strings.Contains(reason.Error(), TokenSecret) {
		return reason
	}
	return cmp.Or(ensureToken(ctx, e.Client, e.run.Namespace), reason)
}

// tokenSource returns where a cluster's token is, or nil if it has none.
func tokenSource(cluster *rayv1.RayCluster) *corev1.SecretKeySelector {
	for _, variable := range headContainer(cluster).Env {
		if variable.Name == tokenVariable && variable.ValueFrom != nil {
			return variable.ValueFrom.SecretKeyRef
		}
	}
	if auth := cluster.Spec.AuthOptions; auth != nil && auth.Mode == rayv1.AuthModeToken {
		// Unless told otherwise, KubeRay generates a Secret with the cluster's name.
		name := cmp.Or(ptr.Deref(auth.SecretName, ""), cluster.Name)
		return &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: name}, Key: tokenKey}
	}
	return nil
}

func headContainer(cluster *rayv1.RayCluster) corev1.Container {
	if containers := cluster.Spec.HeadGroupSpec.Template.Spec.Containers; len(containers) > 0 {
		return containers[0]
	}
	return corev1.Container{}
}

func readToken(ctx context.Context, reader client.Reader, cluster *rayv1.RayCluster) (string, error) {
	source := tokenSource(cluster)
	if source == nil {
		return "", nil
	}
	var secret corev1.Secret
	err := reader.Get(ctx, client.ObjectKey{Namespace: cluster.Namespace, Name: source.Name}, &secret)
	if apierrors.IsForbidden(err) && source.Name != TokenSecret {
		return "", fmt.Errorf("list the Secret %s under existingClusterSecrets in rayshare's chart: %w", source.Name, err)
	} else if err != nil {
		return "", fmt.Errorf("reading the token of cluster %s: %w", cluster.Name, err)
	}
	return strings.TrimSpace(string(secret.Data[source.Key])), nil
}

// dashboard returns the client for the attempt's cluster, or sharing.ErrGone.
func (s *site) dashboard(ctx context.Context, a *attempt) (rayjobs.Client, error) {
	// Another process may have moved the record to another cluster.
	if a.ray != nil && a.rayOf == *a.Cluster {
		return *a.ray, nil
	}
	cluster, err := s.cluster(ctx, *a.Cluster)
	if err != nil {
		return rayjobs.Client{}, err
	}
	token, err := readToken(ctx, s.Client, cluster)
	if err != nil {
		return rayjobs.Client{}, err
	}
	a.ray, a.rayOf = &rayjobs.Client{Token: token}, *a.Cluster
	a.ray.URL, a.ray.HTTP = s.Route(cluster)
	return *a.ray, nil
}

func dashboardService(cluster *rayv1.RayCluster) (name, port string) {
	port = cmp.Or(cluster.Spec.HeadGroupSpec.RayStartParams["dashboard-port"], strconv.Itoa(defaultDashboardPort))
	for _, exposed := range headContainer(cluster).Ports {
		if exposed.Name == dashboardPortName {
			port = strconv.Itoa(int(exposed.ContainerPort))
		}
	}
	return cmp.Or(cluster.Status.Head.ServiceName, cluster.Name+"-head-svc"), port
}

func dashboardURL(cluster *rayv1.RayCluster) string {
	service, port := dashboardService(cluster)
	return fmt.Sprintf("http://%s.%s.svc:%s", service, cluster.Namespace, port)
}

// ThroughAPIServer returns an Options.Route for processes outside the Kubernetes cluster.
func ThroughAPIServer(config *rest.Config) (func(*rayv1.RayCluster) (string, *http.Client), error) {
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	return func(cluster *rayv1.RayCluster) (string, *http.Client) {
		service, port := dashboardService(cluster)
		return server.JoinPath("api/v1/namespaces", cluster.Namespace, "services", service+":"+port, "proxy").String(), httpClient
	}, nil
}
