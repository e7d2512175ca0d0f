package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/look"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/executor/internal/submitterpod"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/artifact"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/submitter"
	"github.com/rayshare/rayshare/sharing"
)

const (
	// StoreTimeout is how long no byte may move. It keeps a store that hangs from holding a cluster for good.
	StoreTimeout = 2 * time.Hour
	// MoverTimeout is how long a step waits for a submitter pod in place of one that has gone.
	MoverTimeout = 5 * time.Minute
	// moverPods is how many pods KubeRay's Job tries.
	moverPods = 3
	// maxListedBytes leaves a record room for its outputs and its log.
	maxListedBytes = 128 << 10
)

// Store returns nil once the files of an ended job are stored, or never will be, and the record has its verdict.
func (m *Manager) Store(ctx context.Context, a *Attempt) error {
	if err := m.fetch(ctx, a); err != nil {
		return err
	} else if !a.Artifacts.Stores() {
		return m.closeStored(ctx, a, a.transfer.report)
	}
	report, err := m.awaitMover(ctx, a, m.Cached)
	if result.Is[*result.End](err) {
		// The cache may be behind, and this ends the submitter.
		report, err = m.awaitMover(ctx, a, m.Client)
	}
	if hopeless, found := errors.AsType[*result.End](err); found {
		report, err = submitter.Report{Problem: hopeless.Error()}, submitterpod.DeleteRayJob(ctx, m.Client, submitterpod.RayJobStub(a.Record))
	}
	if result.Is[*result.Wait](err) {
		return cmp.Or(m.withdrawIfLost(ctx, a), err)
	} else if err != nil {
		return err
	}
	if t := a.transfer; t != nil && report.Problem == "" {
		report.Problem, report.Invalid = t.report.Problem, t.report.Invalid
	}
	return m.closeStored(ctx, a, report)
}

// withdrawIfLost takes the submission back from a submitter that would wait for a lost cluster until StoreTimeout.
// One that has fetched the files no longer reads it, and goes on to store them.
func (m *Manager) withdrawIfLost(ctx context.Context, a *Attempt) error {
	if a.FilesLost {
		return nil
	}
	if cluster, err := sharing.Read(ctx, m.Cached, *a.Cluster); err == nil && cluster.DeletionTimestamp == nil && sharing.HeadReady(cluster) {
		return nil
	}
	if loss, err := m.loss(ctx, a.Record); loss == "" {
		return err
	}
	return a.Save(ctx, m.Client, func(r *record.Record) { r.FilesLost = true })
}

// awaitMover returns the submitter pod's report, or a *result.End if none will come. The RayJob's status is no
// guide: KubeRay sets it by the job's end, while the pod goes on.
func (m *Manager) awaitMover(ctx context.Context, a *Attempt, reader client.Reader) (submitter.Report, error) {
	pods, err := submitterpod.List(ctx, reader, a.Record)
	report, found := submitterpod.Report(pods)
	if err != nil || found {
		return report, err
	}
	trouble := cmp.Or(submitterpod.Trouble(ctx, m.Clusters, pods), "its pod is not running")
	failed, running := submitterpod.Count(pods, corev1.PodFailed), submitterpod.Count(pods, corev1.PodRunning) > 0
	if !running && apierrors.IsNotFound(reader.Get(ctx, a.ObjectKey(), &rayv1.RayJob{})) {
		return report, result.EndAs(engine.Error, "its artifacts were not stored, since RayJob %s, whose pod stores them, was deleted",
			a.ObjectName())
	}
	a.moverMissing.Note(!running, m.Now())
	var storing error
	if running {
		storing = m.moving(a, time.Time{}, m.nodeStatus(ctx, a).Progress,
			fmt.Sprintf("waiting for the submitter to store the artifacts of job %s, which has ended", a.ObjectName()))
	}
	switch {
	case !running && failed >= moverPods, a.moverMissing.Lasted(MoverTimeout):
		return report, result.EndAs(engine.Error, "the submitter ended before it had stored the artifacts: %s", trouble)
	case m.Now().Sub(a.idleSince(a.Storing.At)) >= StoreTimeout:
		return report, result.EndAs(engine.Error, "its artifacts were not stored: nothing has moved for %s", spec.Duration(StoreTimeout))
	case !running:
		return report, result.WaitFor("a submitter to store the artifacts of job %s: %s", a.ObjectName(), trouble)
	}
	return report, storing
}

// closeStored gives the step the job's verdict, unless that is a success and a file is lacking.
func (m *Manager) closeStored(ctx context.Context, a *Attempt, report submitter.Report) error {
	stored, folders, missing := a.Sort(report)
	phase, problem := engine.Error, report.Problem
	if report.Invalid {
		phase = engine.Failed
	}
	verdict, sealed := *a.Storing, sync.OnceValue(func() []node.Output { return m.sealedOutputs(ctx, a) })
	if problem != "" {
		// This only adds the cause, so an API server that fails is no reason to wait.
		if loss, _ := m.loss(ctx, a.Record); loss != "" {
			problem += "; " + loss
		}
		// The node agent may not have known or said so when the job ended.
		if verdict.Phase == engine.Failed && verdict.ExitCode != nil && !verdict.Terminated {
			if fault := m.nodeStatus(ctx, a).Fault; fault != "" {
				verdict.Phase, verdict.Message, problem = engine.Error, fault, verdict.Message
			}
		}
	} else if len(missing) > 0 && verdict.Phase == engine.Succeeded {
		phase, problem = engine.Failed, "did not write "+strings.Join(missing, "; nor ")
		if i := slices.IndexFunc(sealed(), func(output node.Output) bool { return len(output.Beside) > 0 }); i >= 0 {
			problem += fmt.Sprintf("; the newest there are %.80q", sealed()[i].Beside)
		}
	}
	switch {
	// What has ended a job can also be why it has no outputs.
	case problem == "", verdict.Phase != engine.Succeeded && verdict.Message != "" && strings.HasSuffix(problem, verdict.Message):
	case verdict.Phase == engine.Succeeded:
		verdict.Phase, verdict.Message = phase, fmt.Sprintf("job %s succeeded, but %s", a.ObjectName(), problem)
	default:
		verdict.Message += "\nAlso, " + problem
	}
	listed, unlisted := storedFiles(a.Artifacts.Written(), stored, sealed)
	return m.Close(ctx, a, verdict, func(r *record.Record) {
		r.StoredArtifacts, r.StoredFiles, r.StoredFolders = stored, listed, slices.Concat(unlisted, folders)
		if a.transfer.finished() && a.transfer.values != nil {
			r.OutputsObject = a.transfer.values
		}
	})
}

// sealedOutputs asks the node agent, since a submitter's report has no room for names. It returns nil if that does not answer.
func (m *Manager) sealedOutputs(ctx context.Context, a *Attempt) []node.Output {
	count := len(a.Artifacts.Written()) + len(a.Step.Files.Outputs)
	agent, err := m.NodeAgentOf(ctx, a)
	if err != nil || count == 0 {
		return nil
	}
	agent.Patience = look.Timeout
	sealed, _ := agent.Seal(ctx, a.ObjectName(), count, &node.Meter{})
	return sealed
}

// storedFiles returns the files of the outputs that are Listed, and the folders that have too many.
// What is missing here, the engine says that it lacks.
func storedFiles(outputs []artifact.Artifact, stored []string, sealed func() []node.Output) (
	listed map[string][]string, folders []string,
) {
	room := maxListedBytes
	for i, output := range outputs {
		if !output.Listed || !slices.Contains(stored, output.Name) || sealed() == nil {
			continue
		}
		if size := len(strings.Join(sealed()[i].Files, "   ")); size == 0 || size > max(room, len(".")) {
			folders = append(folders, output.Name)
		} else {
			if listed == nil {
				listed = map[string][]string{}
			}
			listed[output.Name], room = sealed()[i].Files, room-size
		}
	}
	return listed, folders
}

// stopStoring is Stop for a step whose job has ended. What is stored already is reported, or artifact GC would miss it.
func (m *Manager) stopStoring(ctx context.Context, a *Attempt) error {
	pods, err := submitterpod.List(ctx, m.Client, a.Record)
	if err != nil {
		return err
	}
	if report, found := submitterpod.Report(pods); found {
		return m.closeStored(ctx, a, report)
	}
	return m.closeUnstored(ctx, a, *a.Storing, nil)
}

// closeUnstored ends a step that is stopped before its files are stored. Its job has ended with verdict. Nothing may go
// on writing its outputs, where a retry writes its own.
func (m *Manager) closeUnstored(ctx context.Context, a *Attempt, verdict result.Verdict, more func(*record.Record)) error {
	a.stopTransfer()
	if a.Artifacts != nil && len(a.Artifacts.Outputs) > 0 {
		if err := submitterpod.DeleteRayJob(ctx, m.Client, submitterpod.RayJobStub(a.Record)); err != nil {
			return err
		}
	}
	if verdict.Phase == engine.Succeeded {
		verdict = *a.Stopping
		verdict.Message += fmt.Sprintf("; job %s had succeeded, but its files were not yet stored", a.ObjectName())
	}
	return m.Close(ctx, a, verdict, more)
}
