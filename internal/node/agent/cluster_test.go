package agent_test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/node/agent"
	"github.com/rayshare/rayshare/internal/ray/raytest"
)

// -rapid.seed=0 draws other cases.
var _ = flag.Set("rapid.seed", "1")

// cluster is real node agents in temporary folders, on a stand-in for Ray. The first of its nodes is the head.
type cluster struct {
	testing.TB
	node.Client
	ray   *raytest.Ray
	nodes []*agent.Agent
}

func newCluster(tb testing.TB, workers int, changes ...func(*agent.Config)) *cluster {
	c := &cluster{TB: tb, ray: raytest.Start(tb, changes...)}
	c.Client, c.nodes = c.ray.NodeAgent(), []*agent.Agent{c.ray.Head}
	for i := range workers {
		c.nodes = append(c.nodes, raytest.StartNode(tb, "worker-"+strconv.Itoa(i+1), c.ray.URL, changes...))
	}
	return c
}

// treeOf has a file for each name. Its folders are implied.
func treeOf(texts map[string]string) files.Source {
	return files.Source(func(sink files.Sink) error {
		for name, text := range texts {
			if err := sink(files.Entry{Name: name, Mode: files.FileMode, Size: int64(len(text))}, strings.NewReader(text)); err != nil {
				return err
			}
		}
		return nil
	}).Under("top")
}

// register gives a job the output "out", and an input at the same path if there are files for it.
func (c *cluster) register(job string, given map[string]string) {
	spec := node.Job{Outputs: []string{"out"}, Variables: node.Variables{"TOKEN": []byte("hunter2")}}
	if len(given) > 0 {
		_, err := c.EnsurePack(c.Context(), job, "pack-"+job, 0, treeOf(given))
		require.NoError(c, err)
		spec.Inputs = []node.Input{{Pack: "pack-" + job, Path: "out"}}
	}
	require.NoError(c, c.Register(c.Context(), job, spec))
}

// process starts one that stands for a worker or a raylet, and returns its ID and what ends it.
func (c *cluster) process() (int, func()) {
	ctx, cancel := context.WithCancel(c.Context())
	command := exec.CommandContext(ctx, "sleep", "600")
	require.NoError(c, command.Start())
	end := sync.OnceFunc(func() {
		cancel()
		_ = command.Wait()
	})
	c.Cleanup(end)
	return command.Process.Pid, end
}

// enter returns the job's folder on a node, for a process that lives as long as the test.
func (c *cluster) enter(number int, job string) string {
	id, _ := c.process()
	return c.enterAs(number, agent.Entry{Hook: node.Hook{Job: job}, Process: id, Raylet: os.Getpid()}).Folder
}

func (c *cluster) enterAs(number int, entry agent.Entry) agent.Outfit {
	if entry.Here == "" {
		entry.Here = c.TempDir()
	}
	outfit, err := c.nodes[number].Enter(c.Context(), entry)
	require.NoError(c, err)
	c.nodes[number].Hooked(entry.Job, true)
	return outfit
}

// sync is the end of a task on a node.
func (c *cluster) sync(number int, job string) { require.NoError(c, c.nodes[number].Sync(job, 0)) }

// byTasksOnly has nothing travel but at a task's end.
func byTasksOnly(config *agent.Config) { config.Tick = time.Hour }

func write(t require.TestingT, folder string, texts map[string]string) {
	for name, text := range texts {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(folder, name)), 0o750))
		require.NoError(t, os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600))
	}
}

// textsOf returns a tree's files, and its links as "-> target".
func textsOf(t require.TestingT, tree files.Source) map[string]string {
	texts := map[string]string{}
	require.NoError(t, tree(func(entry files.Entry, contents io.Reader) error {
		text, err := io.ReadAll(contents)
		if entry.Link != "" {
			texts[entry.Name] = "-> " + entry.Link
		} else if entry.IsFile() {
			texts[entry.Name] = string(text)
		}
		return err
	}))
	return texts
}

func textsIn(t require.TestingT, folder string) map[string]string {
	entries, err := files.Scan(folder)
	require.NoError(t, err)
	return textsOf(t, files.From(entries))
}

func (c *cluster) seal(job string) (node.Output, map[string]string) {
	outputs, err := c.Seal(c.Context(), job, 1, &node.Meter{})
	require.NoError(c, err)
	if outputs[0].Size == 0 {
		return outputs[0], map[string]string{}
	}
	return outputs[0], textsOf(c, c.Client.Output(c.Context(), job, 0, outputs[0]))
}

func (c *cluster) eventually(check func(*assert.CollectT)) {
	c.Helper()
	require.EventuallyWithT(c, check, time.Minute, 5*time.Millisecond)
}

// awaitSent waits until the head's disk has a text that a worker has written.
func (c *cluster) awaitSent(job, text string) {
	c.Helper()
	c.eventually(func(t *assert.CollectT) {
		assert.Contains(t, fmt.Sprint(textsIn(t, filepath.Join(c.nodes[0].Folder, "jobs", job))), text)
	})
}

func (c *cluster) awaitNothingOf(job string) {
	c.Helper()
	for _, n := range c.nodes {
		c.eventually(func(t *assert.CollectT) { assert.NoDirExists(t, filepath.Join(n.Folder, "jobs", job)) })
	}
}
