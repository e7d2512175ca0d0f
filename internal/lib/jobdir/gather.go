package jobdir

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/rayshare/rayshare/internal/lib/rayjobs"
	"github.com/rayshare/rayshare/internal/lib/unpack"
)

// nodesAtOnce bounds the requests and the packing jobs that one step has under way.
const nodesAtOnce = 8

// source is a node that may have outputs. From any but the driver's, only what the job has written is taken.
type source struct {
	rayjobs.Node
	ranDriver bool
}

// Fetch copies paths from the job's folders into an empty local one. It returns where each is, or "" for one that the job has not
// written. What tasks have written on other nodes is merged in, and the driver's files win. After an error, nothing is to be trusted.
func (f Folder) Fetch(ctx context.Context, job rayjobs.Job, paths []string, into string) ([]string, error) {
	found := make([]string, len(paths))
	if job.DriverNode == "" || len(paths) == 0 {
		return found, nil
	}
	sources, err := f.sources(ctx, job)
	if err != nil {
		return nil, err
	}
	fetched := make([][]int, len(sources))
	group, fetching := errgroup.WithContext(ctx)
	group.SetLimit(nodesAtOnce)
	for i, node := range sources {
		group.Go(func() error {
			has, err := f.mayHave(fetching, node, paths)
			if !has || err != nil {
				return err
			}
			folder := filepath.Join(into, nodeFolder(i))
			if err = os.Mkdir(folder, 0o700); err == nil {
				fetched[i], err = f.fetchFrom(fetching, node, paths, folder)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(into)
	if err != nil {
		return nil, err
	}
	defer root.Close() //nolint:errcheck // it has nothing to flush
	for i, numbers := range fetched {
		for _, number := range numbers {
			from, to, move := path.Join(nodeFolder(i), strconv.Itoa(number)), strconv.Itoa(number), root.Rename
			if found[number] != "" {
				move = func(from, to string) error { return unpack.Move(root, from, to) }
			}
			if err := move(from, to); err != nil {
				return nil, fmt.Errorf("%s is not the same kind of thing on all nodes: %w", paths[number], err)
			}
			found[number] = filepath.Join(into, to)
		}
	}
	return found, nil
}

func nodeFolder(i int) string { return "node-" + strconv.Itoa(i) }

// sources returns the nodes that are alive, and last the driver's.
func (f Folder) sources(ctx context.Context, job rayjobs.Job) (sources []source, err error) {
	agent, err := url.Parse(job.DriverAgent)
	if err != nil || agent.Hostname() == "" {
		return nil, fmt.Errorf("the job's details do not say where its driver ran: %q", job.DriverAgent)
	}
	var nodes []rayjobs.Node
	err = f.persist(ctx, func() (err error) {
		nodes, err = f.Ray.Nodes(ctx)
		return err
	})
	for _, node := range nodes {
		if node.ID != job.DriverNode {
			sources = append(sources, source{Node: node})
		}
	}
	return append(sources, source{rayjobs.Node{ID: job.DriverNode, Address: agent.Hostname()}, true}), err
}

// mayHave spares most nodes a packing job, by looking through the link in their log folder.
func (f Folder) mayHave(ctx context.Context, node source, paths []string) (bool, error) {
	if node.ranDriver {
		return true, nil
	}
	var has bool
	err := f.persist(ctx, func() (err error) {
		if has, err = f.Ray.HasFile(ctx, node.ID, f.JobID+"-folder"); !has || err != nil {
			return f.unlessGone(ctx, node, err)
		}
		for _, name := range paths {
			if has, err = f.Ray.HasFile(ctx, node.ID, path.Join(f.JobID+"-folder", name)); has || err != nil {
				break
			}
		}
		return err
	})
	return has, err
}

// unlessGone drops the error of a node that has left meanwhile, as an autoscaler's idle workers do.
func (f Folder) unlessGone(ctx context.Context, node source, err error) error {
	if err == nil {
		return nil
	}
	if nodes, listErr := f.Ray.Nodes(ctx); listErr == nil && !slices.ContainsFunc(nodes, func(other rayjobs.Node) bool { return other.ID == node.ID }) {
		return nil
	}
	return err
}
