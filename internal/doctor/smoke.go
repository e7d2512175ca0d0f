package doctor

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	pipelinev1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor"
	"github.com/rayshare/rayshare/sharing"
)

const smokeEntrypoint = `python -c 'import ray; assert ray.get(ray.remote(num_cpus=0)(lambda: 6 * 7).remote()) == 42'`

// progress is how a smoke run stands.
type progress struct {
	taken, ended, succeeded bool
	message                 string
}

func (e *exam) smoke(ctx context.Context) {
	if slices.ContainsFunc(e.results, func(result Result) bool { return result.Status == Problem }) {
		e.unknown("smoke test", errors.New("not run, because of the problems above"))
		return
	}
	step, err := e.smokeStep()
	if err != nil {
		e.problem("smoke test", err.Error(), "give the namespace a default profile with which a step needs only an entrypoint")
		return
	}
	meta := metav1.ObjectMeta{Namespace: e.Namespace, GenerateName: "rayshare-smoke-", Labels: e.SmokeLabels}
	if account, usable := e.runAs["argo"]; usable {
		run := &wfv1.Workflow{ObjectMeta: meta, Spec: wfv1.WorkflowSpec{
			ServiceAccountName: account, Entrypoint: "smoke", ActiveDeadlineSeconds: new(int64(e.SmokeTimeout.Seconds()) + 1),
			Templates: []wfv1.Template{{Name: "smoke", Plugin: &wfv1.Plugin{Object: wfv1.Object{Value: fmt.Appendf(nil, `{"rayshare": %s}`, step)}}}},
		}}
		e.smokeRun(ctx, "Workflow", run, func() progress {
			return progress{run.Status.Phase != "", run.Status.Phase.Completed(), run.Status.Successful(), cmp.Or(run.Status.Nodes[run.Name].Message, run.Status.Message)}
		})
	}
	if account, usable := e.runAs["tekton"]; usable {
		run := &pipelinev1.TaskRun{ObjectMeta: meta, Spec: pipelinev1.TaskRunSpec{
			ServiceAccountName: account, TaskRef: &pipelinev1.TaskRef{Name: "rayshare"}, Timeout: &metav1.Duration{Duration: e.SmokeTimeout},
			Params: pipelinev1.Params{{Name: "step", Value: *pipelinev1.NewStructuredValues(string(step))}},
		}}
		e.smokeRun(ctx, "TaskRun", run, func() progress {
			now := progress{taken: run.HasStarted(), ended: run.IsDone(), succeeded: run.IsSuccessful()}
			for _, condition := range run.Status.Conditions {
				now.message = condition.Message
			}
			return now
		})
	}
}

// smokeStep uses the namespace's default cluster if it has one, since that is what its users will get.
func (e *exam) smokeStep() ([]byte, error) {
	spec := executor.Spec{Entrypoint: smokeEntrypoint, Sharing: executor.SharingSpec{Scope: sharing.ScopeStep, Keep: executor.KeepNever}}
	onExisting, onImage := executor.Spec{Entrypoint: smokeEntrypoint}, spec
	onImage.Cluster.Image = e.SmokeImage
	var invalid error
	for _, spec := range []executor.Spec{spec, onExisting, onImage} {
		text, err := json.Marshal(spec)
		if err != nil {
			return nil, err
		}
		if _, invalid = e.config.Effective(executor.Source{Text: text}); invalid == nil {
			return text, nil
		}
	}
	return nil, invalid
}

func (e *exam) smokeRun(ctx context.Context, kind string, run client.Object, look func() progress) {
	check, began := "smoke test with a "+kind, time.Now()
	if err := e.Create(ctx, run); err != nil {
		e.problem(check, err.Error(), "run doctor as somebody who may create a "+kind)
		return
	}
	key := client.ObjectKeyFromObject(run)
	defer func() {
		if err := e.Delete(context.WithoutCancel(ctx), run); client.IgnoreNotFound(err) != nil {
			e.problem(check, err.Error(), fmt.Sprintf("kubectl -n %s delete %s %s", e.Namespace, kind, key.Name))
		}
	}()
	var last progress
	err := wait.PollUntilContextTimeout(ctx, time.Second, e.SmokeTimeout, true, func(ctx context.Context) (bool, error) {
		if e.Get(ctx, key, run) == nil {
			if now := look(); now != last {
				if last = now; now.message != "" && !now.ended {
					e.Say(kind + " " + key.Name + ": " + now.message)
				}
			}
		}
		return last.ended || !last.taken && time.Since(began) > time.Minute, nil
	})
	// Tekton's own message has only an exit code.
	if steps, _ := executor.StoredSteps(ctx, e.Client, e.Namespace, key.Name); len(steps) > 0 {
		last.message = cmp.Or(steps[0].Message, last.message)
	}
	fix := fmt.Sprintf("if that names no cause, see: kubectl -n %s get events --field-selector type=Warning", e.Namespace)
	switch {
	case !last.taken:
		e.problem(check, "no engine has picked it up",
			"if Argo has an instanceID, pass --smoke-label workflows.argoproj.io/controller-instanceid=ID; else read the engine's log")
	case err != nil:
		e.problem(check, fmt.Sprintf("it had not ended after %s: %s", time.Since(began).Round(time.Second), cmp.Or(last.message, "it says nothing")), fix)
	case !last.succeeded:
		e.problem(check, "it failed: "+last.message, fix)
	default:
		e.ok(check, fmt.Sprintf("%s, in %s", last.message, time.Since(began).Round(time.Second)))
	}
}
