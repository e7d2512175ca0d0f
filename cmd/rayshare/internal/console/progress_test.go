package console

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/internal/node"
)

func TestOnlyATerminalGetsABar(t *testing.T) {
	for columns, want := range map[int]string{
		0:  "rayshare: sending\nrayshare: done\n",
		50: "[======                  ] the code: 1.0 KiB of 4\r\x1b[K[==================      ] the code: 3.0 KiB of 4\r\x1b[Krayshare: done\n",
	} {
		var out strings.Builder
		n := Narrator{out: &out, columns: columns}
		for _, done := range []int64{1 << 10, 3 << 10} {
			n.Say(engine.Status{Message: "sending", Progress: node.Progress{What: "the code", Done: done, Total: 4 << 10}})
		}
		n.Say(engine.Status{Phase: engine.Succeeded, Message: "done"})
		assert.Equal(t, want, out.String())
	}
}
