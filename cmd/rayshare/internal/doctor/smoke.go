package doctor

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine/check"
	"github.com/rayshare/rayshare/executor/engine/registry"
	"github.com/rayshare/rayshare/executor/inspect"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/sharing"
)

const smokeEntrypoint = `python -c 'import ray; assert ray.get(ray.remote(num_cpus=0)(lambda: 6 * 7).remote()) == 42'`

func (e *exam) smoke(ctx context.Context) {
	if slices.ContainsFunc(e.Results, func(result check.Result) bool { return result.Status == check.Problem }) {
		e.Unknown("smoke test", errors.New("not run, because of the problems above"))
		return
	}
	step, err := e.smokeStep()
	if err != nil {
		e.Problem("smoke test", err.Error(), "give the namespace a default profile with which a step needs only an entrypoint")
		return
	}
	meta := metav1.ObjectMeta{Namespace: e.Namespace, GenerateName: "rayshare-smoke-", Labels: e.options.SmokeLabels}
	for _, engine := range registry.All() {
		if account, usable := e.runAs[engine.Title]; usable && engine.Doctor.SmokeRun != nil {
			run, look := engine.Doctor.SmokeRun(meta, account, step, e.options.SmokeTimeout)
			e.smokeRun(ctx, run, look, engine.Doctor.IfIgnored)
		}
	}
}

// smokeStep uses the namespace's default cluster if it has one, since that is what its users will get.
func (e *exam) smokeStep() ([]byte, error) {
	given := spec.Spec{Entrypoint: smokeEntrypoint, Sharing: spec.SharingSpec{Scope: sharing.ScopeStep, Keep: spec.KeepNever}}
	onExisting, onImage := spec.Spec{Entrypoint: smokeEntrypoint}, given
	onImage.Cluster.Image = e.options.SmokeImage
	var invalid error
	for _, given := range []spec.Spec{given, onExisting, onImage} {
		text, err := json.Marshal(given)
		if err != nil {
			return nil, err
		}
		if _, invalid = e.config.Effective(spec.Source{Text: text}); invalid == nil {
			return text, nil
		}
	}
	return nil, invalid
}

func (e *exam) smokeRun(ctx context.Context, run client.Object, look func() check.Progress, ifIgnored string) {
	kind := e.kindOf(run).Kind
	title, began := "smoke test with a "+kind, time.Now()
	if err := e.Create(ctx, run); err != nil {
		e.Problem(title, err.Error(), "run doctor as somebody who may create a "+kind)
		return
	}
	key := client.ObjectKeyFromObject(run)
	defer func() {
		if err := e.Delete(context.WithoutCancel(ctx), run); client.IgnoreNotFound(err) != nil {
			e.Problem(title, err.Error(), fmt.Sprintf("kubectl -n %s delete %s %s", e.Namespace, kind, key.Name))
		}
	}()
	var last check.Progress
	err := wait.PollUntilContextTimeout(ctx, time.Second, e.options.SmokeTimeout, true, func(ctx context.Context) (bool, error) {
		if e.Get(ctx, key, run) == nil {
			if now := look(); now != last {
				if last = now; now.Message != "" && !now.Ended {
					e.options.Say(kind + " " + key.Name + ": " + now.Message)
				}
			}
		}
		return last.Ended || !last.Taken && time.Since(began) > time.Minute, nil
	})
	// The engine's own message may have only an exit code.
	if steps, _ := inspect.StoredSteps(ctx, e.Client, e.Namespace, key.Name); len(steps) > 0 {
		last.Message = cmp.Or(steps[0].Message, last.Message)
	}
	fix := fmt.Sprintf("if that names no cause, see: kubectl -n %s get events --field-selector type=Warning", e.Namespace)
	switch {
	case !last.Taken:
		e.Problem(title, "no engine has picked it up", ifIgnored)
	case err != nil:
		e.Problem(title, fmt.Sprintf("it had not ended after %s: %s", time.Since(began).Round(time.Second),
			cmp.Or(last.Message, "it says nothing")), fix)
	case !last.Succeeded:
		e.Problem(title, "it failed: "+last.Message, fix)
	default:
		e.OK(title, fmt.Sprintf("%s, in %s", last.Message, time.Since(began).Round(time.Second)))
	}
}
