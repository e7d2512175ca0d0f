package cargo

import (
	"context"
	"sync"
	"time"

	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/internal/checkpoint"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/submitter"
)

// restore gives the job the checkpoints that the working directory has of its step.
func (c *Cargo) restore(ctx context.Context, r *record.Record, around submitter.Surroundings) error {
	if r.SavedIn == "" {
		return nil
	}
	c.keeper = &checkpoint.Keeper{
		Store: checkpoint.Folder(r.SavedIn), Node: around.Node, Job: r.ObjectName(), Folder: r.Step.Files.CopiedCheckpoints(),
		Interval: r.Step.Files.Interval(),
	}
	input, saved, err := c.keeper.Restore(ctx, around.Meter)
	if c.add(r, input); err == nil && !saved.IsZero() {
		around.Note("the job starts with the checkpoints of %s; to start from nothing, delete %s", saved.Format(time.RFC3339), r.SavedIn)
	}
	return err
}

// Keep begins to save the job's checkpoints, if that is this process's to do and has not begun.
func (c *Cargo) Keep(ctx context.Context, dashboard ray.Client) {
	if c.keeper == nil || c.stopKeeping != nil {
		return
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var keeping sync.WaitGroup
	keeping.Go(func() { c.keeper.Keep(ctx, dashboard, submitter.Hide) })
	c.stopKeeping = func() {
		cancel()
		keeping.Wait()
	}
}

// StopKeeping ends that. If the step has succeeded, what is saved goes.
func (c *Cargo) StopKeeping(ctx context.Context, succeeded bool) error {
	if c.stopKeeping == nil {
		return nil
	}
	if c.stopKeeping(); !succeeded {
		return nil
	}
	return c.keeper.Store.Clear(ctx)
}
