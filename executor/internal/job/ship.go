package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"reflect"
	"slices"
	"time"

	"github.com/rayshare/rayshare/executor/api"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/lib/bundle"
	"github.com/rayshare/rayshare/internal/lib/files"
	"github.com/rayshare/rayshare/internal/lib/node"
	"github.com/rayshare/rayshare/internal/lib/rayjobs"
	"github.com/rayshare/rayshare/internal/lib/submitter"
)

// reshipInterval is well below the ten minutes for which Ray holds an upload that no job uses.
const reshipInterval = time.Minute

// cargo is what this process has sent for a job.
type cargo struct {
	shipment *record.Shipment
	// packages are those that Ray has.
	packages []bundle.Package
	// seen has what the job was given of each local path.
	seen map[string][]files.Entry
}

// ship returns nil once the cluster has what this process holds for the job, and sees to that for as long as the job is not submitted.
func (m *Manager) ship(ctx context.Context, a *Attempt, ray rayjobs.Client) error {
	if a.transfer == nil {
		if err := m.beginShipping(ctx, a, ray); err != nil {
			return err
		}
	}
	if t := a.transfer; t != nil {
		if err := m.awaitTransfer(a, "sending the files of job "+a.ObjectName()); err != nil {
			return err
		}
		switch a.transfer = nil; {
		case errors.Is(t.err, bundle.ErrTooLarge), result.Is[*fs.PathError](t.err):
			return result.EndAs(api.Failed, "%v", t.err)
		case result.Is[*node.RefusalError](t.err):
			return result.EndAs(api.Error, "%v", t.err)
		case t.err != nil:
			return t.err
		}
		a.cargo, a.shipped = t.cargo, m.Now()
	}
	if shipment := a.cargo.shipment; a.UsesPod() && !reflect.DeepEqual(a.Shipped, shipment) && shipment != nil {
		return a.Save(ctx, m.Client, func(r *record.Record) { r.Shipped = shipment })
	}
	return nil
}

// beginShipping starts a transfer if there is anything to send.
func (m *Manager) beginShipping(ctx context.Context, a *Attempt, ray rayjobs.Client) (err error) {
	step, sent := a.Step, a.cargo
	if sent == nil && !step.RuntimeEnv.HasLocalCode() && len(step.PassEnv)+len(step.Files.Sent()) == 0 && (!a.Registers() || a.UsesPod()) && (a.NodeAgent || step.Python == "") {
		a.cargo = &cargo{}
		return nil
	}
	if sent != nil && (len(sent.packages) == 0 || m.Now().Sub(a.shipped) < reshipInterval) {
		return nil
	}
	// The record changes with each advance.
	r, agent := *a.Record, node.Client{}
	if a.NodeAgent {
		if agent, err = m.nodeAgent(ctx, a); err != nil {
			return err
		}
		agent.Patience = node.Patience
	}
	a.startTransfer(ctx, func(ctx context.Context, t *transfer) {
		if t.cargo = sent; sent == nil {
			t.cargo, t.err = sendAll(ctx, &r, submitter.Surroundings{Node: agent, Meter: &t.meter})
		}
		for i := 0; t.err == nil && i < len(t.cargo.packages); i++ {
			if err := ray.EnsurePackage(ctx, t.cargo.packages[i].URI, t.cargo.packages[i].Write); err != nil {
				t.err = fmt.Errorf("uploading the job's code: %w", err)
			}
		}
	})
	return nil
}

// sendAll gives the node agent the job's local code and its passEnv, and returns what is left for Ray.
func sendAll(ctx context.Context, r *record.Record, around submitter.Surroundings) (*cargo, error) {
	c := &cargo{}
	if r.Step.RuntimeEnv.HasLocalCode() {
		if err := c.sendCode(ctx, r, around); err != nil {
			return nil, err
		}
	}
	if err := c.sendData(ctx, r, around); err != nil {
		return nil, err
	}
	if !r.NodeAgent && r.Step.Python != "" {
		c.packages = append(c.packages, r.PythonPackage())
	}
	if len(r.Step.PassEnv) > 0 {
		passed := node.Variables{}
		for _, name := range r.Step.PassEnv {
			passed[name] = []byte(os.Getenv(name))
		}
		if err := around.Node.Pass(ctx, r.ObjectName(), passed); err != nil {
			return nil, err
		}
	}
	if r.UsesPod() {
		return c, nil
	}
	return c, r.Submission(c.shipment).Prepare(ctx, around)
}

// sendData gives the job its files.inputs, and what its files.outputs hold already.
func (c *cargo) sendData(ctx context.Context, r *record.Record, around submitter.Surroundings) error {
	c.seen = map[string][]files.Entry{}
	for _, path := range r.Step.Files.Sent() {
		data, entries, err := bundle.Data(path)
		if files.IsAbsent(err) {
			continue
		} else if err != nil {
			return err
		}
		stop := around.Node.Share(ctx, r.ObjectName(), around.Meter)
		input, err := around.SendCode(ctx, r.ObjectName(), data)
		if stop(); err != nil {
			return err
		}
		c.shipment = cmp.Or(c.shipment, &record.Shipment{WorkingDir: r.Step.RuntimeEnv.WorkingDir, PyModules: r.Step.RuntimeEnv.PyModules})
		c.shipment.Inputs, c.seen[path] = append(c.shipment.Inputs, input), entries
	}
	return nil
}

func (c *cargo) sendCode(ctx context.Context, r *record.Record, around submitter.Surroundings) error {
	workingDir, modules, errs := r.Step.RuntimeEnv.LocalCode()
	if len(errs) > 0 {
		return spec.Invalid("step", errs...)
	}
	if r.NodeAgent {
		defer around.Node.Share(ctx, r.ObjectName(), around.Meter)()
	}
	// send returns the URI that Ray is to have, if any.
	send := func(code *bundle.Code, uri string, sent *[]node.Input) (string, error) {
		switch {
		case code == nil:
			return uri, nil
		case !r.NodeAgent || code.IsWheel():
			p, err := code.Package(r.ObjectName())
			c.packages = append(c.packages, p)
			return p.URI, err
		}
		input, err := around.SendCode(ctx, r.ObjectName(), *code)
		// As on Python's path, the first of one name wins.
		*sent = slices.Insert(*sent, 0, input)
		return "", err
	}
	c.shipment = &record.Shipment{}
	var err error
	if c.shipment.WorkingDir, err = send(workingDir, r.Step.RuntimeEnv.WorkingDir, &c.shipment.Inputs); err != nil {
		return err
	}
	for i, module := range modules {
		uri, err := send(module, r.Step.RuntimeEnv.PyModules[i], &c.shipment.Modules)
		if err != nil {
			return err
		} else if uri != "" {
			c.shipment.PyModules = append(c.shipment.PyModules, uri)
		}
	}
	return nil
}
