package executor

import (
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// moving reports whether the step's submitter is past submitting, and has files to see to.
func (step *simStep) moving() bool {
	return step.files && step.submitter != nil && step.submitter.done && !step.submitter.exited
}

// moveFiles is one turn of submitter.Pod after its job has been submitted.
func (s *sim) moveFiles(step *simStep) {
	switch pod := step.submitter; {
	case pod.order == nil:
		// The submission was withdrawn, so it exits without a report.
		step.moverFault, pod.exited = true, true
		s.setPodStatus(pod, corev1.PodStatus{Phase: corev1.PodSucceeded})
	case pod.Status.Phase == corev1.PodPending:
		s.setPodStatus(pod, corev1.PodStatus{Phase: corev1.PodRunning})
	case step.jobGoesOn():
	case s.rarely(8, "the store fails"):
		s.exitMover(step, `"problem": "the store is down"`)
	case pod.fetched:
		s.note("artifacts are stored", step.Name)
		step.stored, pod.exited = true, true
		s.setPodStatus(pod, reported(`"outputs": [1, 2], "log": true`))
	case step.jobStatus() == "":
		s.exitMover(step, `"problem": "the cluster lost the files"`)
	case step.ranOn.answers() && step.ranOn.outage == noOutage:
		pod.fetched = true
	}
}

func (s *sim) exitMover(step *simStep, report string) {
	s.note("a mover fails", step.Name, report)
	step.moverFault, step.submitter.exited = true, true
	s.setPodStatus(step.submitter, reported(report))
}

func (s *sim) setPodStatus(pod *simSubmitter, status corev1.PodStatus) {
	pod.Status = status
	s.must(s.api.Update(s.ctx, pod.Pod))
}

// killMover has its Job start another pod, which begins from the top, unless the Job has given up.
func (s *sim) killMover() {
	// One that has quit is no longer there to be killed.
	step := pick(s, s.steps, func(step *simStep) bool { return step.moving() && !step.submitter.quit })
	if step == nil {
		return
	}
	s.note("a mover is killed", step.Name)
	if pod := step.submitter; s.rarely(3, "for good") {
		step.moverFault, pod.exited, pod.quit = true, true, true
		s.setPodStatus(pod, corev1.PodStatus{Phase: corev1.PodFailed})
	} else {
		*pod = simSubmitter{Pod: pod.Pod, owner: pod.owner, host: pod.host}
		s.setPodStatus(pod, corev1.PodStatus{Phase: corev1.PodPending})
	}
}

// moverRuns is as the API server has it.
func (s *sim) moverRuns(step *simStep) bool {
	var pod corev1.Pod
	return step.submitter != nil && s.api.Get(s.ctx, client.ObjectKeyFromObject(step.submitter.Pod), &pod) == nil &&
		pod.Status.Phase == corev1.PodRunning
}

// mayStillStore reports whether a submitter could write the step's outputs, with nothing on its way to end it.
func (s *sim) mayStillStore(step *simStep) bool {
	return step.moving() && !s.orphaned(step.submitter) && (step.submitter.fetched || step.jobStatus() != "")
}

func (s *sim) checkRemoval(step *simStep) {
	if s.note("a job's folder is removed", step.Name); step.record.Verdict == nil && !step.recordDeleted && !step.run.deleted {
		s.fail("the folder of %s was removed before its verdict", step.Name)
	}
}
