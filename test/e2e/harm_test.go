//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/sharing"
)

// needLab skips a test that reaches into the node. In the lab, /proc has the lab's processes and no others.
func (s *scenario) needLab() {
	if os.Getenv("RAYSHARE_LAB") == "" {
		s.Skip("this test needs the lab")
	}
}

// victim names containers: those of the pods that a selector picks, or only one of each.
type victim struct{ namespace, selector, container string }

var (
	ourController = victim{"rayshare-system", "app.kubernetes.io/name=rayshare,!job-name", ""}
	kubeRay       = victim{"default", "app.kubernetes.io/component=kuberay-operator", ""}
)

func headOf(cluster sharing.ClusterRef) victim {
	return victim{cluster.Namespace, "ray.io/node-type=head,ray.io/cluster=" + cluster.Name, ""}
}

func workerOf(cluster sharing.ClusterRef) victim {
	return victim{cluster.Namespace, "ray.io/node-type=worker,ray.io/cluster=" + cluster.Name, ""}
}

func submitterOf(run client.Object) victim {
	return victim{run.GetNamespace(), sharing.RunLabel + "=" + string(run.GetUID()), ""}
}

// podOf returns the agent pod of a Workflow, or the pod of a TaskRun.
func podOf(run client.Object) victim {
	if _, isWorkflow := run.(*wfv1.Workflow); isWorkflow {
		return victim{run.GetNamespace(), "workflows.argoproj.io/component=agent,workflows.argoproj.io/workflow=" + run.GetName(), ""}
	}
	return victim{run.GetNamespace(), "tekton.dev/taskRun=" + run.GetName(), ""}
}

// driverOf returns the container in which rayshare drives the run's steps.
func driverOf(run client.Object) victim {
	pod := podOf(run)
	pod.container = "ray"
	return pod
}

func (s *scenario) pods(v victim) []corev1.Pod {
	selector, err := labels.Parse(v.selector)
	assert.NoError(s, err)
	var list corev1.PodList
	assert.NoError(s, api.List(s.Context(), &list, client.InNamespace(v.namespace), client.MatchingLabelsSelector{Selector: selector}))
	return list.Items
}

// processesWith returns the processes that have text in one of their files under /proc.
func processesWith(file, text string) []int {
	var pids []int
	paths, _ := filepath.Glob("/proc/[0-9]*/" + file)
	for _, path := range paths {
		// A process that has ended meanwhile is not wanted.
		if content, _ := os.ReadFile(path); strings.Contains(string(content), text) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			pids = append(pids, pid)
		}
	}
	return pids
}

func (s *scenario) processes(v victim) []int {
	s.needLab()
	var pids []int
	for _, pod := range s.pods(v) {
		for _, container := range pod.Status.ContainerStatuses {
			if _, id, started := strings.Cut(container.ContainerID, "://"); started && strings.Contains(container.Name, v.container) {
				pids = append(pids, processesWith("cgroup", id)...)
			}
		}
	}
	return pids
}

func signalAll(pids []int, signal syscall.Signal) {
	for _, pid := range pids {
		// It may have ended by itself.
		_ = syscall.Kill(pid, signal)
	}
}

// signal waits until the victim has processes, and signals them all.
func (s *scenario) signal(v victim, signal syscall.Signal) []int {
	s.Helper()
	var pids []int
	s.eventually(v.selector+" runs", func(c *assert.CollectT) {
		pids = s.processes(v)
		assert.NotEmpty(c, pids)
	})
	signalAll(pids, signal)
	return pids
}

// destroy ends the victim's pods without warning, as the loss of their node would. It reports whether there were any.
func (s *scenario) destroy(v victim) bool {
	pids, pods := s.processes(v), s.pods(v)
	signalAll(pids, syscall.SIGSTOP)
	for _, pod := range pods {
		assert.NoError(s, client.IgnoreNotFound(api.Delete(s.Context(), &pod, client.GracePeriodSeconds(0))))
	}
	signalAll(pids, syscall.SIGKILL)
	return len(pods) > 0
}

func (s *scenario) evict(v victim) { s.finish(s.eviction(v), 0) }

// eviction asks the API server, as kubectl drain does.
func (s *scenario) eviction(v victim) *exec.Cmd {
	pods := s.pods(v)
	require.Len(s, pods, 1)
	command := s.command("kubectl", "create", "--filename=-", "--raw=/api/v1/namespaces/"+v.namespace+"/pods/"+pods[0].Name+"/eviction")
	command.Stdin = strings.NewReader(`{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "` + pods[0].Name + `"}}`)
	return command
}

// freeze stops processes for as long as the fault is to last.
func freeze(pids []int, lasting time.Duration) {
	signalAll(pids, syscall.SIGSTOP)
	defer signalAll(pids, syscall.SIGCONT)
	time.Sleep(lasting)
}

func (s *scenario) apiServer() []int {
	s.needLab()
	pids := processesWith("comm", "kube-apiserver")
	require.Len(s, pids, 1)
	return pids
}

// The ways in which a dashboard fails, as iptables targets.
const (
	hangs    = "DROP"
	isCutOff = "REJECT --reject-with tcp-reset"
)

// breakDashboard puts a rule into the network namespace of a head's pod, and returns what takes it out.
func (s *scenario) breakDashboard(head int, how string) (mend func()) {
	iptables := func(operation string) {
		args := strings.Fields("--net --target " + strconv.Itoa(head) + " iptables " + operation + " INPUT ! -i lo -p tcp --dport 8265 -j " + how)
		// The rule goes with a pod that is gone.
		if output, err := exec.CommandContext(s.Context(), "nsenter", args...).CombinedOutput(); syscall.Kill(head, 0) == nil {
			assert.NoError(s, err, string(output))
		}
	}
	iptables("--insert")
	return func() { iptables("--delete") }
}

// switchOff scales a Deployment to nothing, until the test ends or calls the result.
func (s *scenario) switchOff(namespace, deployment string) (switchOn func()) {
	scale := func(replicas string) {
		s.run("kubectl", "scale", "--namespace", namespace, "deployment", deployment, "--replicas", replicas)
		s.run("kubectl", "rollout", "status", "--namespace", namespace, "deployment", deployment)
	}
	scale("0")
	s.Cleanup(func() { scale("1") })
	s.eventually(deployment+" is off", func(c *assert.CollectT) {
		assert.NotContains(c, s.run("kubectl", "get", "pods", "--namespace", namespace), deployment)
	})
	return func() { scale("1") }
}

// holdPods returns a node selector that no node matches, until the test calls the second result.
func (s *scenario) holdPods() (selector string, release func()) {
	s.Cleanup(func() { s.run("kubectl", "label", "nodes", "--all", s.pool+"-") })
	return "nodeSelector: {$POOL: here}", func() { s.run("kubectl", "label", "nodes", "--all", s.pool+"=here") }
}
