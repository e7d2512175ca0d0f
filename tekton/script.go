package tekton

import (
	"context"
	"os"
	"strings"

	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/sharing"
)

const scriptPrefix = "script/"

// ScriptID returns a new id for Step, for a call of "rayshare run" in a script. A script may make any
// number of calls, and means a new job each time. The job is stopped once the script's container has exited.
func (t *Task) ScriptID() string {
	return scriptPrefix + strings.Join([]string{t.runningContainer(), string(t.pod.UID), rand.String(10)}, "/")
}

// parseScriptID returns where the call with this id was made, if the id says.
func parseScriptID(id string) (container, podUID string, found bool) {
	if parts := strings.Split(id, "/"); len(parts) == 4 && strings.HasPrefix(id, scriptPrefix) {
		return parts[1], parts[2], true
	}
	return "", "", false
}

// containerOf returns the name of the container that a step ends with. For a sidecar's step, no container has that name.
func containerOf(holder sharing.Holder) string {
	if container, _, found := parseScriptID(holder.Step); found {
		return container
	}
	return holder.Step
}

// runningContainer returns the first step that has not ended. Tekton tells a script no step's name, but
// each step's end leaves a file that all can see.
func (t *Task) runningContainer() string {
	for _, step := range stepContainers(t.pod) {
		if _, err := os.Stat(step.flag("-post_file")); err != nil {
			return step.Name
		}
	}
	return ""
}

// Engine returns Tekton as this pod sees it. When Tekton replaces a deleted pod, the scripts begin
// again, and only the new pod can tell that the calls in the old one are over.
func (t *Task) Engine() engine.Engine { return podEngine{task: t} }

type podEngine struct {
	Engine
	task *Task
}

func (e podEngine) Alive(ctx context.Context, reader client.Reader, namespace string, holder sharing.Holder) (bool, error) {
	_, podUID, isScript := parseScriptID(holder.Step)
	sameAttempt := holder.UID == e.task.taskRun.UID && holder.Attempt == e.task.attemptName()
	// A pod that is being deleted may be the old one.
	if isScript && sameAttempt && podUID != string(e.task.pod.UID) && e.task.pod.DeletionTimestamp == nil {
		return false, nil
	}
	return e.Engine.Alive(ctx, reader, namespace, holder)
}
