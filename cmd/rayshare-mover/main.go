// Command rayshare-mover is "rayshare submit" for a job with artifacts. It is a program of its own, since the
// stores' SDKs would make every other process larger.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/sirupsen/logrus"
	// The image has no files but the programs.
	_ "golang.org/x/crypto/x509roots/fallback"

	"github.com/rayshare/rayshare/argo/mover"
	"github.com/rayshare/rayshare/internal/artifact"
	"github.com/rayshare/rayshare/internal/submitter"
)

func main() {
	submissionPath := flag.String("order", "", "path of the submission, from the step's record")
	flag.Parse()
	// Argo's drivers would write between the lines of the job's log, and quote URLs whole. Their errors go into the report.
	logrus.SetOutput(io.Discard)
	// Most of its memory is buffers for parts.
	debug.SetGCPercent(50)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := submitter.RunInPod(ctx, *submissionPath, os.Stdout, os.Stderr,
		func(set *artifact.Set, around submitter.Surroundings) (submitter.Store, error) {
			return mover.Open(set, artifact.CredentialsFolder, around.Scratch, around.Note)
		})
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "rayshare:", err)
		os.Exit(submitter.ExitCode(err))
	}
}
