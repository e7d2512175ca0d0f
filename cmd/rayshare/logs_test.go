package main

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pipelinev1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/cmd/rayshare/internal/cli"
	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/engine/registry"
	"github.com/rayshare/rayshare/executor/inspect"
	"github.com/rayshare/rayshare/executor/janitor"
	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/sharing"
)

// transcript is text that one goroutine writes while another reads it.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *transcript) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *transcript) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

func (s *transcript) await(t *testing.T, pattern string) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) { assert.Regexp(c, pattern, s.String()) }, testenv.Patience, testenv.Tick)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// observed returns a connection, and a line for each of its requests.
func observed(t *testing.T) (kube.Connection, *transcript) {
	requests, config := &transcript{}, rest.CopyConfig(testenv.API.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			_, _ = fmt.Fprintln(requests, request.URL.RequestURI(), request.Header.Get("Accept"))
			return next.RoundTrip(request)
		})
	})
	connection, err := kube.Connect(config, wfv1.AddToScheme, pipelinev1.AddToScheme)
	require.NoError(t, err)
	return connection, requests
}

// recordLists returns the requests that list whole records.
func recordLists(requests *transcript) []string {
	return slices.DeleteFunc(regexp.MustCompile(`/configmaps\?.*`).FindAllString(requests.String(), -1), func(request string) bool {
		return strings.Contains(request, "PartialObjectMetadata")
	})
}

// logsCall is `rayshare logs` with a route to the stand-in for Ray.
type logsCall struct {
	printed, requests *transcript
	done              chan error
}

func (m *team) logs(follow bool, run, step string) logsCall {
	connection, requests := observed(m.T)
	c := logsCall{&transcript{}, requests, make(chan error, 1)}
	logs := cli.Logs{Config: connection.Config, Run: client.ObjectKey{Namespace: m.namespace, Name: run}, Step: step}
	logs.Printer = inspect.LogPrinter{
		Options: engine.Options{Client: connection.Client, Route: m.ray.Route}, Follow: follow, Out: c.printed,
		Say: func(text string) { _, _ = fmt.Fprintln(c.printed, text) },
	}
	go func() {
		ctx, cancel := context.WithTimeout(m.Context(), 3*testenv.Patience)
		defer cancel()
		c.done <- logs.Print(ctx)
	}()
	return c
}

func (m *team) workflow() *wfv1.Workflow {
	require.NoError(m, testenv.Install(m.Context(), testenv.Argo))
	wf := &wfv1.Workflow{ObjectMeta: metav1.ObjectMeta{Namespace: m.namespace, Name: "train"}}
	require.NoError(m, testenv.API.Create(m.Context(), wf))
	return wf
}

// ends lets a running step's job print text and exit.
func (s *teamStep) ends(text string, code int) {
	s.ray.Run(s.job(), text)
	s.exit(code)
}

func TestWaitingStepGivesItsReasonInLogsAndStatus(t *testing.T) {
	m := newTeam(t)
	step := m.begin(nil, "a", "entrypoint: x")
	cluster := &testenv.Clusters(t, m.namespace)[0]
	testenv.SetConditions(t, cluster, metav1.Condition{Type: "HeadPodReady", Status: metav1.ConditionFalse})
	follow := m.logs(true, step.step.Holder.Name, "")

	head := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: m.namespace, Name: "head", Labels: cluster.Spec.HeadGroupSpec.Template.Labels},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "ray", Image: "rya"}}},
	}
	head.Labels["ray.io/cluster"], head.Labels["ray.io/node-type"] = cluster.Name, "head"
	require.NoError(t, testenv.API.Create(t.Context(), head))
	head.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "ray", State: corev1.ContainerState{
		Waiting: &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff", Message: "no image rya"},
	}}}
	require.NoError(t, testenv.API.Status().Update(t.Context(), head))
	reason := step.advance().Message
	require.Contains(t, reason, "ImagePullBackOff: no image rya")

	for _, format := range [][]string{nil, {"-o", "json"}} {
		status, _, err := call(t, newStatusCommand(), "", append(format, m.flags...)...)
		require.NoError(t, err)
		assert.Contains(t, status, reason)
	}
	once := m.logs(false, step.step.Holder.Name, "")
	require.NoError(t, <-once.done)
	assert.Contains(t, once.printed.String(), reason)
	follow.printed.await(t, regexp.QuoteMeta(reason))

	require.NoError(t, testenv.API.Delete(t.Context(), head))
	step.run().ends("epoch 1\n", 0)
	require.NoError(t, <-follow.done)
	assert.Equal(t, 1, strings.Count(follow.printed.String(), reason))
	assert.Contains(t, follow.printed.String(), "epoch 1\n")
}

func TestLogsFindEveryRunThatStatusShows(t *testing.T) {
	m := newTeam(t)
	m.begin(nil, "terminal", "entrypoint: x, sharing: {keep: onFailure}").run().ends("log of terminal\n", 3)
	deleted := m.begin(m.workflow(), "workflow", "entrypoint: x, sharing: {keep: always}").run()
	deleted.ends("log of workflow\n", 0)
	// The garbage collector does this when the workflow is deleted.
	require.NoError(t, testenv.API.Delete(t.Context(),
		&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: m.namespace, Name: deleted.job()}}))

	status, _, err := call(t, newStatusCommand(), "", m.flags...)
	require.NoError(t, err)
	shown := regexp.MustCompile(`(\w+)/(\S+) \(keeping\)`).FindAllStringSubmatch(status, -1)
	require.Len(t, shown, 2, status)
	for _, run := range shown {
		logs := m.logs(false, run[2], "")
		if assert.NoError(t, <-logs.done) {
			assert.Contains(t, logs.printed.String(), "log of "+run[1]+"\n")
		}
	}
}

func TestLogsTellTheItemsOfAMatrixApart(t *testing.T) {
	m := newTeam(t)
	run := engine.Run{APIVersion: "tekton.dev/v1", Kind: "PipelineRun", Namespace: m.namespace, Name: "tune", UID: "tune"}
	for taskRun, name := range map[string]string{"tune-fit-0": "fit/ray", "tune-fit-1": "fit/ray", "tune-part-2": "part-2/ray"} {
		holder := sharing.Holder{Engine: "tekton", Kind: "TaskRun", Name: taskRun, UID: types.UID(taskRun), Attempt: "0", Step: "step-ray"}
		m.beginAs(run, holder, name, "a", "entrypoint: x").run().ends("log of "+taskRun+"\n", 0)
	}
	for step, taskRuns := range map[string][]string{
		"fit": {"tune-fit-0", "tune-fit-1"}, "fit/ray": {"tune-fit-0", "tune-fit-1"}, "fit(0)": {"tune-fit-0"}, "fit(1)/ray": {"tune-fit-1"},
		"tune-fit-1": {"tune-fit-1"}, "part-2": {"tune-part-2"},
	} {
		logs := m.logs(false, "tune", step)
		assert.NoError(t, <-logs.done)
		assert.ElementsMatch(t, taskRuns, regexp.MustCompile(`tune-\w+-\d`).FindAllString(logs.printed.String(), -1), step)
	}
	assert.ErrorContains(t, <-m.logs(false, "tune", "fix").done, "it has: fit(0)/ray, fit(1)/ray, part-2/ray")
}

func TestFollowingListsRecordsOnlyAtItsStartAndEnd(t *testing.T) {
	m := newTeam(t)
	wf := m.workflow()
	follow := m.logs(true, wf.Name, "")
	follow.requests.await(t, `(?s)(/workflows/train .*){6}`)
	for _, text := range []string{"first\n", "second\n"} {
		m.begin(wf, "a", "entrypoint: x").run().ends(text, 0)
		follow.printed.await(t, text)
	}
	assert.Len(t, recordLists(follow.requests), 1)
	assert.Contains(t, follow.printed.String(), "waiting for the run's first Ray step")

	require.NoError(t, kube.Edit(t.Context(), testenv.API, wf, func() bool {
		wf.Status.Phase, wf.Status.FinishedAt = wfv1.WorkflowSucceeded, metav1.Now()
		return true
	}))
	require.NoError(t, <-follow.done)
	assert.Len(t, recordLists(follow.requests), 2)
}

func TestFollowingAStepTakesInItemsThatBeginMeanwhile(t *testing.T) {
	m := newTeam(t)
	wf := m.workflow()
	first := m.begin(wf, "a", "entrypoint: x").run()
	follow := m.logs(true, wf.Name, "fit")
	follow.printed.await(t, "the log is read from")
	m.begin(wf, "a", "entrypoint: x").run().ends("second\n", 0)
	first.ends("first\n", 0)
	require.NoError(t, <-follow.done)
	assert.Regexp(t, `(?s)first\n.*second\n`, follow.printed.String())
}

func TestRecordsAreListedInPages(t *testing.T) {
	m := newTeam(t)
	wf := m.workflow()
	m.begin(wf, "a", "entrypoint: x, sharing: {scope: run, idleTimeout: 1h}").run().exit(0)
	const steps = 120
	for range steps - 1 {
		m.begin(wf, "a", "entrypoint: x")
	}
	for name, list := range map[string]func(kube.Connection){
		"logs": func(c kube.Connection) {
			found, err := inspect.StoredSteps(t.Context(), c, m.namespace, wf.Name)
			require.NoError(t, err)
			assert.Len(t, found, steps)
		},
		"status": func(c kube.Connection) {
			var printed strings.Builder
			require.NoError(t, cli.StatusView{Out: &printed, Namespace: m.namespace}.Print(t.Context(), c))
			assert.Contains(t, printed.String(), fmt.Sprintf("(%d starting)", steps-1))
		},
		"sweep": func(c kube.Connection) {
			_, err := janitor.New(engine.Options{Client: c}, registry.Engines()...).Sweep(t.Context(), m.namespace, false)
			require.NoError(t, err)
		},
	} {
		connection, requests := observed(t)
		list(connection)
		require.NotEmpty(t, recordLists(requests), name)
		for _, request := range recordLists(requests) {
			assert.Contains(t, request, "limit=", name)
		}
		assert.Less(t, strings.Count(requests.String(), "\n"), steps/4, "%s makes a request for each step", name)
	}
}
