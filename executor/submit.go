package executor

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/rayshare/rayshare/internal/lib/jobdir"
	"github.com/rayshare/rayshare/internal/lib/rayjobs"
	"github.com/rayshare/rayshare/internal/lib/submitter"
)

// order returns the job as Ray gets it, with the given runtime environment. Users' text travels as
// JSON, through no shell but Ray's own.
func (r *record) order(environment RuntimeEnv) submitter.Order {
	entrypoint := r.Step.Entrypoint
	if r.Step.Python != "" {
		entrypoint = "python -m " + pythonModule
		environment.PyModules = append(slices.Clone(environment.PyModules), r.pythonPackage().URI)
	}
	environment.EnvVars = map[string]string{outputsVariable: path.Join(r.LogFolder, outputsFile(r.name()))}
	if environment.WorkingDir != "" {
		entrypoint, environment.EnvVars[jobdir.HookVariable] = jobdir.Guard(entrypoint), jobdir.Hook(r.name())
	}
	maps.Copy(environment.EnvVars, r.Step.RuntimeEnv.EnvVars)
	encoded, _ := json.Marshal(environment) //nolint:errchkjson // validation has encoded it
	driver := r.Step.Driver
	submission := rayjobs.Submission{
		ID: r.name(), Entrypoint: entrypoint, RuntimeEnv: encoded,
		CPUs: driver.CPUs, GPUs: driver.GPUs, Resources: driver.CustomResources,
		Metadata: map[string]string{"rayshare.dev/run": r.Run.Name, "rayshare.dev/run-uid": string(r.Run.UID), "rayshare.dev/step": r.StepName},
	}
	if driver.Memory != nil {
		submission.Memory = driver.Memory.Value()
	}
	return submitter.Order{Version: submitter.OrderVersion, Session: r.Session, Submission: submission}
}

// submit sees to it that the job gets to Ray. The caller has just found that the record's session lacks it.
func (e *Executor) submit(ctx context.Context, a *attempt) error {
	ray, err := e.dashboard(ctx, a)
	if err != nil {
		return err
	}
	if err := e.awaitFreshCode(ctx, a, ray); err != nil {
		return err
	}
	if err := e.shipCode(ctx, a, ray); err != nil {
		return err
	}
	if a.usesPod() {
		return e.submitFromPod(ctx, a)
	}
	if err := ray.Submit(ctx, a.order(a.code).Submission); is[*rayjobs.RejectedError](err) {
		return end(Failed, "%v", err)
	} else if err != nil {
		return fmt.Errorf("submitting the job: %w", err)
	}
	return e.follow(ctx, a, rayjobs.Job{ID: a.name(), Status: rayjobs.Pending})
}
