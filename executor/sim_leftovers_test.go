package executor

import (
	"encoding/json"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/sharing"
)

// simLeftover is something that a job has left on its cluster.
type simLeftover struct {
	step *simStep
	// stuck is set if it cannot be removed.
	stuck bool
}

// simAgent is what a head's node agent knows. It goes with the head.
type simAgent struct {
	// visits has what each job's run is called.
	visits    map[*simStep]string
	ended     []string
	leftovers []simLeftover
}

func (step *simStep) keeps() bool { return strings.Contains(step.sharing, "leftovers: keep") }

func (s *sim) leaveSomething(step *simStep) {
	if step.sharing != onExisting && !strings.Contains(step.sharing, "scope: step") && s.rarely(2, "leaves something") {
		s.note("a job leaves something", step.Name)
		step.ranOn.agent.leftovers = append(step.ranOn.agent.leftovers, simLeftover{step, s.rarely(4, "stuck")})
	}
}

// serveAgent reports whether the request was one that it has a model of.
func (c *simCluster) serveAgent(w http.ResponseWriter, request *http.Request) bool {
	var answer any
	switch s := c.sim; path.Base(request.URL.Path) {
	case "admit":
		var admission node.Admission
		s.must(json.NewDecoder(request.Body).Decode(&admission))
		if step := s.stepOf(path.Base(path.Dir(request.URL.Path))); c.agent.visits[step] == "" {
			c.agent.visits[step] = admission.Run
		}
		if answer = (node.Turn{}); admission.Counted && s.rarely(8, "no memory") {
			s.note("a step waits for memory")
			answer = node.Turn{Memory: 1 << 30}
		}
	case "survey":
		var survey node.Survey
		s.must(json.NewDecoder(request.Body).Decode(&survey))
		answer = c.survey(survey)
	default:
		return false
	}
	c.sim.must(json.NewEncoder(w).Encode(answer))
	return true
}

func (c *simCluster) survey(survey node.Survey) (findings node.Findings) {
	s, a := c.sim, &c.agent
	a.ended = append(a.ended, survey.Ended...)
	if s.rarely(8, "busy") {
		return node.Findings{Busy: true}
	}
	stopping := map[string]bool{}
	for _, step := range s.steps {
		if visit := a.visits[step]; slices.Contains(a.ended, visit) && step.ranOn == c && step.jobGoesOn() {
			stopping[visit], findings.Stopping = true, jobID(step.Step)
		}
	}
	a.leftovers = slices.DeleteFunc(a.leftovers, func(l simLeftover) bool {
		switch visit := l.step.record.Visit; {
		case !slices.Contains(a.ended, visit) || stopping[visit]:
			findings.Note(visit, "a model")
		case !l.step.run.ended || l.step.keeps():
			s.fail("promise 6: what %s has left was removed, though it was to stay", l.step.Name)
		case l.stuck:
			s.note("a leftover cannot be removed", l.step.Name)
			findings.Unclean = "something is stuck"
		default:
			s.note("a leftover is removed", l.step.Name)
			return true
		}
		return false
	})
	return findings
}

// checkFresh is called when a job is submitted. Runs that overlap meet each other, and one that has left something stays where that is.
func (s *sim) checkFresh(cluster *simCluster, step *simStep) {
	for _, l := range cluster.agent.leftovers {
		switch {
		case l.step.run == step.run:
			return
		case l.step.keeps() != step.keeps():
			s.fail("promise 6: %s shares a cluster with %s, which differs in leftovers", step.Name, l.step.Name)
		}
	}
	for _, l := range cluster.agent.leftovers {
		if !l.step.keeps() && slices.Contains(step.run.endedBefore, l.step.run) {
			s.fail("promise 6: %s meets what %s has left", step.Name, l.step.Name)
		}
	}
}

func (s *sim) checkNoLeftoverIsLost(cluster *simCluster, what string) {
	for _, l := range cluster.agent.leftovers {
		// A job that cannot be stopped costs its cluster.
		if !l.step.run.ended && sharing.Retired(cluster.object) != sharing.RetiredBroken {
			s.fail("promise 6: cluster %s %s while the run of %s had left something there", cluster.key, what, l.step.Name)
		}
	}
}

// followRun has a new run come after one that has left something. By chance alone, few would.
func (s *sim) followRun() {
	for rounds := 0; rounds < 6 && s.wantedStep() != "" && s.rarely(2, "goes on"); rounds++ {
		s.helpStepsOn()
		s.checkState()
	}
	earlier := pick(s, s.steps, func(step *simStep) bool {
		return step.ranOn != nil && slices.ContainsFunc(step.ranOn.agent.leftovers, func(l simLeftover) bool { return l.step == step })
	})
	if earlier == nil {
		return
	}
	s.finishRun(earlier.run)
	next := s.beginRun()
	if next.Namespace == earlier.run.Namespace {
		next.pool = earlier.run.pool
	}
	step := s.addStep(next, earlier.simPolicy)
	for range s.between(5, 25, "actions") {
		if s.act(); step.wanted() {
			s.advance(step)
			s.checkState()
		}
	}
}
