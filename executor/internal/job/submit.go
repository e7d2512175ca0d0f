package job

import (
	"context"
	"fmt"
	"time"

	"github.com/rayshare/rayshare/executor/api"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/lib/rayjobs"
)

const (
	// reshipInterval is well below the ten minutes for which Ray holds an upload that no job uses.
	reshipInterval = time.Minute
	// shipTimeout is below the time after which a terminal's silence counts as its end.
	shipTimeout = record.HeartbeatTimeout / 2
)

// Submit sees to it that the job gets to Ray. The caller has just found that the record's session lacks it.
func (m *Manager) Submit(ctx context.Context, a *Attempt) error {
	ray, err := m.Dashboard(ctx, a)
	if err != nil {
		return err
	}
	if err := m.awaitFreshCode(ctx, a, ray); err != nil {
		return err
	}
	if err := m.shipCode(ctx, a, ray); err != nil {
		return err
	}
	if a.UsesPod() {
		return m.submitFromPod(ctx, a)
	}
	if err := ray.Submit(ctx, a.Submission(a.code).Job); result.Is[*rayjobs.RejectedError](err) {
		return result.EndAs(api.Failed, "%v", err)
	} else if err != nil {
		return fmt.Errorf("submitting the job: %w", err)
	}
	return m.Observe(ctx, a, rayjobs.Job{ID: a.ObjectName(), Status: rayjobs.Pending})
}

// shipCode makes sure that the cluster has the job's code, for as long as the job is not submitted.
func (m *Manager) shipCode(ctx context.Context, a *Attempt, ray rayjobs.Client) error {
	if m.Now().Sub(a.shipped) < reshipInterval {
		return nil
	}
	code, packages, errs := a.Step.RuntimeEnv.Pack()
	if len(errs) > 0 {
		return spec.Invalid("step", errs...)
	}
	if a.Step.Python != "" {
		packages = append(packages, a.PythonPackage())
	}
	uploading, cancel := context.WithTimeout(context.WithoutCancel(ctx), shipTimeout)
	defer cancel()
	for _, p := range packages {
		if err := ray.EnsurePackage(uploading, p.URI, p.Write); err != nil {
			return fmt.Errorf("uploading the job's code: %w", err)
		}
	}
	a.code, a.shipped = code, m.Now()
	return nil
}
