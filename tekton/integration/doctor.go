package integration

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	pipelinev1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine/check"
)

// addStepAction makes the kind known without linking all of Tekton's v1beta1.
func addStepAction(scheme *runtime.Scheme) error {
	scheme.AddKnownTypeWithName(schema.GroupVersionKind{Group: "tekton.dev", Version: "v1beta1", Kind: "StepAction"}, &stepAction{})
	return nil
}

type stepAction struct{ metav1.PartialObjectMetadata }

const stepRole = "rayshare-tekton-step"

var (
	// Before 1.0, StepActions were behind a feature flag.
	pipelinesController = check.Operator{Name: "Tekton", Suffix: "tekton-pipelines-controller", Oldest: "1.0",
		Tested: [2]string{"1.16", "1.19"}}
	taskNeeds = slices.Concat(check.StepNeeds, check.Needs("get patch", "pipelineruns.tekton.dev"),
		check.Needs("get patch", "taskruns.tekton.dev"))

	doctor = &check.Engine{
		Resource: "tekton.dev/v1/taskruns", Role: stepRole, Check: checkTekton, SmokeRun: smokeRun,
		IfIgnored: "read the log of Tekton's controller",
		ControllerNeeds: slices.Concat(check.Needs("get list watch patch", "pipelineruns.tekton.dev"),
			check.Needs("get list watch patch", "taskruns.tekton.dev")),
	}
)

func checkTekton(ctx context.Context, e *check.Exam) []string {
	if d, found := e.CheckOperator(pipelinesController); found {
		checkWaitForSidecars(ctx, e, d.Namespace)
	}
	const title, fix = "Tekton StepAction", "upgrade the release: the chart leaves it out while Tekton is not installed"
	if e.Present(ctx, title, "StepAction", ourName, check.Stub("tekton.dev/v1beta1", "StepAction"), fix) &&
		e.Present(ctx, title, "Task", ourName, check.Stub("tekton.dev/v1", "Task"), fix) {
		e.OK(title, "installed, with its Task")
	}
	accounts := e.Accounts(ctx, "Tekton account", stepRole)
	for _, name := range accounts {
		e.CheckAccount(ctx, "Tekton account", name, taskNeeds, "add "+name+" to the chart's tekton.serviceAccounts")
	}
	if len(accounts) == 0 && e.Account == "" && !e.AccountsUnknown {
		e.OK("Tekton account", "none may run Ray steps; to use Tekton, list yours under the chart's tekton.serviceAccounts")
	}
	return accounts
}

func checkWaitForSidecars(ctx context.Context, e *check.Exam, namespace string) {
	const title, name, flag = "Tekton's wait for sidecars", "feature-flags", "running-in-environment-with-injected-sidecars"
	var flags corev1.ConfigMap
	if err := e.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, &flags); err != nil {
		e.Unknown(title, err)
		return
	}
	for _, either := range []string{flag, "await-sidecar-readiness"} {
		if on, err := strconv.ParseBool(flags.Data[either]); err == nil && !on {
			e.OK(title, either+" is false")
			return
		}
	}
	e.Advise(title, "each task waits about a second in case a sidecar has been injected into its pod",
		fmt.Sprintf(`unless a service mesh does that: kubectl -n %s patch configmap %s -p '{"data": {"%s": "false"}}'`, namespace, name, flag))
}

func smokeRun(meta metav1.ObjectMeta, serviceAccount string, step []byte, timeout time.Duration) (client.Object, func() check.Progress) {
	run := &pipelinev1.TaskRun{ObjectMeta: meta, Spec: pipelinev1.TaskRunSpec{
		ServiceAccountName: serviceAccount, TaskRef: &pipelinev1.TaskRef{Name: ourName}, Timeout: &metav1.Duration{Duration: timeout},
		Params: pipelinev1.Params{{Name: "step", Value: *pipelinev1.NewStructuredValues(string(step))}},
	}}
	return run, func() check.Progress {
		now := check.Progress{Taken: run.HasStarted(), Ended: run.IsDone(), Succeeded: run.IsSuccessful()}
		for _, condition := range run.Status.Conditions {
			now.Message = condition.Message
		}
		return now
	}
}
