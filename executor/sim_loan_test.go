package executor

import (
	"fmt"
	"net/http"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/internal/ray"
)

const commandsPrefix = "of-the-command-"

func (step *simStep) job() string {
	if step.lends {
		return commandsPrefix + jobID(step.Step)
	}
	return jobID(step.Step)
}

// startCommand has a command submit one job that never ends, as soon as it has its cluster.
func (s *sim) startCommand(step *simStep, status engine.Status) {
	if !step.lends || status.Phase != engine.Running || step.ranOn != nil || !step.record.Active() || step.meddled || !step.wanted() {
		return
	}
	cluster := s.clusterWith(step.record.Cluster.UID)
	if cluster.answers() && cluster.session() == step.record.Session {
		job := step.record.Submission(nil).Job
		job.ID = step.job()
		s.must(ray.Client{URL: "http://head", HTTP: &http.Client{Transport: cluster}}.Submit(s.ctx, job))
	}
}

func (s *sim) endCommand(step *simStep) {
	if step.lends && step.record != nil && !step.record.Started.IsZero() && step.ExitCode == nil && (s.calm || s.rarely(4, "exits")) {
		step.exitCode = new(3 * s.below(2, "exit code"))
		step.ExitCode, step.Cancel = step.exitCode, fmt.Sprint("exit code ", *step.exitCode)
		s.note("a command exits", step.Name, *step.exitCode)
	}
}
