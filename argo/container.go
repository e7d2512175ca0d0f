package argo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/argoproj/argo-workflows/v3/pkg/apis/workflow"
	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/argo/variables"
	"github.com/rayshare/rayshare/argo/workflows"
	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/sharing"
)

const (
	workflowLabel    = workflow.WorkflowFullName + "/workflow"
	nodeIDAnnotation = workflow.WorkflowFullName + "/node-id"
	// containerPrefix begins the Step of a holder that is a call of "rayshare run": pod/<name>/<UID>/<container>/<call>.
	containerPrefix = "pod/"
	startPoll       = 200 * time.Millisecond
)

// ErrNoPod means that the container's pod is in another namespace than its steps.
var ErrNoPod = errors.New("the step's namespace does not have the workflow's pod")

// Container is the container of a workflow's pod that this process runs in.
type Container struct {
	Run engine.Run

	name   string
	pod    *corev1.Pod
	wf     *wfv1.Workflow
	labels map[string]string
}

// IdentifyContainer finds the workflow from what a container knows of itself: its name, its pod's host name, and its node's ID.
func IdentifyContainer(ctx context.Context, reader client.Reader, host client.ObjectKey, nodeID, name string) (*Container, error) {
	c := &Container{name: name}
	err := kube.Persist(ctx, func(ctx context.Context) (err error) {
		if c.pod, err = podOf(ctx, reader, host, nodeID); err != nil {
			return err
		}
		// Argo saves the start time, and the labels from workflowMetadata, after it creates the first pod.
		if err := wait.PollUntilContextCancel(ctx, startPoll, true, func(ctx context.Context) (bool, error) {
			c.wf = &wfv1.Workflow{}
			err := reader.Get(ctx, client.ObjectKey{Namespace: host.Namespace, Name: c.pod.Labels[workflowLabel]}, c.wf)
			awaitsNode := len(c.wf.Status.Nodes) > 0 && !c.wf.Status.Nodes.Has(nodeID) && time.Since(c.pod.CreationTimestamp.Time) < nodeTimeout
			return !c.wf.Status.StartedAt.IsZero() && !awaitsNode, err
		}); err != nil {
			return err
		}
		c.labels, err = variables.OmittedLabels(ctx, reader, c.wf)
		return err
	})
	if err != nil {
		return nil, err
	}
	// Without its nodes, a step is named after its pod.
	_ = workflows.Unpack(c.wf)
	c.Run, c.labels = runOf(c.wf), labels.Merge(c.labels, c.wf.Labels)
	return c, nil
}

// podOf falls back on the node's ID, since a host name is cut at 63 characters, and may be the node's.
func podOf(ctx context.Context, reader client.Reader, host client.ObjectKey, nodeID string) (*corev1.Pod, error) {
	ours := func(pod corev1.Pod) bool { return pod.Annotations[nodeIDAnnotation] == nodeID }
	var pod corev1.Pod
	if err := reader.Get(ctx, host, &pod); client.IgnoreNotFound(err) != nil || ours(pod) {
		return &pod, err
	}
	// The ID is the workflow's name, with a hash unless the node is the root.
	for _, name := range []string{nodeID[:max(strings.LastIndex(nodeID, "-"), 0)], nodeID} {
		var pods corev1.PodList
		if len(name) > validation.LabelValueMaxLength {
			continue
		}
		if err := reader.List(ctx, &pods, client.InNamespace(host.Namespace), client.MatchingLabels{workflowLabel: name}); err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(pods.Items, ours); i >= 0 {
			return &pods.Items[i], nil
		}
	}
	return nil, kube.Permanent(ErrNoPod)
}

// Step returns a new step each time: a script may make any number of calls. Its job is stopped once the container has exited.
func (c *Container) Step(name string, source spec.Source) engine.Step {
	id := containerPrefix + strings.Join([]string{c.pod.Name, string(c.pod.UID), c.name, rand.String(10)}, "/")
	if template := c.wf.Status.Nodes[c.pod.Annotations[nodeIDAnnotation]].TemplateName; template != "" {
		name = template + "/" + name
	}
	identity := identityOf(c.wf, c.pod.Annotations[nodeIDAnnotation], startedLate(c.wf))
	identity.Name = cmp.Or(identity.Name, c.pod.Name) + " " + c.name + " " + engine.Call(name, source)
	return engine.Step{
		Identity: identity, Holder: holderOf(c.wf, id), Name: name, Source: source, RunLabels: c.labels,
		Foreground: &engine.Foreground{Container: &engine.Container{Pod: c.pod.Name, Name: c.name}},
	}
}

// Engine returns Argo as a container sees it. It leaves the plugin's steps to the plugin, and so needs no permission to look at them.
func (*Container) Engine() engine.Engine { return containerEngine{} }

type containerEngine struct{ Engine }

func (e containerEngine) Alive(ctx context.Context, reader client.Reader, namespace string, holder sharing.Holder) (bool, error) {
	if holder.Step != "" && !strings.HasPrefix(holder.Step, containerPrefix) {
		return true, nil
	}
	return e.Engine.Alive(ctx, reader, namespace, holder)
}

// containerLives reports whether the container that has made a call has yet to exit.
func containerLives(ctx context.Context, reader client.Reader, namespace, call string) (bool, error) {
	parts := strings.Split(call, "/")
	if len(parts) < 4 {
		return false, fmt.Errorf("the step %q names no container", call)
	}
	var pod corev1.Pod
	if err := reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: parts[1]}, &pod); err != nil {
		return false, client.IgnoreNotFound(err)
	}
	exited := slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses),
		func(container corev1.ContainerStatus) bool {
			return container.Name == parts[3] && container.State.Terminated != nil
		})
	return string(pod.UID) == parts[2] && !exited && pod.Status.Phase != corev1.PodFailed && pod.Status.Phase != corev1.PodSucceeded, nil
}
