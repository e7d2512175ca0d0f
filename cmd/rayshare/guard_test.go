package main

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/executor/inspect"
	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/sharing"
)

func TestGuardEndsOnlyItsOwnStepOnceItsInputEnds(t *testing.T) {
	m := newTeam(t)
	wf := m.workflow()
	killed, other := m.begin(wf, "a", "entrypoint: x"), m.begin(wf, "a", "entrypoint: x")
	steps, err := inspect.StoredSteps(t.Context(), testenv.API, m.namespace, wf.Name)
	require.NoError(t, err)
	guarded, err := json.Marshal(guardedStep{steps[0].Run, killed.step.Holder})
	require.NoError(t, err)

	_, said, err := call(t, newRunCommand(), "", append(m.flags, "--guard="+string(guarded))...)
	require.NoError(t, err)
	assert.Contains(t, said, "rayshare was killed")
	for step, held := range map[*teamStep]bool{killed: false, other: true} {
		lock, found := sharing.LockOf(&testenv.Clusters(t, m.namespace)[0], step.step.Holder)
		assert.Equal(t, held, found && lock.Held())
	}
}
