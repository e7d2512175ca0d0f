package parts

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"io"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// -rapid.seed=0 draws other cases.
var _ = flag.Set("rapid.seed", "1")

var errBroken = errors.New("broken")

func TestSendCutsAnyStreamIntoNumberedParts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size, atOnce := rapid.IntRange(1, 9).Draw(t, "size"), rapid.IntRange(0, 3).Draw(t, "at once")
		writes := rapid.SliceOf(rapid.SliceOf(rapid.Byte())).Draw(t, "writes")
		want := bytes.Join(writes, nil)
		got := make([]byte, len(want))
		var count, lasts atomic.Int64
		length, err := Send(t.Context(), size, atOnce, func(w io.Writer) error {
			for _, data := range writes {
				if _, err := w.Write(data); err != nil {
					return err
				}
			}
			return nil
		}, func(_ context.Context, part Part) error {
			if count.Add(1); part.Last {
				lasts.Add(1)
			}
			if part.Offset != int64(part.Number*size) || !part.Last && len(part.Data) != size {
				return errBroken
			}
			copy(got[part.Offset:], part.Data)
			return nil
		})
		require.NoError(t, err)
		assert.Equal(t, string(want), string(got))
		assert.Equal(t, []int64{int64(len(want)), int64(max((len(want)+size-1)/size, 1)), 1}, []int64{length, count.Load(), lasts.Load()})
	})
}

func TestSendEndsWithTheFirstErrorAndSendsNoLastPart(t *testing.T) {
	var last atomic.Bool
	endless := func(w io.Writer) error {
		_, err := io.CopyN(w, rand.NewChaCha8([32]byte{}), 1<<30)
		return err
	}
	for _, write := range []func(io.Writer) error{endless, func(io.Writer) error { return errBroken }} {
		_, err := Send(t.Context(), 10, 2, write, func(_ context.Context, part Part) error {
			last.CompareAndSwap(false, part.Last)
			return errBroken
		})
		assert.ErrorIs(t, err, errBroken)
	}
	assert.False(t, last.Load())
}

func TestFetchJoinsPartsThatArriveOutOfOrder(t *testing.T) {
	want := make([]byte, 6*Size+5)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	var second sync.WaitGroup
	second.Add(1)
	require.NoError(t, Fetch(t.Context(), Ranges(int64(len(want)), func(_ context.Context, offset int64, data []byte) error {
		switch copy(data, want[offset:]); offset {
		case 0:
			second.Wait()
		case Size:
			second.Done()
		}
		return nil
	}), func(stream io.Reader) error {
		got, err := io.ReadAll(stream)
		assert.True(t, bytes.Equal(want, got))
		return err
	}))
}

func TestFetchNeverEndsEarlyInSilence(t *testing.T) {
	discard := func(stream io.Reader) error {
		_, err := io.Copy(io.Discard, stream)
		return err
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for want, harm := range map[error]func() error{errBroken: func() error { return errBroken },
		context.Canceled: func() error { cancel(); return ctx.Err() }} {
		within := map[error]context.Context{errBroken: t.Context(), context.Canceled: ctx}[want]
		assert.ErrorIs(t, Fetch(within, Ranges(9*Size, func(_ context.Context, offset int64, _ []byte) error {
			if offset == 8*Size {
				return harm()
			}
			return nil
		}), discard), want)
	}
}
