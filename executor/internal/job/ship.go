package job

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"time"

	"k8s.io/utils/ptr"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/cargo"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/internal/files/bundle"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/submitter"
	"github.com/rayshare/rayshare/sharing"
)

// reshipInterval is well below the ten minutes for which Ray holds an upload that no job uses.
const reshipInterval = time.Minute

// ship returns nil once the cluster has what this process holds for the job, and sees to that for as long as the job is not submitted.
func (m *Manager) ship(ctx context.Context, a *Attempt, dashboard ray.Client) error {
	if a.transfer == nil {
		if err := m.beginShipping(ctx, a, dashboard); err != nil {
			return err
		}
	}
	if t := a.transfer; t != nil {
		if err := m.awaitTransfer(a, "sending the files of job "+a.ObjectName()); err != nil {
			return err
		}
		switch a.transfer = nil; {
		case errors.Is(t.err, bundle.ErrTooLarge), result.Is[*fs.PathError](t.err):
			return result.EndAs(engine.Failed, "%v", t.err)
		case result.Is[*node.RefusalError](t.err):
			return result.EndAs(engine.Error, "%v", t.err)
		case t.err != nil:
			return t.err
		}
		a.cargo, a.shipped = t.cargo, m.Now()
		a.cargo.Keep(ctx, dashboard)
	}
	if shipment := a.cargo.Shipment; a.UsesPod() && !reflect.DeepEqual(a.Shipped, shipment) && shipment != nil {
		return a.Save(ctx, m.Client, func(r *record.Record) { r.Shipped = shipment })
	}
	return nil
}

// beginShipping starts a transfer if there is anything to send.
func (m *Manager) beginShipping(ctx context.Context, a *Attempt, dashboard ray.Client) (err error) {
	step, sent := a.Step, a.cargo
	if sent == nil && !step.RuntimeEnv.HasLocalCode() && len(step.PassEnv)+len(step.Files.Sent())+len(a.SavedIn) == 0 &&
		(!a.Registers() || a.UsesPod()) && (a.NodeAgent || step.Python == "") {
		a.cargo = &cargo.Cargo{}
		return nil
	}
	if sent != nil && (len(sent.Packages) == 0 || m.Now().Sub(a.shipped) < reshipInterval) {
		return nil
	}
	// The record changes with each advance.
	r, agent := *a.Record, node.Client{}
	if a.NodeAgent {
		if agent, err = m.NodeAgentOf(ctx, a); err != nil {
			return err
		}
		agent.Patience = node.Patience
	}
	note := func(format string, args ...any) { m.Log.Warn(fmt.Sprintf(format, args...)) }
	a.startTransfer(ctx, func(ctx context.Context, t *transfer) {
		if t.cargo = sent; sent == nil {
			t.cargo, t.err = cargo.Send(ctx, &r, submitter.Surroundings{Node: agent, Meter: &t.meter, Note: note})
		}
		for i := 0; t.err == nil && i < len(t.cargo.Packages); i++ {
			if err := dashboard.EnsurePackage(ctx, t.cargo.Packages[i].URI, t.cargo.Packages[i].Write); err != nil {
				t.err = fmt.Errorf("uploading the job's code: %w", err)
			}
		}
	})
	return nil
}

const (
	// fetchPatience lets a laptop find its network again: a finished job's outputs are nowhere else.
	fetchPatience = record.HeartbeatTimeout / 2
	// lossCheck is how long no byte may come before the cluster is looked at.
	lossCheck = 5 * time.Second
)

// fetch returns nil once this process has what it takes itself of an ended job's files, if any: the step's values, or its files.outputs.
func (m *Manager) fetch(ctx context.Context, a *Attempt) error {
	takesValues := a.Artifacts != nil && len(a.Artifacts.Values) > 0
	if a.transfer == nil {
		if !takesValues && a.Artifacts.Stores() {
			return nil
		} else if !takesValues && !a.Foreground {
			return result.WaitFor("rayshare run to fetch the files of job %s", a.ObjectName())
		}
		agent, err := m.NodeAgentOf(ctx, a)
		if err != nil && !errors.Is(err, sharing.ErrGone) {
			return err
		}
		agent.Patience = fetchPatience
		r, sent := *a.Record, ptr.Deref(a.cargo, cargo.Cargo{})
		a.startTransfer(ctx, func(ctx context.Context, t *transfer) {
			switch {
			case err != nil:
				t.report.Problem = "its files could not be fetched"
			case takesValues:
				t.values, t.report = cargo.FetchValues(ctx, agent, &r, &t.meter)
			default:
				t.report = sent.FetchFiles(ctx, agent, r.ObjectName(), r.Step.Files.Outputs, &t.meter)
			}
		})
	}
	if err := m.awaitTransfer(a, "fetching the files of job "+a.ObjectName()); err != nil {
		if m.Now().Sub(a.idleSince(a.Storing.At)) < lossCheck {
			return err
		} else if loss, _ := m.loss(ctx, a.Record); loss == "" {
			return err
		}
		a.transfer.stop()
	}
	return nil
}
