package fresh

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/internal/kuberay"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/sharing"
)

// ProbeTimeout is how long a pull may take. An image that has not changed needs a second.
const ProbeTimeout = time.Minute

// movingImage is one that Kubernetes pulls again for each pod.
type movingImage struct {
	// pod runs it, in container.
	pod       *corev1.Pod
	container corev1.Container
	// running has the ID of what each pod has got.
	running []string
}

// movingImages returns those of the cluster's own containers, in the pods from before some time.
func (c *Checker) movingImages(ctx context.Context, cluster *rayv1.RayCluster, before time.Time) ([]*movingImage, error) {
	var named []string
	for _, pod := range kuberay.PodTemplates(&cluster.Spec) {
		for _, one := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			if one.Name != node.Program && !strings.Contains(one.Image, "@") {
				named = append(named, one.Name)
			}
		}
	}
	var pods corev1.PodList
	err := c.Cached.List(ctx, &pods, client.InNamespace(cluster.Namespace), client.MatchingLabels{kuberay.NameLabel: cluster.Name})
	slices.SortFunc(pods.Items, func(a, b corev1.Pod) int { return cmp.Compare(a.Name, b.Name) })
	var images []*movingImage
	for i := range pods.Items {
		pod := &pods.Items[i]
		if pod.DeletionTimestamp != nil || !pod.CreationTimestamp.Time.Before(before.Truncate(time.Second)) {
			continue
		}
		for _, one := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			id := imageID(pod, one.Name)
			if one.ImagePullPolicy != corev1.PullAlways || !slices.Contains(named, one.Name) || id == "" {
				continue
			}
			at := slices.IndexFunc(images, func(other *movingImage) bool { return other.container.Image == one.Image })
			if at < 0 {
				at, images = len(images), append(images, &movingImage{pod: pod, container: one})
			}
			images[at].running = append(images[at].running, id)
		}
	}
	return images, err
}

func imageID(pod *corev1.Pod, container string) string {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if status.Name == container {
			return status.ImageID
		}
	}
	return ""
}

// pullAgain names an image that a run would get anew on a fresh cluster, or returns "". It takes the word of pods from since or later.
// Only the kubelet has the credentials to ask a registry, so a small pod pulls each image again, on a node that has it.
// The run's steps share those pods. current is called before they go, if there were any and all is well.
func (c *Checker) pullAgain(ctx context.Context, cluster *rayv1.RayCluster, run types.UID, since time.Time,
	current func() error) (old string, err error) {
	images, err := c.movingImages(ctx, cluster, since)
	if len(images) == 0 || err != nil {
		return "", err
	}
	var probes []*corev1.Pod
	var waiting error
	for _, image := range images {
		probe := image.probe(cluster, run)
		probes = append(probes, probe)
		differs, err := c.compare(ctx, image, probe)
		old, waiting = cmp.Or(old, differs), cmp.Or(waiting, err)
	}
	if old == "" && waiting == nil {
		waiting = current()
	}
	if old == "" && waiting != nil {
		return "", waiting
	}
	for _, probe := range probes {
		// One that stays goes with the cluster.
		_ = c.Client.Delete(ctx, probe, client.GracePeriodSeconds(0))
	}
	return old, nil
}

func (c *Checker) compare(ctx context.Context, image *movingImage, probe *corev1.Pod) (string, error) {
	unknown := func(why string) (string, error) {
		return fmt.Sprintf("its image %s may have been rebuilt, and the pod that would tell %.300s; name the image by a tag of its own, "+
			"or by its digest", image.container.Image, why), nil
	}
	found := &corev1.Pod{}
	err := c.Cached.Get(ctx, client.ObjectKeyFromObject(probe), found)
	if apierrors.IsNotFound(err) {
		found.CreationTimestamp.Time = c.Now()
		err = client.IgnoreAlreadyExists(c.Client.Create(ctx, probe))
	}
	pulled := imageID(found, probe.Spec.Containers[0].Name)
	switch {
	case apierrors.IsForbidden(err), apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
		return unknown("is refused: " + err.Error())
	case err != nil:
		return "", err
	case pulled != "" && slices.ContainsFunc(image.running, func(id string) bool { return id != pulled }):
		return fmt.Sprintf("its image %s has been rebuilt", image.container.Image), nil
	case pulled != "":
		return "", nil
	case found.Status.Phase == corev1.PodFailed, c.Now().Sub(found.CreationTimestamp.Time) >= ProbeTimeout:
		return unknown("has not started: " + cmp.Or(c.Clusters.PodTrouble(ctx, found), "it is still pulling"))
	}
	return "", result.WaitFor("a pull of %s, which tells whether it has been rebuilt since the cluster started", image.container.Image)
}

// probe returns a pod that is admitted wherever Ray's is, and exits at once.
func (i *movingImage) probe(cluster *rayv1.RayCluster, run types.UID) *corev1.Pod {
	small := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse("32Mi")}
	ray := i.pod.Spec
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: cluster.Namespace, Name: fmt.Sprintf("rayshare-pull-%.10x",
				sha256.Sum256(fmt.Append(nil, cluster.UID, run, i.container.Image))),
			Labels: map[string]string{sharing.ManagedByLabel: sharing.ManagedBy, raycluster.WatchLabel: string(run),
				"sidecar.istio.io/inject": "false"},
			Annotations: map[string]string{"linkerd.io/inject": "disabled"},
			// Kueue leaves a pod alone whose controller is a RayCluster.
			OwnerReferences: []metav1.OwnerReference{kuberay.Controller(cluster.Name, cluster.UID)},
		},
		Spec: corev1.PodSpec{
			NodeName: ray.NodeName, Tolerations: ray.Tolerations, ServiceAccountName: ray.ServiceAccountName, ImagePullSecrets: ray.ImagePullSecrets,
			SecurityContext: ray.SecurityContext, AutomountServiceAccountToken: new(false), RestartPolicy: corev1.RestartPolicyNever,
			Containers: []corev1.Container{{
				Name: "pull", Image: i.container.Image, ImagePullPolicy: corev1.PullAlways, Command: []string{"true"},
				SecurityContext: i.container.SecurityContext, Resources: corev1.ResourceRequirements{Requests: small, Limits: small},
			}},
		},
	}
}
