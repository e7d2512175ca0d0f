package doctor

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// addStepAction makes the kind known without linking all of Tekton's v1beta1.
func addStepAction(scheme *runtime.Scheme) error {
	scheme.AddKnownTypeWithName(schema.GroupVersionKind{Group: "tekton.dev", Version: "v1beta1", Kind: "StepAction"}, &stepAction{})
	return nil
}

type stepAction struct{ metav1.PartialObjectMetadata }

// Before 1.0, StepActions were behind a feature flag.
var tekton = operator{name: "Tekton", suffix: "tekton-pipelines-controller", oldest: "1.0", tested: "1.16"}

func (e *exam) checkTekton(ctx context.Context) {
	if !e.inUse(tekton.name, "tekton", "tekton.dev/v1/taskruns") {
		return
	}
	e.checkOperator(tekton)
	const check, fix = "Tekton StepAction", "upgrade the release: the chart leaves it out while Tekton is not installed"
	if e.present(ctx, check, "StepAction", "rayshare", stub("tekton.dev/v1beta1", "StepAction"), fix) &&
		e.present(ctx, check, "Task", "rayshare", stub("tekton.dev/v1", "Task"), fix) {
		e.ok(check, "installed, with its Task")
	}
	accounts := e.accounts(ctx, "Tekton account", tektonRole)
	for _, name := range accounts {
		e.checkAccount(ctx, "Tekton account", name, tektonStepNeeds, false, "add "+name+" to the chart's tekton.serviceAccounts")
	}
	if len(accounts) > 0 {
		e.runAs["tekton"] = accounts[0]
	} else if e.Account == "" && !e.accountsUnknown {
		e.ok("Tekton account", "none may run Ray steps; to use Tekton, list yours under the chart's tekton.serviceAccounts")
	}
}
