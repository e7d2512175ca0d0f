//go:build e2e

package e2e

import (
	"time"

	"github.com/rayshare/rayshare/internal/testenv/figures"
)

// benchJob starts Ray and runs one task.
const benchJob = `python -c 'import ray; ray.init(); ray.get(ray.remote(lambda:1).remote())'`

var stages = []figures.Stage{
	{Name: "seen to locked", Owner: "rayshare"},
	{Name: "locked to ready", Owner: "KubeRay, Kubernetes and Ray, if the cluster is cold"},
	{Name: "ready to submitted", Owner: "KubeRay and Kubernetes with a submitter pod, else rayshare"},
	{Name: "submitted to ended", Owner: "Ray"},
	{Name: "ended to reported", Owner: "rayshare, and Ray's log API"},
	{Name: "outside the steps", Owner: "the engine, and the start of rayshare's process"},
}

// timings are the rounds of one side.
type timings struct {
	seconds, cpu []float64
	// byStage has the rounds of each of stages.
	byStage [6][]float64
}

// add takes a round's time, and the records of its steps if they ran one after the other.
func (t *timings) add(took time.Duration, records ...record) {
	t.seconds, t.cpu = append(t.seconds, took.Seconds()), append(t.cpu, figures.CPUSeconds(took))
	if len(records) == 0 {
		return
	}
	sums := [len(t.byStage)]time.Duration{5: took}
	for _, r := range records {
		moments := []time.Time{r.Created, r.Locked, r.HandedOver, r.Submitted, r.Ended, r.Verdict.At}
		for i := range moments[1:] {
			sums[i] += moments[i+1].Sub(moments[i])
		}
		sums[5] -= r.Verdict.At.Sub(r.Created)
	}
	for i, sum := range sums {
		t.byStage[i] = append(t.byStage[i], sum.Seconds())
	}
}

func (t *timings) against(baseline *timings, name string, target float64) figures.Figure {
	figure := figures.Ratio(name, "s", t.seconds, baseline.seconds, target)
	figure.CPU = []float64{figures.Of(t.cpu).Median, figures.Of(baseline.cpu).Median}
	for i, rounds := range t.byStage {
		if len(rounds) > 0 {
			stage := stages[i]
			stage.Seconds = figures.Of(rounds).Median
			figure.Timeline = append(figure.Timeline, stage)
		}
	}
	return figure
}
