package argo

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"sync"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/argo/artifacts"
	"github.com/rayshare/rayshare/argo/variables"
	"github.com/rayshare/rayshare/argo/workflows"
	"github.com/rayshare/rayshare/executor"
	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/internal/artifact"
	"github.com/rayshare/rayshare/sharing"
)

// session is the plugin's knowledge of its workflow. Only Plugin.Run's goroutine uses it.
type session struct {
	*Plugin
	cached client.Reader
	// runner and uid are set by the first step, so that workflows without one cost next to nothing.
	runner *executor.Runner
	uid    types.UID
	nodes  map[sharing.Holder]*node
	writer statusWriter
	waker  waker
	warner warner
	// omitted are the labels that Argo has left out. They are worked out once, as an expression may use the time.
	omitted map[string]string
	// variables are the workflow's, once a key has needed them.
	variables map[string]any
	// repository is the workflow's artifact repository as it is stored, once a step has needed it.
	repository   json.RawMessage
	resubmission resubmission
	// unlisted has the entries that wait for their node, with since when.
	unlisted map[string]time.Time
	// retried is set if a plugin has seen the workflow before its latest start.
	retried bool
}

// node is one of our entries in the WorkflowTaskSet.
type node struct {
	step    engine.Step
	outputs []wfv1.Parameter
	// reused is the result of a node that needs no job, because it succeeded before the workflow was resubmitted.
	reused *wfv1.NodeResult
	seen   time.Time
	status engine.Status
	// listed is false once Argo has taken the entry out.
	listed bool
	// muted is set while a status that is not final could bring a node that Argo has ended back to life.
	muted bool
	// written is the phase last written, and missingSince when that status was first found removed.
	written      engine.Phase
	missingSince time.Time
}

func newSession(p *Plugin, cached client.Reader) *session {
	return &session{
		Plugin: p, cached: cached, nodes: map[sharing.Holder]*node{}, unlisted: map[string]time.Time{},
		writer: statusWriter{client: p.Options.Client}, waker: waker{client: p.Options.Client},
		resubmission: resubmission{client: p.Options.Client},
		warner:       warner{client: p.Options.Client, warned: map[string]bool{}},
	}
}

func (s *session) stepsChanged() <-chan struct{} {
	if s.runner == nil {
		return nil
	}
	return s.runner.Changed()
}

// errUnconfirmed means that the cache gives a reason to cancel a step. A cancellation is for good, and
// the cache may be behind, even behind what the API server has said before it was filled.
var errUnconfirmed = errors.New("the API server has to confirm a cancellation")

// sync brings the steps in line with the workflow, and the WorkflowTaskSet in line with the steps.
// It returns when it has to run again even if nothing changes, or the zero time.
func (s *session) sync(lifetime context.Context) (time.Time, error) {
	next, err := s.syncFrom(lifetime, s.cached, false)
	if errors.Is(err, errUnconfirmed) {
		return s.syncFrom(lifetime, s.Options.Client, true)
	}
	return next, err
}

func (s *session) syncFrom(lifetime context.Context, reader client.Reader, live bool) (time.Time, error) {
	ctx, cancel := context.WithTimeout(lifetime, syncTimeout)
	defer cancel()
	taskSet := &wfv1.WorkflowTaskSet{}
	if err := reader.Get(ctx, s.Workflow, taskSet); client.IgnoreNotFound(err) != nil {
		return time.Time{}, err
	}
	if s.runner == nil && !hasSteps(taskSet) {
		return time.Time{}, nil
	}
	wf := &wfv1.Workflow{}
	if err := reader.Get(ctx, s.Workflow, wf); apierrors.IsNotFound(err) || err == nil && s.uid != "" && wf.UID != s.uid {
		return time.Time{}, s.abandon(live)
	} else if err != nil {
		return time.Time{}, err
	}
	// Argo saves the start time, and the labels from workflowMetadata, after it creates the agent pod.
	if wf.Status.StartedAt.IsZero() {
		return time.Time{}, nil
	}
	if err := s.startRunner(lifetime, wf); err != nil {
		return time.Time{}, err
	}
	now := time.Now()
	limits := newCutOff(wf, now)
	// This comes before adopt, which would take a stale start time for a new attempt.
	if err := s.judge(limits, taskSet, live); err != nil {
		return time.Time{}, err
	}
	if err := s.adopt(ctx, wf, taskSet, now); err != nil {
		return time.Time{}, err
	}
	if err := s.judge(limits, taskSet, live); err != nil {
		return time.Time{}, err
	}
	for _, n := range s.nodes {
		if n.reused == nil {
			n.status = s.runner.Run(n.step)
		}
	}
	if wf.Status.Phase.Completed() || taskSet.UID == "" {
		return limits.next, nil
	}
	ended, rewrite, err := s.writer.write(ctx, wf, taskSet, s.nodes, now)
	if err != nil {
		return time.Time{}, err
	}
	s.waker.owe(ended, now)
	s.forgetFinished(taskSet)
	if len(s.unlisted) > 0 {
		rewrite = earliest(rewrite, now.Add(time.Second))
	}
	return earliest(limits.next, rewrite, s.waker.wake(ctx, wf, taskSet, now)), nil
}

func (s *session) startRunner(lifetime context.Context, wf *wfv1.Workflow) (err error) {
	if s.runner == nil {
		s.uid, s.retried = wf.UID, startedLate(wf) && metav1.HasAnnotation(wf.ObjectMeta, wakeAnnotation)
		options := s.Options
		options.Engine = Engine{}
		s.runner, err = executor.StartRunner(lifetime, s.Config, runOf(wf), options)
	}
	return err
}

// judge notes which nodes Argo still lists, and which have to end.
func (s *session) judge(limits cutOff, taskSet *wfv1.WorkflowTaskSet, live bool) error {
	for holder, n := range s.nodes {
		_, inSet := taskSet.Spec.Tasks[holder.Step]
		// A WorkflowTaskSet that somebody deleted comes back, and says nothing about its nodes.
		n.listed = (inSet || taskSet.UID == "") && holder == holderOf(limits.wf, holder.Step)
		if n.cancellable() {
			cancel, muted := limits.verdictOn(n)
			if cancel != "" && !live {
				return errUnconfirmed
			}
			n.step.Cancel, n.muted = cancel, muted
		}
	}
	return nil
}

func (n *node) cancellable() bool { return n.step.Cancel == "" && !n.status.Phase.Final() }

// adopt starts to track new entries.
func (s *session) adopt(ctx context.Context, wf *wfv1.Workflow, taskSet *wfv1.WorkflowTaskSet, now time.Time) (err error) {
	if wf.Status.Phase.Completed() {
		return nil
	}
	if s.omitted == nil {
		if s.omitted, err = variables.OmittedLabels(ctx, s.Options.Client, wf); err != nil {
			return err
		}
	}
	maps.DeleteFunc(s.unlisted, func(id string, _ time.Time) bool {
		_, listed := taskSet.Spec.Tasks[id]
		return !listed || s.nodes[holderOf(wf, id)] != nil
	})
	stored := sync.OnceValues(func() (map[string]artifacts.Stored, error) { return s.storedLocations(ctx) })
	for id := range taskSet.Spec.Tasks {
		holder := holderOf(wf, id)
		if s.nodes[holder] != nil {
			continue
		}
		template := taskSet.Spec.Tasks[id]
		step, ours := stepOf(wf, holder, &template)
		if !ours || s.awaitsNode(wf, id, now) {
			continue
		}
		step.RunLabels = labels.Merge(s.omitted, step.RunLabels)
		step.Identity = identityOf(wf, id, s.retried)
		step.WithCheckpoints = s.withCheckpoints(*wf, id, template, step.Identity.Name != "")
		var warnings []string
		if step.Source.Artifacts, warnings, err = s.artifactsOf(ctx, artifacts.Node{Workflow: wf, ID: id, Template: &template},
			stored); err != nil {
			return err
		}
		s.warner.warn(ctx, wf, &template, warnings...)
		n := &node{step: step, outputs: template.Outputs.Parameters, seen: now}
		if n.reused, err = s.resubmission.resultOf(ctx, wf, id); err != nil {
			return err
		} else if n.reused != nil {
			n.status.Phase = engine.Succeeded
		}
		s.nodes[holder] = n
		s.waker.sawProgress()
	}
	return nil
}

// artifactsOf returns a node's artifacts, and what its template says of them in vain.
func (s *session) artifactsOf(ctx context.Context, n artifacts.Node, stored func() (map[string]artifacts.Stored, error)) (*artifact.Set,
	[]string, error) {
	var unread error
	n.FillIn = func(text string, more map[string]string) (string, error) {
		if s.variables == nil {
			if s.variables, unread = variables.Of(ctx, s.Options.Client, n.Workflow); unread != nil {
				return "", unread
			}
		}
		known := maps.Clone(s.variables)
		for name, value := range more {
			known[name] = value
		}
		return variables.FillIn(text, known)
	}
	if n.Moves() {
		all, err := stored()
		if err != nil {
			return nil, nil, err
		}
		n.Stored = all[n.ID]
		n.Stored.Repository = s.repository
	}
	set, noLog := n.Set()
	if noLog != nil {
		return set, []string{"archiveLogs: the log is not archived: " + noLog.Error()}, unread
	}
	return set, nil, unread
}

// storedLocations returns the entries as the API server has them. It also reads the workflow's repository, once.
func (s *session) storedLocations(ctx context.Context) (entries map[string]artifacts.Stored, err error) {
	read := func(object *unstructured.Unstructured, into any, path ...string) error {
		if err := s.Options.Client.Get(ctx, s.Workflow, object); err != nil {
			return client.IgnoreNotFound(err)
		}
		value, _, _ := unstructured.NestedFieldNoCopy(object.Object, path...)
		text, err := json.Marshal(value)
		return cmp.Or(err, json.Unmarshal(text, into))
	}
	if s.repository == nil {
		err = read(workflows.State.New(), &s.repository, "status", "artifactRepositoryRef", "artifactRepository")
	}
	err = cmp.Or(err, read(workflows.TaskSetEntries.New(), &entries, "spec", "tasks"))
	return entries, err
}

// abandon stops the steps of a workflow that is gone.
func (s *session) abandon(live bool) error {
	for _, n := range s.nodes {
		if !n.cancellable() {
			continue
		}
		if !live {
			return errUnconfirmed
		}
		n.step.Cancel = deletedMessage
		s.runner.Run(n.step)
	}
	return nil
}

func (s *session) forgetFinished(taskSet *wfv1.WorkflowTaskSet) {
	for holder, n := range s.nodes {
		if _, hasStatus := taskSet.Status.Nodes[holder.Step]; !n.listed && !hasStatus && n.status.Phase.Final() {
			delete(s.nodes, holder)
			s.runner.Forget(holder)
		}
	}
}

// earliest returns the first of the times that are set.
func earliest(times ...time.Time) time.Time {
	var first time.Time
	for _, t := range times {
		if !t.IsZero() && (first.IsZero() || t.Before(first)) {
			first = t
		}
	}
	return first
}
