package argo

import (
	"fmt"
	"strings"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/sharing"
)

func TestStatusFitsBesideTheEntries(t *testing.T) {
	const nodeCount = 500
	message := strings.Repeat("é", 1500)
	for name, tc := range map[string]struct{ entryBytes, messageBytes int }{"some room": {2000, 255}, "nearly full": {3000, 0}} {
		t.Run(name, func(t *testing.T) {
			tasks, nodes := map[string]wfv1.Template{}, map[sharing.Holder]*node{}
			for i := range nodeCount {
				id := fmt.Sprint("train-", i)
				tasks[id] = pluginTemplate(`{"rayshare": {"python": "` + strings.Repeat("x", tc.entryBytes) + `"}}`)
				nodes[sharing.Holder{Step: id}] = &node{listed: true, status: engine.Status{Phase: engine.Pending, Message: message}}
			}
			a, writer, now := newAgent(t, tasks), statusWriter{client: testenv.API}, time.Now()
			_, _, err := writer.write(t.Context(), a.wf, a.taskSet(), nodes, now)
			require.NoError(t, err)
			assert.Len(t, a.taskSet().Status.Nodes["train-0"].Message, tc.messageBytes)

			for _, n := range nodes {
				n.status.Phase = engine.Failed
			}
			ended, _, err := writer.write(t.Context(), a.wf, a.taskSet(), nodes, now.Add(maxInterval))
			require.NoError(t, err)
			require.NotEmpty(t, ended)
			assert.Equal(t, message, a.taskSet().Status.Nodes[ended[0]].Message)
		})
	}
}
