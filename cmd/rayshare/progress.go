package main

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/rayshare/rayshare/executor"
)

const barWidth = 24

// narrator tells what a step is doing: each new message as a line and, on a terminal, its files' progress as a bar.
type narrator struct {
	out io.Writer
	// columns is 0 unless out is a terminal.
	columns int
	said    string
	drawn   bool
}

func newNarrator(out io.Writer) *narrator {
	n := &narrator{out: out}
	if file, isFile := out.(*os.File); isFile && os.Getenv("TERM") != "dumb" {
		n.columns, _, _ = term.GetSize(int(file.Fd()))
	}
	return n
}

func (n *narrator) say(status executor.Status) {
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
