// Package cargo moves a job's code, files and values between this process and the cluster.
package cargo

import (
	"cmp"
	"context"
	"os"
	"slices"

	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/executor/validate"
	"github.com/rayshare/rayshare/internal/checkpoint"
	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/files/bundle"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/submitter"
)

// Cargo is what this process has sent for a job.
type Cargo struct {
	Shipment *record.Shipment
	// Packages are those that Ray has.
	Packages []bundle.Package
	// seen has what the job was given of each local path.
	seen map[string][]files.Entry
	// keeper is set if this process saves its checkpoints, and stopKeeping once that has begun.
	keeper      *checkpoint.Keeper
	stopKeeping func()
}

// Send gives the node agent the job's local code and its passEnv, and returns what is left for Ray.
func Send(ctx context.Context, r *record.Record, around submitter.Surroundings) (*Cargo, error) {
	c := &Cargo{}
	if r.Step.RuntimeEnv.HasLocalCode() {
		if err := c.sendCode(ctx, r, around); err != nil {
			return nil, err
		}
	}
	if err := c.sendData(ctx, r, around); err != nil {
		return nil, err
	}
	if err := c.restore(ctx, r, around); err != nil {
		return nil, err
	}
	if !r.NodeAgent && r.Step.Python != "" {
		c.Packages = append(c.Packages, r.PythonPackage())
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
	return c, r.Submission(c.Shipment).Prepare(ctx, around)
}

// sendData gives the job its files.inputs, and what its files.outputs hold already.
func (c *Cargo) sendData(ctx context.Context, r *record.Record, around submitter.Surroundings) error {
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
		c.add(r, input)
		c.seen[path] = entries
	}
	return nil
}

func (c *Cargo) sendCode(ctx context.Context, r *record.Record, around submitter.Surroundings) error {
	workingDir, modules, errs := validate.LocalCode(r.Step.RuntimeEnv)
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
			c.Packages = append(c.Packages, p)
			return p.URI, err
		}
		input, err := around.SendCode(ctx, r.ObjectName(), *code)
		// As on Python's path, the first of one name wins.
		*sent = slices.Insert(*sent, 0, input)
		return "", err
	}
	c.Shipment = &record.Shipment{}
	var err error
	if c.Shipment.WorkingDir, err = send(workingDir, r.Step.RuntimeEnv.WorkingDir, &c.Shipment.Inputs); err != nil {
		return err
	}
	for i, module := range modules {
		uri, err := send(module, r.Step.RuntimeEnv.PyModules[i], &c.Shipment.Modules)
		if err != nil {
			return err
		} else if uri != "" {
			c.Shipment.PyModules = append(c.Shipment.PyModules, uri)
		}
	}
	return nil
}

func (c *Cargo) add(r *record.Record, input node.Input) {
	c.Shipment = cmp.Or(c.Shipment, &record.Shipment{WorkingDir: r.Step.RuntimeEnv.WorkingDir, PyModules: r.Step.RuntimeEnv.PyModules})
	c.Shipment.Inputs = append(c.Shipment.Inputs, input)
}
