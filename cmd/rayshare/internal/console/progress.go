// Package console is what the commands have to do with a person's terminal and a parent process.
package console

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/rayshare/rayshare/executor/engine"
)

const barWidth = 24

// Narrator tells what a step is doing: each new message as a line and, on a terminal, its files' progress as a bar.
type Narrator struct {
	out io.Writer
	// columns is 0 unless out is a terminal.
	columns int
	said    string
	drawn   bool
}

// NewNarrator returns one that writes to out.
func NewNarrator(out io.Writer) *Narrator {
	n := &Narrator{out: out}
	if file, isFile := out.(*os.File); isFile && os.Getenv("TERM") != "dumb" {
		n.columns, _, _ = term.GetSize(int(file.Fd()))
	}
	return n
}

// Say tells what is new in a status.
func (n *Narrator) Say(status engine.Status) {
	var text string
	if n.drawn {
		text = "\r\x1b[K"
	}
	progress := status.Progress
	if n.drawn = n.columns > 0 && progress.Total > 0; n.drawn {
		filled := int(barWidth * min(progress.Done, progress.Total) / progress.Total)
		// A line that wraps could not be drawn over.
		text += fmt.Sprintf("%.*s", n.columns-1, fmt.Sprintf("[%-*s] %s", barWidth, strings.Repeat("=", filled), progress))
	} else if status.Message != n.said || status.Phase.Final() {
		n.said, text = status.Message, text+"rayshare: "+status.Message+"\n"
	}
	// A step goes on though nobody reads this.
	_, _ = io.WriteString(n.out, text)
}
