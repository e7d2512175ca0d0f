package mover

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/node"
)

// roomPoll is often enough for the reserve to last on the fastest disk.
const roomPoll = 100 * time.Millisecond

// filling calls fill, which writes into a folder, and gives up before the disk is full. No driver tells a size beforehand.
// grown, if set, is told how much the folder holds.
func filling(ctx context.Context, folder string, grown func(size int64), fill func() error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	freeBefore, _ := files.Space(folder)
	var watching sync.WaitGroup
	watching.Go(func() {
		wait.UntilWithContext(ctx, func(context.Context) {
			if free, total := files.Space(folder); free < files.Reserve(total) && free < freeBefore {
				cancel(syscall.ENOSPC)
				return
			}
			if grown == nil {
				return
			}
			if entries, err := files.Scan(folder); err == nil {
				grown(files.TotalSize(entries))
			}
		}, roomPoll)
	})
	err := call(ctx, fill)
	cancel(nil)
	if watching.Wait(); errors.Is(err, syscall.ENOSPC) {
		_, total := files.Space(folder)
		return fmt.Errorf("there is no room on the submitter's disk at /tmp, which has %s; "+
			"mount a larger volume there with submitter.podTemplate, or use files.byReference", node.Bytes(total))
	}
	return err
}

func copying(stream io.Reader) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.Copy(w, stream)
		return err
	}
}

func writeFile(location string, write func(io.Writer) error) error {
	file, err := os.Create(location)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(file, 1<<20)
	return errors.Join(write(buffered), buffered.Flush(), file.Close())
}
