package executor

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path"

	"github.com/rayshare/rayshare/internal/rayjobs"
	"github.com/rayshare/rayshare/internal/submitter"
)

// order returns the job as Ray gets it. Users' text travels as JSON, through no shell but Ray's own.
func (r *record) order() submitter.Order {
	environment := r.Step.RuntimeEnv
	environment.EnvVars = map[string]string{outputsVariable: path.Join(r.LogFolder, outputsFile(r.name()))}
	maps.Copy(environment.EnvVars, r.Step.RuntimeEnv.EnvVars)
	encoded, _ := json.Marshal(environment) //nolint:errchkjson // validation has encoded it
	driver := r.Step.Driver
	submission := rayjobs.Submission{
		ID: r.name(), Entrypoint: r.Step.Entrypoint, RuntimeEnv: encoded,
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
	if a.usesPod() {
		return e.submitFromPod(ctx, a)
	}
	ray, err := e.dashboard(ctx, a)
	if err != nil {
		return err
	}
	if err := ray.Submit(ctx, a.order().Submission); is[*rayjobs.RejectedError](err) {
		return end(Failed, "%v", err)
	} else if err != nil {
		return fmt.Errorf("submitting the job: %w", err)
	}
	return e.follow(ctx, a, rayjobs.Job{ID: a.name(), Status: rayjobs.Pending})
}
