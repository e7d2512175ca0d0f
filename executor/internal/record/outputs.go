package record

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"k8s.io/utils/ptr"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/artifact"
)

// RequireOutputs turns a success into a failure if the step lacks an output that its engine needs.
func (r *Record) RequireOutputs() {
	outputs := r.Outputs()
	missing := slices.DeleteFunc(slices.Clone(r.RequiredOutputs), func(name string) bool {
		_, found := outputs.Lookup(name)
		return found
	})
	if r.Verdict.Phase != engine.Succeeded || len(missing) == 0 {
		return
	}
	cure := "add them to the JSON object in the file $" + spec.OutputsVariable
	values := ptr.Deref(r.Artifacts, artifact.Set{}).Values
	if i := slices.IndexFunc(values, func(value artifact.Artifact) bool { return value.Name == missing[0] }); i >= 0 {
		cure = fmt.Sprintf("write %q in its folder, $RAYSHARE_JOB_DIR", values[i].Path)
	}
	r.Verdict.Phase, r.Verdict.Message = engine.Failed, fmt.Sprintf("the job succeeded, but did not write the declared outputs %q; %s",
		missing, cure)
}

// Outputs returns those of the step's outputs that it has got far enough to have.
func (r *Record) Outputs() engine.Outputs {
	outputs := engine.Outputs{BuiltIn: map[string]string{}}
	if r.Cluster != nil {
		outputs.BuiltIn[engine.OutputCluster] = r.Cluster.Name
	}
	if !r.Bound.IsZero() {
		outputs.BuiltIn[engine.OutputJobID] = r.ObjectName()
		outputs.BuiltIn[engine.OutputDashboardURL] = cmp.Or(spec.FillDashboardURL(r.DashboardURL, r.Run.Namespace, r.Cluster.Name,
			r.ObjectName()), r.Dashboard)
	}
	if r.Verdict != nil {
		outputs.Object, outputs.Artifacts = r.OutputsObject, r.storedArtifacts()
		if r.Verdict.ExitCode != nil {
			outputs.BuiltIn[engine.OutputExitCode] = strconv.Itoa(*r.Verdict.ExitCode)
		}
	}
	return outputs
}
