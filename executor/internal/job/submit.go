package job

import (
	"context"
	"fmt"
	"os"
	"reflect"

	"github.com/rayshare/rayshare/executor/api"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/lib/bundle"
	"github.com/rayshare/rayshare/internal/lib/jobdir"
	"github.com/rayshare/rayshare/internal/lib/rayjobs"
	"github.com/rayshare/rayshare/internal/lib/submitter"
)

// shipTimeout is below the time after which a terminal's silence counts as its end.
const shipTimeout = record.HeartbeatTimeout / 2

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
	if err := ray.Submit(ctx, a.launch.Job); result.Is[*rayjobs.RejectedError](err) {
		return result.EndAs(api.Failed, "%v", err)
	} else if err != nil {
		if full, retireErr := m.retireIfFull(ctx, a, rayjobs.WholeText(err)); full && retireErr == nil {
			return result.EndAs(api.Error, "%s", diskIsFull(a))
		}
		return fmt.Errorf("submitting the job: %w", err)
	}
	return m.Observe(ctx, a, rayjobs.Job{ID: a.ObjectName(), Status: rayjobs.Pending})
}

// shipCode makes sure that the cluster has what this process holds for the job, for as long as the job is not submitted.
func (m *Manager) shipCode(ctx context.Context, a *Attempt, ray rayjobs.Client) error {
	if m.Now().Sub(a.shipped) < submitter.ReshipInterval {
		return nil
	}
	shipment, packages, err := a.pack()
	if err != nil {
		return err
	}
	if !a.UsesPod() {
		launch, err := a.Submission(shipment).Launch(ctx, submitter.Surroundings{})
		if err != nil {
			return result.EndAs(api.Failed, "%v", err)
		}
		a.launch, packages = &launch, append(packages, launch.Packages...)
	}
	uploading, cancel := context.WithTimeout(context.WithoutCancel(ctx), shipTimeout)
	defer cancel()
	if err := (submitter.Launch{Packages: packages}).Upload(uploading, ray); err != nil {
		return err
	}
	if a.UsesPod() && a.Log != nil && !reflect.DeepEqual(a.Shipped, shipment) {
		if err := a.Save(ctx, m.Client, func(r *record.Record) { r.Shipped = shipment }); err != nil {
			return err
		}
	}
	a.shipped = m.Now()
	return nil
}

// pack returns the packages of the job's local code, its python and its passEnv.
func (a *Attempt) pack() (*record.Shipment, []bundle.Package, error) {
	code, packages, errs := a.Step.RuntimeEnv.Pack()
	if len(errs) > 0 {
		return nil, nil, spec.Invalid("step", errs...)
	}
	shipment := &record.Shipment{WorkingDir: code.WorkingDir, PyModules: code.PyModules}
	if a.Step.Python != "" {
		packages = append(packages, a.PythonPackage())
	}
	if len(a.Step.PassEnv) == 0 {
		return shipment, packages, nil
	}
	if a.passed == nil {
		values := map[string]string{}
		for _, name := range a.Step.PassEnv {
			values[name] = os.Getenv(name)
		}
		passed, err := jobdir.Variables(a.ObjectName(), values)
		if err != nil {
			return nil, nil, result.EndAs(api.Failed, "passEnv: %v", err)
		}
		a.passed = &passed
	}
	shipment.Passed = a.passed.URI
	return shipment, append(packages, *a.passed), nil
}
